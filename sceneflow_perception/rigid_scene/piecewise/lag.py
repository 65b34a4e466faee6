"""A mover travels on between the sweep and the image, so its points lie beside its pixels."""

import copy
from dataclasses import dataclass, field, replace

import numpy as np

from sceneflow_perception.geometry.visibility import rows_in_view
from sceneflow_perception.rigid_scene.piecewise.alignment import Groups, mean_costs, thin
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.surface import CELL, build_surface
from sceneflow_perception.rigid_scene.piecewise.view import View
from sceneflow_perception.stages import Expectation

MIN_AREA = 0.001  # share of the image that the movers' outlines must be off by, to be worth a second surface
TIE = 0.005  # in mean cost
PAUSE = 10  # frames with movers, after which stamps that the images contradict get another try


@dataclass(frozen=True, eq=False)
class LaggedExpectation(Expectation):
    """For an image that was not taken together with the sweep."""

    movers: list[tuple[np.ndarray, np.ndarray]] = field(kw_only=True)
    """Each one's N rows of the whole sweep, and the N×3 metres that those travel until the image."""
    timed: bool = field(kw_only=True)
    """Whether that is by the points' own times."""


class Lag:
    """One camera's. A sweep without times may be stamped far from when it passed the camera, so the images judge."""

    def __init__(self) -> None:
        self._loss, self._pause = 0.0, 0  # the running mean of what going by the stamps adds to the cost

    def undone(self, view: View, next_view: View, bodies: Bodies, expected: Expectation) -> tuple[View, Bodies] | None:
        """Both with the sweeps' movers where they were when the image was taken, unless that gains little."""
        if not isinstance(expected, LaggedExpectation) or not bodies.labels.any():
            return None
        self._pause -= 1
        if self._pause > 0 or not (found := _at_exposure(view, bodies, expected)):
            return None
        if not expected.timed:
            self._loss = (self._loss + _cost(found[0], next_view, found[1]) - _cost(view, next_view, bodies)) / 2
            self._pause = PAUSE if self._loss > TIE else 0
        return None if self._pause > 0 else found


def _at_exposure(view: View, bodies: Bodies, expected: LaggedExpectation) -> tuple[View, Bodies] | None:
    swept = np.asarray(view.frame.points)
    if sum(_misplaced_area(view, swept[rows], steps) for rows, steps in expected.movers) < MIN_AREA * view.grey.size:
        return None
    cloud, labels, shown = swept.copy(), np.zeros(len(swept), np.intp), np.zeros(len(swept), bool)
    labels[view.indices.take(view.surface.source)], shown[view.indices] = bodies.labels, True
    for rows, steps in expected.movers:
        cloud[rows], shown[rows] = swept[rows] + steps, True
        labels[rows] = np.bincount(labels[rows], labels[rows] > 0).argmax()
    indices = rows_in_view(view.camera, cloud)
    points = cloud.take(indices := indices[shown.take(indices)], 0)
    seen = replace(view, points=points, indices=indices).with_parts(view.textures, build_surface(view.camera, points))
    moved = copy.copy(bodies)
    moved.labels = labels.take(indices.take(seen.surface.source))
    return (seen, moved) if moved.labels.any() else None


def _misplaced_area(view: View, points: np.ndarray, steps: np.ndarray) -> float:
    """About the pixels between a mover's two outlines."""
    before, after = (view.camera.project(thin(each, 30)) for each in (points, points + steps))
    if not (inside := view.camera.contains(after) & np.isfinite(before[:, 0])).any():
        return 0.0
    shift = np.abs(after - before)[inside].mean(0)
    return float(2 * shift @ np.ptp(after[inside], axis=0)[::-1]) if shift.max() > CELL / 2 else 0.0


def _cost(view: View, next_view: View, bodies: Bodies) -> float:
    """Of the images under the movers' points."""
    movers = bodies.movers()
    groups, motions = Groups.of([thin(each, 200) for each in movers.values()]), np.array(bodies.motions)[list(movers)]
    sizes = [len(each) for each in movers.values()]
    return float(np.average(mean_costs(view, next_view.image_alone, groups, motions), weights=sizes))

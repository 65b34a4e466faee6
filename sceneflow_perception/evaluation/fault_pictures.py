"""A fault in three pictures: where it is, close up from above, and as the camera or the LiDAR sees it."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from sceneflow_perception.evaluation.faults import Fault
from sceneflow_perception.evaluation.level_scene import LevelScene, horizontal
from sceneflow_perception.evaluation.movers import MIN_SPEED, REACH
from sceneflow_perception.evaluation.scorecard import FAULT_COLORS
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.boxes import Box
from sceneflow_perception.stream.result import Result

_STATIC, _UNKNOWN, _MOVING, _LABEL, _RESTING, _OBJECT, _FAULT = FAULT_COLORS.values()
_GROUND = "#d9dee4"
_EDGES = [(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1]
_ARROW_SECONDS = 0.5
_MOST_DOTS = 15_000  # about; more only cover each other
_HALO = [withStroke(linewidth=2.5, foreground="white")]

Projection = Callable[[np.ndarray], np.ndarray]
"""From N×3 points in level axes to N×2 places on a plot."""


class _Shown(NamedTuple):
    box: Box
    color: str
    text: str = ""


def fault_pictures(result: Result, scene: LevelScene, fault: Fault) -> dict[str, np.ndarray]:
    boxes = list(_boxes(scene))
    at_fault = (each.box for each in boxes if np.allclose(each.box.centre, fault.centre))
    radius = 0.5 + max((float(np.linalg.norm(box.size)) / 2 for box in at_fault), default=1.0)
    pictures = {
        "Where it is; the sensor is the triangle": _overview(scene, boxes, fault, radius),
        f"Close up from above; an arrow is {_ARROW_SECONDS} s of travel": _close_up(scene, boxes, fault, radius),
    }
    centre = rigid.apply(rigid.invert(scene.to_level), fault.centre)
    if result.camera and result.image is not None and result.image.any() and result.camera.sees(centre):
        return pictures | {"In the camera": _camera_view(result, scene, boxes, fault, radius)}
    return pictures | {"From the sensor, at that range": _sensor_view(scene, boxes, fault, radius)}


def _boxes(scene: LevelScene) -> Iterator[_Shown]:
    for box in scene.labels.boxes if scene.labels else ():
        moves = box.speed >= MIN_SPEED and box.confirmed is not False
        yield _Shown(box, _LABEL, f"{box.kind} {box.speed:.1f} m/s") if moves else _Shown(box, _RESTING)
    for each in scene.objects or ():
        box = Box("", "", rigid.compose(each.rotation, each.centre), each.size, each.velocity)
        yield _Shown(box, _OBJECT, f"object {each.id}: {horizontal(each.velocity):.1f} m/s")


def _from_above(points: np.ndarray) -> np.ndarray:
    return np.stack([-points[..., 1], points[..., 0]], -1)


def _overview(scene: LevelScene, boxes: list[_Shown], fault: Fault, radius: float) -> np.ndarray:
    reach = float(np.clip(1.1 * np.abs(fault.centre[:2]).max() + 2 * radius, 12, REACH + 8))
    axes = _axes(np.zeros(2), reach, "metres to the right", "metres ahead")
    _points(axes, scene, _from_above, np.abs(scene.points[:, :2]).max(1) < reach, 1.2)
    _outlines(axes, boxes, _from_above, 0.9)
    axes.plot(0, 0, "k^", markersize=8)
    return _finish(axes, _from_above(fault.centre), max(radius, reach / 14))


def _close_up(scene: LevelScene, boxes: list[_Shown], fault: Fault, radius: float) -> np.ndarray:
    reach = max(4.0, 2.2 * radius)
    axes = _axes(_from_above(fault.centre), reach, "metres to the right", "metres ahead")
    boxes = [each for each in boxes if np.abs(each.box.centre - fault.centre)[:2].max() < reach]
    _points(axes, scene, _from_above, np.abs(scene.points - fault.centre)[:, :2].max(1) < reach, 6)
    _outlines(axes, boxes, _from_above, 1.4)
    if fault.trail is not None:
        axes.plot(*_from_above(fault.trail).T, ".-", color=_OBJECT, linewidth=0.8, markersize=4)
    for box, color, text in (each for each in boxes if each.text):
        (x, y), step = _from_above(box.centre), _from_above(box.velocity * _ARROW_SECONDS)
        axes.quiver(x, y, *step, color=color, angles="xy", scale_units="xy", scale=1, width=0.007, zorder=4)
        edge, side = (box.corners[:, 0].max(), 1) if color == _LABEL else (box.corners[:, 0].min(), -1)
        style = {"ha": "center", "va": "center", "color": color, "path_effects": _HALO, "parse_math": False}
        axes.text(x, edge + side * reach / 16, text, clip_on=True, zorder=6, fontsize=9, **style)  # type: ignore[arg-type]
    return _finish(axes, _from_above(fault.centre), radius)


def _camera_view(result: Result, scene: LevelScene, boxes: list[_Shown], fault: Fault, radius: float) -> np.ndarray:
    camera, to_camera = result.camera, rigid.invert(scene.to_level)
    assert camera is not None and result.image is not None

    def project(points: np.ndarray) -> np.ndarray:
        return camera.project(rigid.apply(to_camera, points))

    spot, size = project(fault.centre), np.array([camera.width, camera.height])
    pixels = radius * camera.fx / rigid.apply(to_camera, fault.centre)[2]
    reach = min(max(2 * pixels, 60), size.min() / 2)
    axes = _axes(np.clip(spot, reach, size - reach), reach)
    (left, top), (right, bottom) = (np.clip(spot + side * reach, 0, size).astype(int) for side in (-1, 1))
    brightness = np.clip(np.median(result.image[top:bottom, left:right]) / 255, 0.02, 0.3)
    lifted = np.rint(255 * np.linspace(0, 1, 256) ** (np.log(0.3) / np.log(brightness))).astype(np.uint8)  # for shadows
    axes.imshow(cv2.LUT(result.image, lifted))
    axes.invert_yaxis()
    axes.set_axis_off()
    _dots(axes, project(scene.points[scene.verdicts == MOVING]), 3, _MOVING)
    _outlines(axes, [each for each in boxes if horizontal(each.box.centre - fault.centre) < radius], project, 1.4)
    return _finish(axes, spot, min(pixels, 0.95 * reach))


def _sensor_view(scene: LevelScene, boxes: list[_Shown], fault: Fault, radius: float) -> np.ndarray:
    """A slab of the scene, seen along the line of sight. It tells a wire or a tree from a person."""
    sight = fault.centre * [1, 1, 0] / max(horizontal(fault.centre), 1e-6)
    axes_of_view = np.array([[sight[1], -sight[0], 0], [0, 0, 1]])

    def project(points: np.ndarray) -> np.ndarray:
        return points @ axes_of_view.T

    reach = max(3.0, 1.6 * radius)
    axes = _axes(project(fault.centre), reach, "metres across", "metres above the sensor")
    offsets = scene.points - fault.centre
    _points(axes, scene, project, (np.abs(offsets @ sight) < radius + 1) & (horizontal(offsets) < 2 * reach), 7, False)
    _outlines(axes, [each for each in boxes if horizontal(each.box.centre - fault.centre) < reach], project, 1.1)
    return _finish(axes, project(fault.centre), radius)


def _axes(centre: np.ndarray, reach: float, across: str = "", upwards: str = "") -> Axes:
    axes = Figure(figsize=(4.2, 4.2), dpi=150).add_axes((0.135, 0.115, 0.85, 0.85))
    axes.set(xlim=centre[0] + np.array([-reach, reach]), ylim=centre[1] + np.array([-reach, reach]), aspect="equal")
    axes.set(xlabel=across, ylabel=upwards, autoscale_on=False)
    axes.tick_params(labelsize=8)
    return axes


def _points(
    axes: Axes, scene: LevelScene, project: Projection, shown: np.ndarray, size: float, from_above: bool = True
) -> None:
    points, verdicts = scene.points[shown], scene.verdicts[shown]
    low = np.zeros(len(points), bool)
    if from_above and len(points):  # pale, so that walls and things stand out
        cells = np.unique(np.floor(points[:, :2] / 2) @ [1, 1e4], return_inverse=True)[1]
        floors = np.full(cells.max() + 1, np.inf)
        np.minimum.at(floors, cells, points[:, 2])
        low = points[:, 2] < floors[cells] + 0.25
    layers = {
        _GROUND: (verdicts == STATIC) & low,
        _STATIC: (verdicts == STATIC) & ~low,
        _UNKNOWN: verdicts == UNKNOWN,
        _MOVING: verdicts == MOVING,
    }
    for color, rows in layers.items():
        _dots(axes, project(points[rows]), size, color)


def _dots(axes: Axes, places: np.ndarray, size: float, color: str) -> None:
    places = places[:: len(places) // _MOST_DOTS | 1]
    axes.plot(places[:, 0], places[:, 1], "o", color=color, markersize=size**0.5, markeredgewidth=0, zorder=1)


def _outlines(axes: Axes, boxes: list[_Shown], project: Projection, width: float) -> None:
    edges = [edge for each in boxes for edge in project(each.box.corners)[_EDGES]]
    colors = [each.color for each in boxes for _ in _EDGES]
    axes.add_collection(LineCollection(edges, colors=colors, linewidths=width, zorder=2), autolim=False)


def _finish(axes: Axes, spot: np.ndarray, radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 64)
    axes.plot(spot[0] + radius * np.cos(angles), spot[1] + radius * np.sin(angles), "--", color=_FAULT, linewidth=1.6)
    assert isinstance(axes.figure, Figure)
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]

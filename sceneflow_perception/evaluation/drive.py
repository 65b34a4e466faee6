"""Scoring a stream of results, in constant memory but for a few numbers a frame."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sceneflow_perception.drawing.flow_colors import FULL_COLOR_SHARE
from sceneflow_perception.drawing.top_view import TopView
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation import consistency, labelled, movers, tracks
from sceneflow_perception.evaluation.baselines import StaticScene
from sceneflow_perception.evaluation.faults import Fault, FaultLog
from sceneflow_perception.evaluation.labelled import IN_VIEW, LabelledPrediction, covering_camera
from sceneflow_perception.evaluation.labels import Labels, Truth, transformed
from sceneflow_perception.evaluation.level_scene import LevelScene, horizontal
from sceneflow_perception.evaluation.metrics import Tally, end_point_error, finite
from sceneflow_perception.evaluation.pictures import error_picture, point_error_picture, result_pictures
from sceneflow_perception.evaluation.scorecard import EGO_ONLY, ESTIMATE, NO_MOTION, Ledger, Scorecard
from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.late_flow import ImageResult, LateFlows
from sceneflow_perception.stream.result import Result
from sceneflow_perception.timeline import MIN_INTERVAL_NS

# Where no mover is at fault, these choose the worst frames.
_RANKING = labelled.EPE3D_MOVING, consistency.PHOTOMETRIC, consistency.PHOTOMETRIC_DENSE, consistency.CLOUD_DISTANCE
_OF_POINTS = ("epe3d", "acc05", "acc10", "coverage", "moving_", *(each.key for each in movers.TABLES[1].columns))
_FIGURES = re.compile(r"[-+\d.]")
_TOLERATED_METRES, _TOLERATED_GREY = 0.1, 20  # where the error pictures turn from blue to orange


class DriveEvaluation:
    """Takes results in the order of time, from a replay, a bag or a live node, and gives their scorecard."""

    def __init__(
        self,
        source: str | Path,
        truth: Truth | None = None,
        color_scale: float = FULL_COLOR_SHARE,
        with_points: bool = True,
    ) -> None:
        """Results that were recorded without their cloud are not `with_points`, and are not blamed for that."""
        self._with_points = with_points
        self._source, self._truth, self._color_scale = str(source), truth, color_scale
        self._ledger, self._faults = Ledger(), FaultLog()
        self._movers, self._tracks = movers.MoverScores(), tracks.TrackScores()
        self._late, self._top_view = LateFlows(), TopView()
        self._waiting: Result | None = None  # a result is scored when the next one is known
        self._start_ns: int | None = None
        self._scale_sources: set[str] = set()
        self._coverage = "the camera's view"

    def add(self, result: Result) -> None:
        for ready in self._late.add(result):
            self._advance(ready)

    def finish(self, estimator: str, notes: Iterable[str] = (), **facts: Any) -> Scorecard:
        """`facts`, such as the device, and `notes` are shown with the tables."""
        for ready in (*self._late.rest(), None):
            self._advance(ready)
        ledger, notes = self._ledger, list(notes)
        if not ledger.frames:
            raise SceneFlowError(f"{self._source} gave no results to score; `sceneflow doctor` explains why")
        known = {"benchmark": "bag", "source": self._source, "estimator": estimator, "frames": len(ledger.frames)}
        known |= {"scale": ", ".join(sorted(self._scale_sources))} if self._scale_sources else {}
        known["covers"] = self._coverage
        known["truth"] = self._truth.description if self._truth else "none"
        values, tables = ledger.values(), [*(labelled.TABLES if self._truth else ()), *consistency.TABLES]
        values[ESTIMATE] |= self._tracks.figures()
        if self._movers:
            values[ESTIMATE] |= self._movers.figures()
            leading, tables, faults = movers.TABLES, [*tracks.TABLES, *tables], self._faults
            headlines = [movers.TRACKED, movers.FALSE_OBJECTS, movers.ID_SWITCHES, movers.OBJECT_ERROR, movers.FOUND]
            plotted = [movers.TRACKED, movers.FALSE_OBJECTS, movers.OBJECT_ERROR, movers.FOUND]
        else:
            leading, faults, plotted = tracks.TABLES, self._tracks.faults, [tracks.OBJECTS]
            headlines = [tracks.TRACKS, tracks.SHORT_LIVED_TRACKS, tracks.ERRATIC_TRACKS]
            headlines += [labelled.EPE3D_MOVING, consistency.CLOUD_DISTANCE, consistency.PHOTOMETRIC]
        plotted += [labelled.EPE3D_MOVING, labelled.EGO_ERROR, *_RANKING[1::2], consistency.OWN_SPEED]
        card = Scorecard(
            title="Scene flow on a recording",
            facts=known | facts,
            tables=tables,
            values=values,
            frames=ledger.frames,
            axis="time (s)",
            plotted=plotted,
            worst=faults.worst() or ledger.worst(_RANKING),
            headlines=headlines,
            leading=leading,
            breakdowns=self._movers.breakdowns() if self._movers else [],
            faults=faults.summaries() if self._movers or self._tracks.figures() else None,
            notes=[*notes, *(note for note in ledger.notes() if not any(_repeats(note, given) for given in notes))],
        )
        return card if self._with_points else _without_point_scores(card)

    def _advance(self, following: Result | None) -> None:
        if (result := self._waiting) is not None:
            self._score(result, following if following and _continues(result, following) else None)
        self._waiting = following

    def _score(self, result: Result, following: Result | None) -> None:
        flow = result.flow
        self._top_view.orient(result.forward, result.up)
        if covering_camera(result) is None:
            self._coverage = "the whole sweep"
        if following is not None:
            if result.cloud_frame == following.cloud_frame:
                to_result = rigid.invert(result.camera_to_cloud) @ following.camera_to_cloud
                following = replace(following, flow=transformed(following.flow, to_result))
            result = _with_next_frame(result, following)
        static = StaticScene.of(result.camera, flow)
        tallies = consistency.consistency_metrics(result, static)
        if following is not None:
            for method, tally in consistency.steadiness_metrics(flow, following.flow).items():
                tallies[method].merge(tally)
        errors = None
        if labels := self._truth.of(result) if self._truth else None:
            errors = _compare(tallies, result, static, labels.flow)
            self._ledger.warn(*labels.flow.warnings)
        elif self._truth is not None:
            self._ledger.warn("there is no ground truth with the result's stamp")
        self._ledger.warn(*flow.warnings)
        if flow.depth is not None:
            self._scale_sources.add(flow.scale_source)
        self._start_ns = flow.stamp_ns if self._start_ns is None else self._start_ns
        seconds = (flow.stamp_ns - self._start_ns) / 1e9
        self._score_objects(seconds, result, labels, tallies[ESTIMATE], following is not None)
        pictures = partial(_pictures, result, errors, self._top_view, self._color_scale)
        self._ledger.add(f"{seconds:.2f} s", seconds, tallies, _RANKING, pictures)

    def _score_objects(
        self, seconds: float, result: Result, labels: Labels | None, tally: Tally, continued: bool
    ) -> None:
        scene = LevelScene.of(result, self._top_view.level(result.camera_to_cloud), labels.sweep if labels else None)
        scene = replace(scene, with_points=self._with_points)
        if scene.objects is None and not self._with_points:
            return
        draw = partial(_fault_pictures, result, scene)
        self._tracks.add(seconds, result, scene, draw, continued)
        if scene.objects is not None:
            tally.add(tracks.OBJECTS.key, sum(horizontal(each.centre) < movers.REACH for each in scene.objects))
        elif scene.labels:
            self._ledger.warn("the results have no list of objects, so only their points are scored")
        if scene.labels:
            figures, faults = self._movers.add(scene)
            for key, value in figures.items():
                tally.add(key, value)
            if any(box.confirmed is False and box.speed >= movers.MIN_SPEED for box in scene.labels.boxes):
                self._ledger.warn("a box moves, but its points do not bear that out, so it counts as no mover")
            for fault in faults:
                self._faults.add(seconds, fault, draw)
        elif labels:
            self._ledger.warn("the truth has no objects, so movers are not counted one by one")


def _without_point_scores(card: Scorecard) -> Scorecard:
    groups = [card.values, *(frame.values for frame in card.frames), *(each.groups for each in card.breakdowns)]
    for values in (values for group in groups for values in group.values()):
        for key in [key for key in values if key.startswith(_OF_POINTS)]:
            del values[key]
    card.notes.append("the results have no scene_flow topic, so points are not scored")
    return card


def _fault_pictures(result: Result, scene: LevelScene, fault: Fault) -> dict[str, np.ndarray]:
    from sceneflow_perception.evaluation.fault_pictures import fault_pictures  # plotting takes long to load

    return fault_pictures(result, scene, fault)


def _repeats(note: str, given: str) -> bool:
    """Even with other figures, as a calibration's correction has from frame to frame."""
    return _FIGURES.sub("", note.rpartition(" (")[0]) in _FIGURES.sub("", given)


def _continues(result: Result, following: Result) -> bool:
    cameras = {result.camera, following.camera} - {None}
    return abs(following.flow.stamp_ns - result.flow.next_stamp_ns) < MIN_INTERVAL_NS and len(cameras) <= 1


def _with_next_frame(result: Result, following: Result) -> Result:
    """Published results do not carry the frame that they lead to, but the next result starts from it."""
    if result.next_image is not None or result.next_points is not None:
        return result
    images = [each.image for each in (result, following) if each.image is not None]
    recorded = any(image.any() for image in images)  # an image that was not recorded decodes as black
    next_points = following.flow.points if following.flow.depth is None else None
    return replace(result, next_image=following.image if recorded else None, next_points=next_points)


def _compare(
    tallies: dict[str, Tally], result: Result, static: StaticScene, truth: SceneFlow
) -> tuple[np.ndarray, np.ndarray]:
    """Add each method's errors to its tally. Returns the labelled points and the estimate's error at each."""
    flow, camera = result.flow, covering_camera(result)
    rows = labelled.labelled_points(camera, flow, truth)
    estimate, known = labelled.predict_at(camera, flow, truth, rows), _at(truth, rows)
    points, errors = known.points, end_point_error(estimate.displacement, known.displacement)
    _add_errors(tallies, estimate, static, known)
    if camera is None and result.camera is not None:
        seen = result.camera.sees(points)
        estimate = LabelledPrediction(estimate.displacement[seen], estimate.moving[seen], estimate.ego_motion, None)
        _add_errors(tallies, estimate, static._replace(optical_flow=None), _at(truth, rows[seen]), IN_VIEW)
    tallies[ESTIMATE].add("ego_coverage", np.isfinite(flow.ego_motion).all())
    return points, errors


def _at(truth: SceneFlow, rows: np.ndarray) -> SceneFlow:
    return replace(truth, **{name: getattr(truth, name).take(rows, 0) for name in ("points", "displacement", "moving")})


def _add_errors(
    tallies: dict[str, Tally], estimate: LabelledPrediction, static: StaticScene, truth: SceneFlow, suffix: str = ""
) -> None:
    points, no_movers = truth.points, np.zeros(len(truth.points), bool)
    no_flow = None if estimate.optical_flow is None else estimate.optical_flow * 0
    predictions = {
        ESTIMATE: estimate,
        NO_MOTION: LabelledPrediction(np.zeros_like(points), no_movers, np.eye(4), no_flow),
        EGO_ONLY: LabelledPrediction(static.displacement(points), no_movers, static.ego_motion, static.optical_flow),
    }
    counted = finite(estimate.displacement)
    for method, prediction in predictions.items():
        tallies[method].merge(labelled.labelled_metrics(prediction, truth, counted), suffix)
    tallies[ESTIMATE].add(f"coverage{suffix}", counted)
    tallies[ESTIMATE].add(f"coverage_moving{suffix}", counted[truth.moving])


def _pictures(
    result: Result, errors: tuple[np.ndarray, np.ndarray] | None, top_view: TopView, color_scale: float
) -> dict[str, np.ndarray]:
    pictures = result_pictures(result, top_view, color_scale)
    if errors is not None:
        caption = f"Error of the displacement: over {_TOLERATED_METRES} m is orange to red"
        pictures[caption] = point_error_picture(result, top_view, errors[0], errors[1] / _TOLERATED_METRES)
    if (seen := ImageResult.of(result)) and seen.next_image is not None:
        residual = consistency.photometric_residual(seen, seen.optical_flow)
        caption = f"Photometric error: over {_TOLERATED_GREY} grey levels is orange to red"
        pictures[caption] = error_picture(seen.image, residual / _TOLERATED_GREY)
    return pictures

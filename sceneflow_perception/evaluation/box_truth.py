"""Ground truth from boxes: a point in a box moves as the box does, and all others stand still."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sceneflow_perception.evaluation.labels import SAME_TIME_NS, LabelledSweep, Labels, Truth, View
from sceneflow_perception.evaluation.metrics import nearest
from sceneflow_perception.evaluation.movers import MIN_POINTS, MIN_SPEED, body_rows
from sceneflow_perception.evaluation.sweeps import Sweeps
from sceneflow_perception.frames import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.boxes import PERSON, Box, FrameLabels, PointIndex
from sceneflow_perception.stream.result import Result

_MAX_BOX_DRIFT = 0.5  # m/s that the box of a parked car may seem to move; up to twice that, it could be either
_BOX_MARGIN = 0.2  # metres; boxes are drawn tightly, and mirrors stick out
_ROAD_CLEARANCE = 0.15  # metres above a box's base, up to which a point may as well be the road
_BEFORE, _AFTER = 2, 3  # labelled sweeps that a box's motion is fitted to: labels jitter by centimetres
_CONFIRMING_NS = 250_000_000, 450_000_000  # a nearer sweep does not tell motion from rest
_BETTER_FIT = 0.75
_MAX_MISFIT = 0.5  # metres; what a sweep does not show must not swamp the mean


class BoxTruth(Truth):
    """`frames` holds the labelled sweeps by stamp. `view` is the camera that they were labelled in, if not all around.

    `time_offset` is the setting's: the seconds by which results are stamped later than their sweeps.
    """

    def __init__(
        self, source: str, sweeps: Sweeps, frames: Mapping[int, FrameLabels], view: View | None, time_offset: float
    ) -> None:
        self._sweeps, self._frames, self._view, self._offset_ns = sweeps, frames, view, round(time_offset * 1e9)
        self._placed: dict[int, dict[str, Box]] = {}
        ego_source = "odometry" if sweeps.has_odometry else "registering whole sweeps"
        self.description = source + " in the camera's view" * bool(view) + f", with ego-motion from {ego_source}"

    def _nearest(self, stamp_ns: int, dt: float) -> Labels | None:
        stamp_ns -= self._offset_ns
        stamps = self._sweeps.around(stamp_ns)
        first = min(stamps, key=lambda each: abs(each - stamp_ns), default=-1)
        if first not in self._frames or first == stamps[-1] or abs(first - stamp_ns) > dt * 5e8 + SAME_TIME_NS:
            return None
        last = min(stamps[stamps.index(first) + 1 :], key=lambda each: abs(each - first - dt * 1e9))
        if np.isnan(self._sweeps.motion(first, last)).any():
            return None
        self._placed = {each: self._placed.get(each) or self._place(each) for each in stamps if each in self._frames}
        labelled, points = list(self._placed), self._sweeps.points(first)
        place = labelled.index(first)
        near = {
            each: self._sweeps.motion(each, first) for each in labelled[max(place - _BEFORE, 0) : place + _AFTER + 1]
        }
        boxes = [self._with_motion(box, first, near) for box in self._placed[first].values()]
        view = self._view and self._view._replace(ignored=tuple(self._frames[first].ignored))
        index = PointIndex(points)
        sweep = LabelledSweep(points, self._confirmed(boxes, index, first, stamps), view)
        return Labels(self._flow(sweep, index, first, last), sweep)

    def _to_axes_of(self, result: Result) -> np.ndarray:
        if result.cloud_frame == self._sweeps.frame:
            return rigid.invert(result.camera_to_cloud)
        stamp = result.flow.stamp_ns
        return rigid.invert(result.camera_to_cloud) @ self._sweeps.lookup(result.cloud_frame or "", stamp)

    def _place(self, stamp: int) -> dict[str, Box]:
        """In the sweep's frame."""
        labels = self._frames[stamp]
        if not labels.frame_id:
            return labels.boxes
        to_sweep = rigid.invert(self._sweeps.lookup(labels.frame_id, stamp))
        return {track: box.transformed(to_sweep) for track, box in labels.boxes.items()}

    def _with_motion(self, box: Box, stamp: int, near: dict[int, np.ndarray]) -> Box:
        """From a line fitted to its track. `near` leads from other sweeps' frames to this one's."""
        rows, to_box = [], rigid.invert(box.pose)
        for other, motion in near.items():
            if box.track in self._placed[other] and np.isfinite(motion).all():
                pose = to_box @ motion @ self._placed[other][box.track].pose
                yaw = (np.arctan2(pose[1, 0], pose[0, 0]) + np.pi / 2) % np.pi  # labellers confuse front and back
                rows.append([(other - stamp) / 1e9, *pose[:3, 3], yaw])
        if len(rows) < 2:
            return box
        table = np.array(rows)
        *velocity, yaw_rate = np.polyfit(table[:, 0], table[:, 1:], 1)[0]
        return replace(box, velocity=box.pose[:3, :3] @ velocity, yaw_rate=0.0 if box.kind == PERSON else yaw_rate)

    def _confirmed(self, boxes: list[Box], index: PointIndex, stamp: int, stamps: list[int]) -> list[Box]:
        """A box's motion is real if its points fit an earlier and a later sweep clearly better with it than at rest."""
        doubtful = [box for box in boxes if box.confirmed is None and box.speed >= MIN_SPEED]
        bodies = {box: body for box in doubtful if len(body := index.points[body_rows(box, index)]) >= MIN_POINTS}
        reached = [each for each in stamps if abs(each - stamp) <= _CONFIRMING_NS[1]]
        misfits = {box: np.zeros(2) for box in bodies}  # in motion, and at rest
        for other in (each for each in (reached[0], reached[-1]) if bodies and abs(each - stamp) >= _CONFIRMING_NS[0]):
            seen = PointIndex(rigid.apply(self._sweeps.motion(other, stamp), self._sweeps.points(other)))
            for box, body in bodies.items():
                travel = box.velocities(body) * (other - stamp) / 1e9
                nearby = seen.points.take(seen.rows(box, np.abs(travel).max() * 2 + _MAX_MISFIT), 0)
                misfits[box] += _misfits(np.stack([body + travel, body]), nearby)
        verdicts = {
            box: bool(moved < _BETTER_FIT * rested) for box, (moved, rested) in misfits.items() if moved + rested
        }
        return [replace(box, confirmed=verdicts.get(box, box.confirmed)) for box in boxes]

    def _flow(self, sweep: LabelledSweep, index: PointIndex, first: int, last: int) -> SceneFlow:
        points, ego_motion, dt = sweep.points, self._sweeps.motion(first, last), (last - first) / 1e9
        ends, moving = rigid.apply(ego_motion, points), np.zeros(len(points), bool)
        if sweep.view and sweep.view.ignored:  # a box holds also within those regions
            ends[~sweep.view.holds(points)] = np.nan
        for box in sweep.boxes:
            inside, body = index.rows(box, _BOX_MARGIN), index.rows(box, _BOX_MARGIN, _ROAD_CLEARANCE)
            ended = last in self._placed and box.track not in self._placed[last]
            if ended or not box.speed <= _MAX_BOX_DRIFT:
                ends[inside] = np.nan
            if ended or not (box.speed <= _MAX_BOX_DRIFT or box.speed >= 2 * _MAX_BOX_DRIFT):
                continue
            moving[body] = box.speed > _MAX_BOX_DRIFT
            if last in self._placed:
                ends[body] = rigid.apply(self._placed[last][box.track].pose @ rigid.invert(box.pose), points[body])
            else:
                ends[body] = rigid.apply(ego_motion, points[body] + box.velocities(points[body]) * dt)
        if sweep.view:
            ends[~sweep.view._replace(ignored=()).holds(points)] = np.nan
        return SceneFlow(first + self._offset_ns, dt, None, points, ends - points, moving, None, ego_motion)


def _misfits(bodies: np.ndarray, sweep: np.ndarray) -> np.ndarray | float:
    """Of each of K×N×3."""
    if len(sweep) == 0:
        return _MAX_MISFIT
    distances = nearest(sweep, bodies.reshape(-1, 3), reach=_MAX_MISFIT)[0]
    return distances.clip(max=_MAX_MISFIT).reshape(len(bodies), -1).mean(1)

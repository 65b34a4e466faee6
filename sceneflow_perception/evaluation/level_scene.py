"""A result and its labels in axes that start at the sensor and point ahead, left and up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sceneflow_perception.evaluation.labelled import covering_camera, nearest_partners
from sceneflow_perception.evaluation.labels import LabelledSweep, View
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN, MovingObject
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.boxes import PointIndex
from sceneflow_perception.stream.result import Result


@dataclass(frozen=True, eq=False)
class LevelScene:
    points: np.ndarray
    velocity: np.ndarray
    verdicts: np.ndarray
    """N of STATIC, MOVING or UNKNOWN."""
    objects: list[MovingObject] | None
    """None if they were not recorded."""
    seen_ids: set[int] | None
    """Of the objects that have points, if the points have ids."""
    labels: LabelledSweep | None
    coverage: View | None
    """What the result covers, if not the whole sweep."""
    to_level: np.ndarray
    """4×4 from the result's axes."""
    with_points: bool = True
    """False if they were not recorded."""

    @classmethod
    def of(cls, result: Result, to_level: np.ndarray, labels: LabelledSweep | None = None) -> "LevelScene":
        """With labels, a monocular result is read at the pixels of their sweep's points."""
        flow, camera = result.flow, covering_camera(result)
        points, velocity = flow.points, flow.velocity
        verdicts = np.where(np.isfinite(velocity[:, 0]), np.where(flow.moving, MOVING, STATIC), UNKNOWN)
        if labels and camera and flow.depth is not None:
            points = labels.points[camera.sees(labels.points)]
            partners = nearest_partners(camera, flow, points)  # where there is none, -1 takes what is appended
            velocity = np.append(velocity, np.full((1, 3), np.nan), 0)[partners]
            verdicts = np.append(verdicts, UNKNOWN)[partners]
        if labels:
            to_level = rigid.compose(to_level[:3, :3], -to_level[:3, :3] @ labels.origin)
        listed = result.objects_frame is not None or flow.objects
        return cls(
            points=rigid.apply(to_level, points),
            velocity=rigid.rotate(to_level, velocity),
            verdicts=verdicts.astype(np.uint8),
            objects=[each.transformed(to_level) for each in flow.objects] if listed else None,
            seen_ids=None if flow.object_id is None else set(np.unique(flow.object_id[flow.object_id > 0]).tolist()),
            labels=labels and labels.transformed(to_level),
            coverage=View(camera, rigid.invert(to_level)) if camera else None,
            to_level=to_level,
        )

    @cached_property
    def index(self) -> PointIndex:
        return PointIndex(self.points)

    @cached_property
    def object_index(self) -> PointIndex:
        """Of their centres."""
        return PointIndex(np.reshape([each.centre for each in self.objects or ()], (-1, 3)))

    def has_points(self, listed: MovingObject) -> bool:
        return not self.with_points or self.seen_ids is None or listed.id in self.seen_ids


def horizontal(vectors: np.ndarray) -> np.ndarray:
    """The lengths of ...×3 vectors as seen from above."""
    return np.hypot(vectors[..., 0], vectors[..., 1])

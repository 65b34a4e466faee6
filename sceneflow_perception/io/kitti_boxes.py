"""The labelled boxes of a KITTI tracking sequence."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.kitti_drive import read_lines


class Box(NamedTuple):
    pose: np.ndarray
    """4×4 from the box to rectified camera 0. Its origin is the middle of its base; x is along it, y down."""
    size: np.ndarray
    """Length, height and width in metres."""

    def contains(self, local: np.ndarray, margin: float) -> np.ndarray:
        """Whether N×3 points in the box's own frame lie within `margin` of it."""
        return (np.abs(local + np.array([0, self.size[1] / 2, 0])) <= self.size / 2 + margin).all(1)


@dataclass
class FrameLabels:
    boxes: dict[int, Box] = field(default_factory=dict)
    """By track."""
    ignored: list[np.ndarray] = field(default_factory=list)
    """Left, top, right and bottom of image regions whose objects were not labelled."""


def read_boxes(file: Path) -> dict[int, FrameLabels]:
    """The labels by frame number; a frame without objects has empty ones."""
    frames: dict[int, FrameLabels] = defaultdict(FrameLabels)
    for number, words in enumerate(map(str.split, read_lines(file)), 1):
        if not words:
            continue
        try:
            frame, track, values = int(words[0]), int(words[1]), np.asarray_chkfinite(words[6:17], float).reshape(11)
        except (ValueError, IndexError):
            raise SceneFlowError(f"{file}, line {number}: expected the 17 columns of a KITTI tracking label") from None
        if words[2] == "DontCare":
            frames[frame].ignored.append(values[:4])
        else:
            pose = rigid.from_vectors(np.array([0, values[10], 0]), values[7:10])
            frames[frame].boxes[track] = Box(pose, values[[6, 4, 5]])
    return frames

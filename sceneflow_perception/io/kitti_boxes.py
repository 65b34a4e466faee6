"""The labelled boxes of KITTI's tracking sequences and raw drives, by frame number. An empty frame has empty labels."""

from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.boxes import Box, FrameLabels, kind_of, upright
from sceneflow_perception.io.kitti_drive import read_lines

_Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])  # from a box's axes to a tracking label's, whose y is down


def read_boxes(file: Path) -> dict[int, FrameLabels]:
    """A tracking sequence's, in the frame of rectified camera 0."""
    frames: dict[int, FrameLabels] = defaultdict(FrameLabels)
    for number, words in enumerate(map(str.split, read_lines(file)), 1):
        if not words:
            continue
        try:
            frame, values = int(words[0]), np.asarray_chkfinite(words[6:17], float).reshape(11)
        except ValueError:
            raise SceneFlowError(f"{file}, line {number}: expected the 17 columns of a KITTI tracking label") from None
        if words[2] == "DontCare":
            frames[frame].ignored.append(values[:4])
        else:
            base = rigid.from_vectors(np.array([0, values[10], 0]), values[7:10])
            pose = base @ rigid.compose(_Z_UP, np.array([0, -values[4] / 2, 0]))
            frames[frame].boxes[words[1]] = Box(words[1], kind_of(words[2]), pose, values[[6, 5, 4]])
    return frames


def read_tracklets(file: Path) -> dict[int, FrameLabels]:
    """A raw drive's `tracklet_labels.xml`, in the LiDAR's frame."""
    frames: dict[int, FrameLabels] = defaultdict(FrameLabels)
    try:
        if (tracklets := next(ElementTree.parse(file).iter("tracklets"), None)) is None:
            raise ValueError("it has no <tracklets>")
        for track, item in enumerate(tracklets.iterfind("item")):
            size, kind = _numbers(item, "l", "w", "h"), kind_of(item.findtext("objectType") or "misc")
            for frame, pose in enumerate(item.iterfind("poses/item"), int(_numbers(item, "first_frame")[0])):
                x, y, floor, yaw = _numbers(pose, "tx", "ty", "tz", "rz")
                placed = upright(np.array([x, y, floor + size[2] / 2]), yaw)
                frames[frame].boxes[str(track)] = Box(str(track), kind, placed, size)
    except (ElementTree.ParseError, ValueError) as error:
        raise SceneFlowError(f"{file} is not a whole KITTI tracklet file ({error}); unpack it again") from None
    return frames


def _numbers(element: ElementTree.Element, *names: str) -> np.ndarray:
    return np.asarray_chkfinite([float(element.findtext(name, f"no <{name}>")) for name in names])

"""The simulated input. It is rendered once and kept on disk, so that it adds little to the memory of what is timed."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, cycle
from pathlib import Path
from typing import Any, NamedTuple

from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.timeline import INTERVAL_NS, MAX_INTERVAL_NS

FIRST_FRAME, FRAMES = 12, 10  # of seed 0: driving towards a junction full of traffic
LEAD_IN = 10  # frames before them, which fill an estimator's memory of the sweeps
_TURN_NS = (LEAD_IN + FRAMES) * INTERVAL_NS + MAX_INTERVAL_NS


class Size(NamedTuple):
    width: int
    height: int
    beams: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}/{self.beams}"


SIZES = {"vga": Size(640, 480, 16), "kitti": Size(1242, 375, 64), "1080p": Size(1920, 1080, 128)}


@dataclass(frozen=True)
class Clip:
    folder: Path
    size: Size
    camera: Camera
    camera_height: float

    def frames(self, lead_in: bool = True) -> Iterator[Frame]:
        """The clip over and over. A gap in the stamps makes estimators start afresh each time."""
        for turn in count(1):
            for index in range(-LEAD_IN * lead_in, FRAMES):
                frame = self._load("frame", index)
                yield replace(frame, stamp_ns=turn * _TURN_NS + (LEAD_IN + index) * INTERVAL_NS)

    def to_and_fro(self) -> Iterator[Frame]:
        """The clip forwards and backwards for ever, without a gap."""
        for number, index in enumerate(cycle([*range(-LEAD_IN, FRAMES - 1), *range(FRAMES - 1, -LEAD_IN, -1)]), 1):
            yield replace(self._load("frame", index), stamp_ns=number * INTERVAL_NS)

    def index(self, stamp_ns: int) -> int:
        """Of the frame with this stamp. Those of the lead-in are negative, and their results are not to be timed."""
        return stamp_ns % _TURN_NS // INTERVAL_NS - LEAD_IN

    def truth(self, index: int) -> SceneFlow:
        """What a perfect monocular network makes of this frame and the next."""
        return self._load("mono", index)

    def _load(self, kind: str, index: int) -> Any:
        return pickle.loads((self.folder / f"{kind}{index}").read_bytes())


def render_clip(size: Size, folder: Path, device: str) -> Clip:
    from sceneflow_perception.simulation import Drive, Rig, scaled_camera  # imports torch

    drive = Drive(0, Rig(scaled_camera(size.width, size.height), beams=size.beams), device=device)
    grid = PointGrid(drive.camera)
    folder.mkdir()
    for index in range(-LEAD_IN, FRAMES):
        frame = replace(drive.frame(moment := FIRST_FRAME + index), pose=None, lidar_to_camera=drive.rig.lidar_to())
        (folder / f"frame{index}").write_bytes(pickle.dumps(frame))
        if index >= 0:
            truth, pixels = drive.truth(moment), drive.pixel_truth(moment)
            depth = pixels.depth + 0 * pixels.displacement[..., 2]  # NaN in the sky
            mono = replace(truth, depth=depth, points=grid.points(depth), displacement=grid.sample(pixels.displacement))
            (folder / f"mono{index}").write_bytes(pickle.dumps(mono))
    return Clip(folder, size, drive.camera, drive.rig.camera_height)

"""The simulated input. It is rendered once and kept on disk, so that it adds little to the memory of what is timed."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.timeline import MAX_INTERVAL_NS

FIRST_FRAME, FRAMES = 12, 6  # of seed 0: driving towards a junction full of traffic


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

    def frames(self) -> Iterator[Frame]:
        """The clip over and over. A gap in the stamps makes estimators start afresh each time."""
        for turn in count():
            for index in range(FRAMES):
                frame = self._load("frame", index)
                yield replace(frame, stamp_ns=frame.stamp_ns + turn * FRAMES * MAX_INTERVAL_NS)

    def truth(self, index: int, *, mono: bool) -> SceneFlow:
        """What a perfect network makes of this frame and the next."""
        return self._load("mono" if mono else "camlidar", index)

    def _load(self, kind: str, index: int) -> Any:
        return pickle.loads((self.folder / f"{kind}{index}").read_bytes())


def render_clip(size: Size, folder: Path, device: str) -> Clip:
    from sceneflow_perception.simulation import Drive, Rig, scaled_camera  # imports torch

    drive = Drive(0, Rig(scaled_camera(size.width, size.height), beams=size.beams), device=device)
    grid = PointGrid(drive.camera)
    folder.mkdir()
    for index, moment in enumerate(range(FIRST_FRAME, FIRST_FRAME + FRAMES)):
        truth, pixels = drive.truth(moment), drive.pixel_truth(moment)
        depth = pixels.depth + 0 * pixels.displacement[..., 2]  # NaN in the sky
        mono = replace(truth, depth=depth, points=grid.points(depth), displacement=grid.sample(pixels.displacement))
        frame = replace(drive.frame(moment), pose=None)
        for kind, content in (("frame", frame), ("camlidar", truth), ("mono", mono)):
            (folder / f"{kind}{index}").write_bytes(pickle.dumps(content))
    return Clip(folder, size, drive.camera, drive.rig.camera_height)

"""The scenes of KITTI's 2015 scene flow and 2012 stereo and flow benchmarks."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.geometry.kitti_calibration import read_kitti_calibration
from sceneflow_perception.io.flow_files import decode_file, read_image, read_kitti_disparity, read_kitti_flow
from sceneflow_perception.io.stereo_clouds import lift_disparity

BASELINE = 0.54  # metres; both papers take it for every scene
SCENE_COUNT = 200
VALIDATION_SCENES = range(0, SCENE_COUNT, 5)  # those that CamLiFlow's kitti.pt did not train on
REFERENCE_FRAME = 10
LABEL_FOLDERS = ("disp_occ_0", "disp_occ_1", "flow_occ", "disp_noc_0", "disp_noc_1", "flow_noc")
SCENE_FOLDERS = r"image_\d|(disp|flow)_(occ|noc)(_\d)?|obj_map|calib(_\w+_to_\w+)?"  # those that scenes are read from

_SKY_ROWS, _MAX_DEPTH = 100, 90.0
_MAX_HEIGHT, _HEIGHT_TILT = 1.0, np.radians(1.6)
# The calibration is a separate download, and the image's width tells the day of recording: focal length, cx, cy.
_INTRINSICS_BY_WIDTH = {
    1242: (721.5377, 609.5593, 172.8540),
    1224: (707.0493, 604.0814, 180.5066),
    1238: (718.3351, 600.3891, 181.5122),
    1226: (707.0912, 601.8873, 183.1104),
    1241: (718.8560, 607.1928, 185.2157),
}


class Maps(NamedTuple):
    """KITTI's form of a scene flow, all on the reference image's grid, in pixels with NaN where unknown."""

    disparity: np.ndarray | None
    next_disparity: np.ndarray | None
    flow: np.ndarray | None


@dataclass(frozen=True)
class KittiScene:
    folder: Path
    """`training` or `testing`."""
    index: int

    @cached_property
    def year(self) -> int:
        return 2015 if (self.folder / "image_2").is_dir() else 2012

    def file_name(self, frame: int = REFERENCE_FRAME) -> str:
        return f"{self.index:06d}_{frame:02d}.png"

    def image_path(self, frame: int = REFERENCE_FRAME, right: bool = False) -> Path:
        return self.folder / f"image_{self._left_camera + right}" / self.file_name(frame)

    def image_remedies(self, frames: Iterable[int]) -> dict[Path, str]:
        """The left images of these frames, each with what to do if it is missing."""
        pair, others = "download the stereo and flow archive again", "get KITTI's multi-view extension"
        return {self.image_path(n): pair if n - REFERENCE_FRAME in (0, 1) else others for n in frames}

    def image(self, frame: int = REFERENCE_FRAME, right: bool = False) -> np.ndarray:
        return self.read(self.image_path(frame, right), read_image)

    @cached_property
    def camera(self) -> Camera:
        height, width = read_image(self.image_path()).shape[:2]
        file = self.folder / ("calib_cam_to_cam" if self.year == 2015 else "calib") / f"{self.index:06d}.txt"
        if file.exists() or width not in _INTRINSICS_BY_WIDTH:
            return read_kitti_calibration(file, self._left_camera).camera(width, height)
        focal, cx, cy = _INTRINSICS_BY_WIDTH[width]
        return Camera(width, height, focal, focal, cx, cy)

    def truth(self, region: Literal["occ", "noc"] = "occ") -> Maps:
        """The labels of all pixels (occ), or of those that stay visible (noc). A map without a file is None."""
        first = f"disp_{region}_0" if self.year == 2015 else f"disp_{region}"
        return self.read_maps(*(self.folder / name for name in (first, f"disp_{region}_1", f"flow_{region}")))

    def read_maps(self, *folders: Path) -> Maps:
        """This scene's two disparities and flow, from a folder each."""
        readers = read_kitti_disparity, read_kitti_disparity, read_kitti_flow
        files = zip((folder / self.file_name() for folder in folders), readers, strict=True)
        return Maps(*(self.read(file, read) if file.exists() else None for file, read in files))

    def foreground(self) -> np.ndarray | None:
        """H×W bool, true on the moving vehicles; None without `obj_map`."""
        file = self.folder / "obj_map" / self.file_name()
        return np.atleast_3d(self.read(file, decode_file)).max(-1) > 0 if file.exists() else None

    def read(self, file: Path, reader: Callable[[Path], np.ndarray]) -> np.ndarray:
        """An image or a map, if it has the size of this scene."""
        values = reader(file)
        if values.shape[:2] != (self.camera.height, self.camera.width):
            found, expected = f"{values.shape[1]}x{values.shape[0]}", f"{self.camera.width}x{self.camera.height}"
            raise SceneFlowError(f"{file} has {found} pixels but the scene has {expected}; maps must not be resized")
        return values

    @property
    def _left_camera(self) -> int:
        return 2 if self.year == 2015 else 0


def find_scenes(root: str | Path, split: str = "training") -> dict[int, KittiScene]:
    """The scenes by index, under the data set's root or in one split's folder."""
    root = Path(root)
    for folder in (root / split, root):
        images = folder / "image_2" if (folder / "image_2").is_dir() else folder / "image_0"
        indices = sorted(int(file.name[:6]) for file in images.glob("*") if re.fullmatch(r"\d{6}_10\.png", file.name))
        if indices:
            return {index: KittiScene(folder, index) for index in indices}
    raise SceneFlowError(f"{root} has no {split}/image_2/NNNNNN_10.png; name the root of KITTI 2015 or 2012")


def true_clouds(camera: Camera, truth: Maps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """N×3 labelled points, their N×3 displacement, and the M×3 ends that stay in the image."""
    assert truth.disparity is not None and truth.next_disparity is not None and truth.flow is not None
    starts = lift_disparity(camera, BASELINE, truth.disparity)
    ends = lift_disparity(camera, BASELINE, truth.next_disparity, truth.flow)
    labelled = np.isfinite(starts + ends).all(-1)
    pixels = (camera.pixel_grid() + truth.flow)[labelled]
    inside = ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(1)
    return starts[labelled], (ends - starts)[labelled], ends[labelled][inside]


def stereo_cloud(camera: Camera, disparity: np.ndarray) -> np.ndarray:
    """N×3 points of an estimated disparity, without the sky and the distance, where stereo is unreliable."""
    sky_rows = min(_SKY_ROWS, round(0.27 * camera.height))  # fewer only in images smaller than KITTI's
    points = lift_disparity(camera, BASELINE, disparity)[sky_rows:].reshape(-1, 3)
    height = -(points[:, 1] * np.cos(_HEIGHT_TILT) + points[:, 2] * np.sin(_HEIGHT_TILT))
    return points[(height < _MAX_HEIGHT) & (points[:, 2] < _MAX_DEPTH)]

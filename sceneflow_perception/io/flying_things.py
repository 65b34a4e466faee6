"""The FlyingThings3D subset of DispNet and FlowNet2, as downloaded or as prepared for CamLiFlow."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.flow_files import (
    decode_file,
    read_flo,
    read_image,
    read_kitti_flow,
    read_pfm,
    truncate_flow,
)
from sceneflow_perception.io.kitti_drive import numbered_files
from sceneflow_perception.io.stereo_clouds import draw_indices, lift_disparity

PAIR_COUNTS = {"train": 19_640, "val": 3_824}
STORED_POINTS = {"train": 32_768, "val": 8_192}

_FOCAL, _BASELINE = 1050.0, 1.0
_MAX_DEPTH = 35.0
_MAX_FLOW = 250.0  # pixels; longer flow counts as unlabelled
_FORWARD = "left/into_future"


@dataclass(frozen=True, eq=False)
class ThingsPair:
    image: np.ndarray
    next_image: np.ndarray
    flow: np.ndarray
    """H×W×2 pixels, NaN where unlabelled."""
    points: np.ndarray
    """N×3."""
    next_points: np.ndarray
    """M×3, drawn independently from the next frame."""
    displacement: np.ndarray
    """N×3."""
    occluded: np.ndarray
    """N bool: the points that the next frame does not show."""

    @property
    def camera(self) -> Camera:
        return _camera(self.image)


class FlyingThings:
    """One split, under the data set's root or as its own folder. Raw pairs are prepared as they are read."""

    def __init__(self, root: str | Path, split: str = "val") -> None:
        self.split = split
        self.folder = Path(root) / split if (Path(root) / split).is_dir() else Path(root)
        self.prepared = (self.folder / "flow_2d").is_dir()
        flow_folder = self.folder / ("flow_2d" if self.prepared else f"flow/{_FORWARD}")
        self.indices = list(numbered_files(flow_folder, ".png", ".flo"))
        if not self.indices:
            raise SceneFlowError(
                f"{root} has neither {split}/flow/{_FORWARD}/*.flo nor {split}/flow_2d/*.png; "
                "name the root of the FlyingThings3D subset, raw or prepared"
            )

    def files(self, index: int) -> dict[str, Path]:
        """All that a pair is read from, by role."""
        this, following = f"{index:07d}", f"{index + 1:07d}"
        images = "image" if self.prepared else "image_clean/left"
        names = {"image": f"{images}/{this}.png", "next_image": f"{images}/{following}.png"}
        if self.prepared:
            names |= {"flow": f"flow_2d/{this}.png", "clouds": f"pc/{this}.npz"}
            names |= {"displacement": f"flow_3d/{this}.npy", "occlusion": f"occ_mask_3d/{this}.npy"}
        else:
            names |= {"flow": f"flow/{_FORWARD}/{this}.flo", "occlusion": f"flow_occlusions/{_FORWARD}/{this}.png"}
            names |= {"disparity": f"disparity/left/{this}.pfm", "next_disparity": f"disparity/left/{following}.pfm"}
            names |= {"disparity_change": f"disparity_change/{_FORWARD}/{this}.pfm"}
        return {role: self.folder / name for role, name in names.items()}

    def check(self, indices: Iterable[int]) -> None:
        """Name a missing file before any time is spent."""
        for file in (file for index in indices for file in self.files(index).values()):
            if not file.is_file():
                raise SceneFlowError(f"{file} is missing; unpack all of the subset's archives into one folder")

    def read(self, index: int) -> ThingsPair:
        files = self.files(index)
        image, next_image = read_image(files["image"]), read_image(files["next_image"])
        flow = read_kitti_flow(files["flow"]) if self.prepared else read_flo(files["flow"])
        _check_sizes(files["image"], image, next_image, flow)
        clouds = _read_clouds(files) if self.prepared else _make_clouds(files, flow, STORED_POINTS[self.split])
        flow = truncate_flow(flow)  # as the paper's labels were stored
        flow[~(np.linalg.norm(flow, axis=-1) < _MAX_FLOW)] = np.nan
        return ThingsPair(image, next_image, flow, *clouds)


def _camera(image: np.ndarray) -> Camera:
    height, width = image.shape[:2]
    return Camera(width, height, _FOCAL, _FOCAL, (width - 1) / 2, (height - 1) / 2)


def _check_sizes(file: Path, *maps: np.ndarray) -> None:
    if len(sizes := {values.shape[1::-1] for values in maps}) > 1:
        raise SceneFlowError(f"the files of pair {file.stem} differ in size: {sorted(sizes)}; download them again")


def _read_clouds(files: dict[str, Path]) -> tuple[np.ndarray, ...]:
    try:
        with np.load(files["clouds"]) as clouds:
            points, next_points = clouds["pc1"], clouds["pc2"]
        displacement = np.load(files["displacement"]).reshape(points.shape)
        occluded = np.unpackbits(np.load(files["occlusion"]), count=len(points)).astype(bool)
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise SceneFlowError(
            f"the clouds of pair {files['clouds'].stem} are damaged ({error}); prepare it again"
        ) from None
    return points.astype(np.float32), next_points.astype(np.float32), displacement.astype(np.float32), occluded


def _make_clouds(files: dict[str, Path], flow: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    # The subset stores the left camera's disparities as negative numbers.
    first, second, change = (-read_pfm(files[role]) for role in ("disparity", "next_disparity", "disparity_change"))
    occluded = decode_file(files["occlusion"], cv2.IMREAD_GRAYSCALE) > 1
    _check_sizes(files["flow"], flow, first, second, change, occluded)
    camera = _camera(flow)
    points, next_points = lift_disparity(camera, _BASELINE, first), lift_disparity(camera, _BASELINE, second)
    displacement = lift_disparity(camera, _BASELINE, first + change, flow) - points
    kept = (points[..., 2] < _MAX_DEPTH) & ~np.isnan(displacement).any(-1)
    next_points = next_points[next_points[..., 2] < _MAX_DEPTH]
    random = np.random.RandomState(0)
    drawn, next_drawn = (draw_indices(random, size, min(size, count)) for size in (int(kept.sum()), len(next_points)))
    return points[kept][drawn], next_points[next_drawn], displacement[kept][drawn], occluded[kept][drawn]

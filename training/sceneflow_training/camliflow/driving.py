"""The Driving set of the Scene Flow data sets: one route in eight sequences, each played both ways."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.flow_files import read_image, read_pfm
from sceneflow_perception.io.kitti_drive import numbered_files
from sceneflow_perception.io.stereo_clouds import draw_indices, lift_disparity
from sceneflow_training.camliflow.kitti import FRAMES, scene_readers
from sceneflow_training.camliflow.pair import Pair
from sceneflow_training.camliflow.samples import pair_data
from sceneflow_training.camliflow.settings import CamLiFlowSettings
from sceneflow_training.kitti2015 import labelled_scenes
from sceneflow_training.preparation import Sources, note_count, open_arrays, prepare, require_files, write_arrays
from sceneflow_training.task import Data

FOCAL_LENGTHS = {"15mm_focallength": 450.0, "35mm_focallength": 1050.0}
SEQUENCES = [Path(*parts) for parts in product(FOCAL_LENGTHS, ("scene_forwards", "scene_backwards"), ("slow", "fast"))]

_FRAMES = 300  # of the fast sequences; the slow ones' later frames are not used
_BASELINE = 1.0
_STORED_POINTS, _STORED_DEPTH, _MAX_DEPTH = 65_536, 100.0, 50.0
_MAX_FLOW = 1000.0  # pixels along an axis


@dataclass(frozen=True)
class DrivingPair:
    root: Path
    sequence: Path
    number: int
    """The earlier of the two frames."""
    direction: str
    """`future` or `past`."""

    def files(self) -> dict[str, Path]:
        this, following = (f"{self.number + step:04d}" for step in ((0, 1) if self.direction == "future" else (1, 0)))
        left, motion = self.sequence / "left", self.sequence / f"into_{self.direction}" / "left"
        return {
            "image": self.root / "frames_finalpass" / left / f"{this}.png",
            "next_image": self.root / "frames_finalpass" / left / f"{following}.png",
            "disparity": self.root / "disparity" / left / f"{this}.pfm",
            "next_disparity": self.root / "disparity" / left / f"{following}.pfm",
            "change": self.root / "disparity_change" / motion / f"{this}.pfm",
            "flow": self.root / "optical_flow" / motion / f"OpticalFlowInto{self.direction.title()}_{this}_L.pfm",
        }

    def prepared(self, folder: Path) -> Path:
        return folder / self.sequence / f"into_{self.direction}" / f"{self.number:04d}.npz"

    def prepare(self, folder: Path) -> None:
        files = self.files()
        first, second, change, flow = (read_pfm(files[role]) for role in list(files)[2:])
        if not first.shape == second.shape == change.shape == flow.shape[:-1]:
            raise SceneFlowError(f"{files['flow']} and its disparities differ in size; download them again")
        flow, camera = flow[..., :2], self._camera(flow)
        points, next_points = (lift_disparity(camera, _BASELINE, each) for each in (first, second))
        displacement = lift_disparity(camera, _BASELINE, first + change, flow) - points
        kept = _draw_near(points, np.isfinite(displacement).all(-1))
        next_kept = _draw_near(next_points, np.isfinite(second))
        write_arrays(
            self.prepared(folder),
            points=points[kept],
            next_points=next_points[next_kept],
            displacement=displacement[kept],
            flow=np.where((np.abs(flow) < _MAX_FLOW).all(-1, keepdims=True), flow, np.float32("nan")),
        )

    def read(self, folder: Path) -> Pair:
        image, next_image = (read_image(self.files()[role]) for role in ("image", "next_image"))
        with open_arrays(self.prepared(folder)) as arrays:
            stored = (arrays[name] for name in ("points", "next_points", "flow", "displacement"))
            return Pair(self._camera(image), image, next_image, *stored)  # type: ignore[arg-type]

    def _camera(self, image: np.ndarray) -> Camera:
        (height, width), focal = image.shape[:2], FOCAL_LENGTHS[self.sequence.parts[0]]
        return Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)


def driving_pairs(settings: CamLiFlowSettings, sources: Sources) -> Data:
    root = sources.root
    numbers = [n for each in SEQUENCES for n in numbered_files(root / "frames_finalpass" / each / "left", ".png")]
    if (last := min(max(numbers, default=0), _FRAMES)) < 2:
        raise SceneFlowError(f"{root} has no frames_finalpass/{SEQUENCES[0]}/left/*.png; name the root of Driving")
    variants = list(product(SEQUENCES, ("future", "past")))
    samples = {n: [DrivingPair(root, sequence, n, way) for sequence, way in variants] for n in range(1, last)}
    pairs = [pair for sample in samples.values() for pair in sample]
    remedy = "unpack Driving's final pass, disparity, disparity change and optical flow into one folder"
    require_files((file for pair in pairs for file in pair.files().values()), remedy)
    note_count("frames a sequence", last, _FRAMES)
    validation = scene_readers(labelled_scenes(sources.kitti2015, FRAMES) if sources.kitti2015 else [])
    folder = sources.folder("driving", source=root.resolve())
    prepare(folder, {pair.prepared(folder): partial(pair.prepare, folder) for pair in pairs}, sources.workers)
    training = {f"frame {n}": [partial(pair.read, folder) for pair in sample] for n, sample in samples.items()}
    return pair_data(training, validation, settings)


def _draw_near(points: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of H×W×3 points. The draw reaches further than is kept, which sets the clouds' density."""
    candidates = np.argwhere(usable & (points[..., 2] > 0) & (points[..., 2] < _STORED_DEPTH))
    drawn = draw_indices(np.random.RandomState(0), len(candidates), min(len(candidates), _STORED_POINTS))
    rows, columns = candidates[drawn].T
    near = points[rows, columns, 2] < _MAX_DEPTH
    return rows[near], columns[near]

"""Running an estimator on a KITTI scene, and turning its result into the benchmark's three maps."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.choice import EstimatorChoice
from sceneflow_perception.estimators.estimator import Estimator
from sceneflow_perception.evaluation.kitti_background import refine_background
from sceneflow_perception.evaluation.metrics import interpolate
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.kitti_padding import pad, padded_camera
from sceneflow_perception.imaging import grey
from sceneflow_perception.io.flow_files import decode_file, read_kitti_disparity
from sceneflow_perception.io.kitti_scenes import BASELINE, REFERENCE_FRAME, KittiScene, Maps, stereo_cloud, true_clouds
from sceneflow_perception.io.stereo_clouds import NETWORK_POINTS, depth_to_disparity, draw_indices, lift_disparity
from sceneflow_perception.settings.specs import EstimatorSpec
from sceneflow_perception.timeline import INTERVAL_NS

TRUTH, STEREO = "truth", "sgbm"
CLOUD_SEED = 23333
MAX_FLOW = 500.0

_PAIR = REFERENCE_FRAME, REFERENCE_FRAME + 1
_MAX_DISPARITY = 160


class KittiProtocol:
    """`disparity` is where the clouds come from: TRUTH, STEREO or a folder. `labels` is a folder of Cityscapes ids."""

    def __init__(
        self,
        choice: EstimatorChoice,
        disparity: str | Path = TRUTH,
        labels: Path | None = None,
        points: int = NETWORK_POINTS,
    ) -> None:
        if not choice.spec.uses_images:
            raise SceneFlowError(f"{choice.name} has no camera, and KITTI's benchmark scores images; use `eval bag`")
        every_pixel = {} if choice.spec.uses_points else {"stride": 1}  # D2 needs each one's displacement
        self.choice = replace(choice, options={**choice.options, **every_pixel})
        self.disparity = disparity if choice.spec.uses_points else None
        self.labels = labels
        self._points = points
        self._frames = input_frames(choice.spec)
        self._estimator = Estimator(self.choice)

    def describe_depth(self) -> str:
        if self.disparity is None:
            return "estimated from one camera"
        source = {TRUTH: "ground truth", STEREO: "OpenCV stereo"}.get(str(self.disparity), self.disparity)
        return f"{source}, {self._points} points a frame"

    def check(self, scene: KittiScene) -> None:
        """Name a missing file before any time is spent."""
        needed = scene.image_remedies(self._frames)
        if self.disparity == TRUTH:
            remedy = f"take the depth from --disparity {STEREO} or --disparity FOLDER"
            if scene.year == 2012:
                raise SceneFlowError(f"KITTI 2012 does not label the next frame's depth; {remedy}, or use --mode mono")
            needed |= {scene.folder / n / scene.file_name(): remedy for n in ("disp_occ_0", "disp_occ_1", "flow_occ")}
        elif self.disparity == STEREO:
            needed |= {scene.image_path(n, right=True): "stereo needs the right-hand images" for n in _PAIR}
        elif self.disparity is not None:
            remedy = f"--disparity takes {TRUTH}, {STEREO} or a folder with frames 10 and 11"
            needed |= {Path(self.disparity) / scene.file_name(n): remedy for n in _PAIR}
        if self.labels is not None:
            needed[self.labels / scene.file_name()] = "--labels takes a folder of Cityscapes label ids"
        for file, remedy in needed.items():
            if not file.is_file():
                raise SceneFlowError(f"{file} is missing; {remedy}")

    def predict(self, scene: KittiScene) -> tuple[Maps, SceneFlow]:
        camera = scene.camera
        if self.disparity is None:
            flow = self._estimate(scene, [None] * len(self._frames))
            assert flow.depth is not None
            disparity = depth_to_disparity(camera, BASELINE, flow.depth)
            next_depth = (flow.points + flow.displacement)[:, 2].reshape(disparity.shape)
        else:
            disparity, clouds = self._depth(scene)
            random = np.random.RandomState(CLOUD_SEED)
            flow = self._estimate(scene, [cloud[draw_indices(random, len(cloud), self._points)] for cloud in clouds])
            points = lift_disparity(camera, BASELINE, disparity)
            next_depth = (points + interpolate(flow.points, _dense_displacement(flow), points))[..., 2]
        assert flow.optical_flow is not None
        optical_flow = flow.optical_flow[: camera.height, : camera.width]
        maps = Maps(disparity, depth_to_disparity(camera, BASELINE, next_depth), optical_flow)
        if self.labels is not None:
            labels = scene.read(self.labels / scene.file_name(), partial(decode_file, flags=cv2.IMREAD_GRAYSCALE))
            maps = refine_background(camera, maps, labels)
        assert maps.flow is not None
        return maps._replace(flow=maps.flow.clip(-MAX_FLOW, MAX_FLOW)), flow

    def _depth(self, scene: KittiScene) -> tuple[np.ndarray, list[np.ndarray]]:
        """The reference frame's disparity, and both frames' clouds."""
        if self.disparity == TRUTH:
            truth = scene.truth()
            points, _, next_points = true_clouds(scene.camera, truth)
            assert truth.disparity is not None
            return truth.disparity, [points, next_points]
        if self.disparity == STEREO:
            maps = [stereo_disparity(scene.image(n), scene.image(n, right=True)) for n in _PAIR]
        else:
            maps = [scene.read(Path(str(self.disparity), scene.file_name(n)), read_kitti_disparity) for n in _PAIR]
        return maps[0], [stereo_cloud(scene.camera, disparity) for disparity in maps]

    def _estimate(self, scene: KittiScene, clouds: list[np.ndarray] | list[None]) -> SceneFlow:
        camera = padded_camera(scene.camera) if self.choice.spec.trained_on_kitti else scene.camera
        if self._estimator.camera != camera:
            self._estimator.set_camera(camera)
        inputs = zip(self._frames, clouds, strict=True)
        return self._estimator.estimate([Frame(n * INTERVAL_NS, pad(scene.image(n), camera), c) for n, c in inputs])


def input_frames(spec: EstimatorSpec) -> range:
    return range(_PAIR[1] + 1 - spec.window_size, _PAIR[1] + 1)


def _dense_displacement(flow: SceneFlow) -> np.ndarray:
    """The benchmark wants an answer everywhere, and most of what is unknown stands still."""
    return np.where(
        np.isnan(flow.displacement), rigid.apply(flow.ego_motion, flow.points) - flow.points, flow.displacement
    )


def stereo_disparity(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """H×W pixels by semi-global matching of two RGB images; NaN where it finds no match."""
    block = 5
    matcher = cv2.StereoSGBM.create(
        numDisparities=_MAX_DISPARITY,
        blockSize=block,
        P1=8 * block**2,
        P2=64 * block**2,
        disp12MaxDiff=1,
        preFilterCap=31,
        uniquenessRatio=10,
        speckleWindowSize=100,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # The matcher skips as many columns as it has disparities, so give it columns to skip.
    padded = [np.pad(grey(image), ((0, 0), (_MAX_DISPARITY, 0)), "edge") for image in (left, right)]
    disparity = matcher.compute(padded[0], padded[1])[:, _MAX_DISPARITY:] / np.float32(16)
    return np.where((disparity > 0) & (disparity <= np.arange(left.shape[1])), disparity, np.nan).astype(np.float32)

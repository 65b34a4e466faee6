"""Pairs from a user's own recording, labelled by the refined estimate where the sensors bear it out."""

import logging
from contextlib import closing
from dataclasses import astuple, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.consistency import photometric_residual
from sceneflow_perception.evaluation.metrics import nearest
from sceneflow_perception.flow.camliflow import network_camera
from sceneflow_perception.flow.network_cloud import network_cloud
from sceneflow_perception.geometry.visibility import points_in_view
from sceneflow_perception.imaging import at_pixels, resize_flow
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.late_flow import ImageResult, LateFlows
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.networks.camliflow import CamLiFlowConfig
from sceneflow_perception.settings.specs import SPECS
from sceneflow_perception.stream.result import Result
from sceneflow_training.camliflow.pair import Pair
from sceneflow_training.camliflow.samples import pair_data
from sceneflow_training.camliflow.settings import Adaptation, CamLiFlowSettings
from sceneflow_training.preparation import Sources, open_arrays, stored_camera, write_arrays
from sceneflow_training.task import Data

log = logging.getLogger(__name__)

_ARRAYS = ("image", "next_image", "points", "next_points", "flow", "displacement", "ego_motion")
_PATCH = 7  # pixels over which the photometric residual is averaged
_MIN_PAIRS = 3  # to train on, between, and held out
_MAX_VALIDATION_PAIRS = 100


def recorded_pairs(settings: CamLiFlowSettings, sources: Sources) -> Data:
    assert settings.adapt is not None
    files = _labelled_files(settings, settings.adapt, sources)
    if len(files) < _MIN_PAIRS:
        raise SceneFlowError(
            f"{sources.root} gives {len(files)} pairs of frames with confident labels, and adapting needs "
            f"{_MIN_PAIRS}; use a longer recording, and check it with `sceneflow doctor`"
        )
    # The end is held out, as neighbouring frames are nearly alike. The pair between shares a frame with each part.
    held = min(max(1, round(settings.adapt.held_out * len(files))), len(files) - 2)
    parts = files[: -held - 1], files[-held :: -(-held // _MAX_VALIDATION_PAIRS)]
    training, validation = ({str(file): partial(_read, file) for file in part} for part in parts)
    return pair_data(training, validation, settings)


def confident_pair(whole: Result, adapt: Adaptation) -> Pair | None:
    """A result's frames, with its estimate as labels where the next image and the next sweep agree with it."""
    if (result := ImageResult.of(whole)) is None:
        return None
    camera, flow = result.camera, result.flow
    if result.next_image is None or result.next_points is None or not np.isfinite(flow.ego_motion).all():
        return None
    next_points = points_in_view(camera, result.next_points)
    in_view = camera.sees(flow.points)
    points, displacement = flow.points[in_view], flow.displacement[in_view]
    ends = points + displacement
    if not (len(next_points) and len(ends)):
        return None
    residual = np.nan_to_num(photometric_residual(result, result.optical_flow), nan=255)
    matches = cv2.blur(residual, (_PATCH, _PATCH)) < adapt.max_photometric_error
    lands = nearest(next_points, np.nan_to_num(ends))[0][:, 0] < adapt.max_cloud_distance
    confident = lands & (at_pixels(matches.astype(np.float32), camera.project(points)) > 0.5)
    if not confident.any():
        return None
    unknown = np.float32("nan")
    in_image = np.where(matches[..., None], result.optical_flow, unknown)
    on_points = np.where(confident[:, None], displacement, unknown)
    frames = result.image, result.next_image, points, next_points
    return Pair(camera, *frames, in_image, on_points, scanned=True, ego_motion=flow.ego_motion)


def _labelled_files(settings: CamLiFlowSettings, adapt: Adaptation, sources: Sources) -> list[Path]:
    replay = replace(sources.replay, weights="", device="auto")
    if replay.estimator == "auto" or SPECS[replay.estimator].network:
        replay = replace(replay, estimator="camliflow", weights=str(sources.weights), device=sources.device)
    inputs = [_fingerprint(Path(path)) for path in (sources.root, replay.weights, replay.calibration) if path]
    limits = adapt.max_pairs, adapt.max_photometric_error, adapt.max_cloud_distance
    origin: dict[str, object] = {
        "inputs": inputs,
        "replay": replace(replay, device="", weights=""),
        "topics": sources.topics,
    }
    if settings.network.rigid_prior or settings.network.max_pixels != CamLiFlowConfig.max_pixels:
        origin["pixels"] = settings.network.max_pixels
    folder = sources.folder("recording", limits=limits, **origin)
    with FileLock(folder / "lock"):
        if not (folder / "complete").exists():
            with open_recording(sources.root) as recording:
                teacher = Replay(recording, replay, sources.topics)
                log.info("labelling %s with %s, into %s", sources.root, teacher.pipeline.choice.name, folder)
                _label(teacher, adapt, settings.network, folder)
            (folder / "complete").touch()
    return sorted(folder.glob("*.npz"))


def _label(replay: Replay, adapt: Adaptation, network: CamLiFlowConfig, folder: Path) -> None:
    first_camera = None
    with closing(replay.results(progress=True)) as results:
        joined = chain.from_iterable(map(LateFlows().add, results))
        pairs = (_as_seen_by(network, pair) for result in joined if (pair := confident_pair(result, adapt)))
        usable = (pair for pair in pairs if _has_clouds(pair, network.points[0]))
        for number, pair in enumerate(islice(usable, adapt.max_pairs)):
            first_camera = first_camera or pair.camera
            if (pair.camera.width, pair.camera.height) != (first_camera.width, first_camera.height):
                log.warning("the image size changes after %d pairs; the rest of the recording is not used", number)
                return
            arrays = {name: getattr(pair, name) for name in _ARRAYS}
            write_arrays(folder / f"{number:07d}.npz", camera=astuple(pair.camera), **arrays)


def _has_clouds(pair: Pair, count: int) -> bool:
    return all(network_cloud(pair.camera, cloud, count) is not None for cloud in (pair.points, pair.next_points))


def _as_seen_by(network: CamLiFlowConfig, pair: Pair) -> Pair:
    """A node scales large images down."""
    if (camera := network_camera(pair.camera, network, network.max_pixels)) == pair.camera:
        return pair
    size = camera.width, camera.height
    image, next_image = (cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in (pair.image, pair.next_image))
    return replace(pair, camera=camera, image=image, next_image=next_image, flow=resize_flow(pair.flow, camera))


def _fingerprint(path: Path) -> object:
    """Enough to notice that a file, or a bag's folder, was replaced."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return path.resolve(), [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]


def _read(file: Path) -> Pair:
    with open_arrays(file) as arrays:
        return Pair(stored_camera(arrays), **{name: arrays[name] for name in _ARRAYS if name in arrays}, scanned=True)  # type: ignore[arg-type]

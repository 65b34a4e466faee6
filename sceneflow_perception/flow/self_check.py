"""Taking the fast GPU path only once it has agreed with the plain one, as GPUs and drivers vary."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.flow.warm_up import warm_up_frames
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.networks.device import GpuPath
from sceneflow_perception.networks.runners import FastRunner, Network, Runner

log = logging.getLogger(__name__)

LIMITS = {"fast": (0.05, 0.01), "fast-float32": (0.005, 0.001)}  # of the median difference, in pixels and metres
_HALF_SHARE = 0.003  # of the median vector, if that is more: the error of rounded weights grows with the motion
_TAIL, _TAIL_FACTOR = 0.95, 10  # this quantile may be so much larger; beyond it, rounding tips ambiguous matches


class Probed(NamedTuple):
    """A bare network's answer. Vectors run along the last axis, and may be NaN."""

    optical_flow: np.ndarray
    displacement: np.ndarray


def checked_runner(
    plain: Runner[Network],
    path: GpuPath,
    probe: Callable[[Runner[Network], Sequence[Frame]], Probed],
    camera: Camera,
    window_size: int,
) -> Runner[Network]:
    """The runner for `path`, warmed up; or `plain`, with a warning, if that fails or gives other results."""
    if path == "plain":
        return plain
    if plain.device == "cpu":
        log.warning("gpu_path %s is ignored, as the network runs on the CPU", path)
        return plain
    frames = warm_up_frames(window_size, camera)
    expected = probe(plain, frames)
    try:
        fast = FastRunner(plain, path)
        probe(fast, frames[::-1])  # captures the graphs; other input, so that one which ignores its input fails
        compare(probe(fast, frames), expected, path)
    except Exception as error:  # Triton, its C compiler and the driver raise all kinds
        cause = " ".join(f"{type(error).__name__}: {error}".removeprefix("SceneFlowError: ").split())
        remedy = "To skip this check, set gpu_path to plain"
        log.warning("gpu_path %s failed its check (%s), so the plain path runs. %s", path, cause, remedy)
        return plain
    log.info("gpu_path %s agrees with the plain path", path)
    return fast


def compare(actual: Probed, expected: Probed, path: GpuPath) -> None:
    """Raise unless the two agree within the path's limits."""
    for name, unit, limit, *pair in zip(Probed._fields, ("px", "m"), LIMITS[path], actual, expected, strict=True):
        median, tail = np.quantile(differences(*pair), [0.5, _TAIL], method="higher")
        if path == "fast":
            lengths = np.nan_to_num(np.linalg.norm(pair[1], axis=-1), posinf=0)
            limit = max(limit, _HALF_SHARE * float(np.median(lengths)))
        if median > limit or tail > _TAIL_FACTOR * limit:
            raise SceneFlowError(
                f"its {name} differs from the plain path's by {median:.2g} {unit} in the median"
                f" and {tail:.2g} {unit} at the {100 * _TAIL:.0f}th percentile"
            )


def differences(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Distances between the vectors where either is finite: infinite where only one is, or if none is."""
    known = np.isfinite(actual).all(-1) | np.isfinite(expected).all(-1)
    distances = np.linalg.norm(actual[known] - expected[known], axis=-1)
    return np.where(np.isnan(distances), np.inf, distances) if known.any() else np.array([np.inf])

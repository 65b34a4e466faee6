"""Simulated pairs, with the sweeps of a LiDAR."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.flow.network_cloud import MIN_POINTS
from sceneflow_training.camliflow.pair import Pair
from sceneflow_training.camliflow.samples import Reader, pair_data
from sceneflow_training.camliflow.settings import CamLiFlowSettings
from sceneflow_training.preparation import Sources, open_arrays, stored_camera
from sceneflow_training.simulated import render
from sceneflow_training.task import Data


def simulated_pairs(settings: CamLiFlowSettings, sources: Sources) -> Data:
    assert settings.simulation is not None
    drives, held_out = render(settings.simulation, sources, stereo=False)
    training = _readers(pair for frames in drives for pair in pairwise(frames))
    if not training:
        raise SceneFlowError("the simulated sweeps have too few points in view; raise simulation.size or .drives")
    validation = _readers(frames[:2] for frames in held_out)
    return pair_data(training, validation, settings)


def _readers(pairs: Iterable[Sequence[Path]]) -> dict[str, Reader]:
    """A random rig's LiDAR may see next to nothing of what its camera does."""
    return {str(pair[0]): partial(read_pair, *pair) for pair in pairs if all(map(_has_points, pair))}


def _has_points(file: Path) -> bool:
    with open_arrays(file) as frame:
        return len(frame["points"]) >= 4 * MIN_POINTS  # a crop and the range limits take their share


def read_pair(file: Path, next_file: Path) -> Pair:
    with open_arrays(next_file) as following:
        next_image, next_points = following["image"], following["points"]
    with open_arrays(file) as frame:
        frames = frame["image"], next_image, frame["points"], next_points
        movers = np.argwhere(frame["moving"])[:, ::-1]
        labels = frame["flow"], frame["displacement"]
        return Pair(stored_camera(frame), *frames, *labels, scanned=True, movers=movers, ego_motion=frame["ego_motion"])

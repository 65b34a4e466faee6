"""Simulated pairs, with the sweeps of a LiDAR."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from sceneflow_training.camliflow.pair import Pair
from sceneflow_training.camliflow.samples import training_samples, validation_examples
from sceneflow_training.camliflow.settings import CamLiFlowSettings
from sceneflow_training.preparation import Sources, open_arrays, stored_camera
from sceneflow_training.simulated import render
from sceneflow_training.task import Data


def simulated_pairs(settings: CamLiFlowSettings, sources: Sources) -> Data:
    assert settings.simulation is not None
    drives, held_out = render(settings.simulation, sources)
    training = {str(pair[0]): partial(read_pair, *pair) for frames in drives for pair in pairwise(frames)}
    validation = {str(frames[0]): partial(read_pair, *frames[:2]) for frames in held_out}
    return Data(training_samples(training, settings), validation_examples(validation, settings))


def read_pair(file: Path, next_file: Path) -> Pair:
    with open_arrays(next_file) as following:
        next_image, next_points = following["image"], following["points"]
    with open_arrays(file) as frame:
        frames = frame["image"], next_image, frame["points"], next_points
        movers = np.argwhere(frame["moving"])[:, ::-1]
        return Pair(stored_camera(frame), *frames, frame["flow"], frame["displacement"], scanned=True, movers=movers)

"""From functions that read pairs to the samples of a run."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.kitti_protocol import CLOUD_SEED
from sceneflow_perception.networks.camliflow import CamLiFlowConfig
from sceneflow_training.camliflow.pair import Pair, PairBatch
from sceneflow_training.camliflow.prior import with_ego_motion, with_prior_flow
from sceneflow_training.camliflow.settings import CamLiFlowSettings
from sceneflow_training.task import Data, Randomness

Reader = Callable[[], Pair]

_ATTEMPTS = 100  # a crop may show nothing but sky


def pair_data(
    training: Mapping[str, Reader | Sequence[Reader]], validation: Mapping[str, Reader], settings: CamLiFlowSettings
) -> Data:
    """A sample or an example for each name. Of several readers, each visit picks one."""
    samples = [partial(_draw, name, [each] if callable(each) else each, settings) for name, each in training.items()]
    return Data(samples, [partial(_fixed, name, read, settings.network) for name, read in validation.items()])


def _draw(name: str, readers: Sequence[Reader], settings: CamLiFlowSettings, random: Randomness) -> list[PairBatch]:
    pair = readers[int(random.own.integers(len(readers)))]()
    random_state, network = np.random.RandomState(random.own.bit_generator), settings.network
    count = network.point_counts(settings.augment.point_share)[0]
    pair = with_ego_motion(pair) if network.rigid_prior else pair
    for _ in range(_ATTEMPTS):
        varied = settings.augment(pair, random.own)
        if drawn := (with_prior_flow(varied) if network.rigid_prior else varied).with_points(count, random_state):
            return [drawn.arrays()]
    raise SceneFlowError(f"{name} has too few points in {_ATTEMPTS} crops; check its depth, or enlarge augment.crop")


def _fixed(name: str, read: Reader, network: CamLiFlowConfig) -> Pair:
    """With the points that `sceneflow eval` takes."""
    pair, count = with_prior_flow(with_ego_motion(read())) if network.rigid_prior else read(), network.points[0]
    if len(pair.points) == len(pair.next_points) == count and not pair.scanned:
        return pair
    if drawn := pair.with_points(count, np.random.RandomState(CLOUD_SEED)):
        return drawn
    raise SceneFlowError(f"{name} has too few points to validate on; check its depth")

"""The recipes: each one's data, task and settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sceneflow_perception.flow.camliflow_crops import POINT_SHARE
from sceneflow_perception.networks.camliflow import CamLiFlowConfig
from sceneflow_training.camliflow.adaptation import AdaptationTask
from sceneflow_training.camliflow.augmentation import PairAugmentation
from sceneflow_training.camliflow.driving import driving_pairs
from sceneflow_training.camliflow.kitti import kitti_pairs
from sceneflow_training.camliflow.recording import recorded_pairs
from sceneflow_training.camliflow.settings import Adaptation, CamLiFlowLoss, CamLiFlowSettings
from sceneflow_training.camliflow.simulated import simulated_pairs
from sceneflow_training.camliflow.task import CamLiFlowTask
from sceneflow_training.camliflow.things import things_pairs
from sceneflow_training.preparation import Sources
from sceneflow_training.raft_msf.augmentation import ClipAugmentation
from sceneflow_training.raft_msf.kitti import labelled_and_raw_clips, raw_clips
from sceneflow_training.raft_msf.settings import Kitti, RaftMsfLoss, RaftMsfSettings
from sceneflow_training.raft_msf.simulated import simulated_clips
from sceneflow_training.raft_msf.task import RaftMsfTask
from sceneflow_training.settings import TrainingSettings, assignments, override
from sceneflow_training.simulated import Simulation
from sceneflow_training.task import Data, Task


@dataclass(frozen=True)
class Recipe:
    name: str
    summary: str
    task: type[Task]
    data: Callable[[Any, Sources], Data]
    stages: Mapping[str, TrainingSettings]
    """Each starts from the weights that the one before it kept."""
    inputs: tuple[str, ...] = ()
    """The flags that name its data."""
    starts_from: str = ""
    """The weights that it needs, if it does not train from scratch."""

    @property
    def network(self) -> str:
        return self.task.network_name

    @property
    def replays(self) -> bool:
        """Whether its data is a recording, which the starting weights label."""
        return self.data is recorded_pairs

    def configure(self, words: Sequence[str] = (), network: object = None) -> dict[str, TrainingSettings]:
        """The stages after each NAME=VALUE, or STAGE.NAME=VALUE for one of them. `network` is a config."""
        common: dict[str, str] = {}
        own: dict[str, dict[str, str]] = {stage: {} for stage in self.stages}
        for name, value in assignments(words).items():
            stage, _, rest = name.partition(".")
            if stage in own:
                own[stage][rest] = value
            else:
                common[name] = value
        return {
            stage: override(replace(settings, network=network or settings.network), common | own[stage])
            for stage, settings in self.stages.items()
        }


_ROBUST = CamLiFlowLoss("robust")
_KITTI_JITTER = (0.4, 0.4, 0.2, 0.127)
_THINGS = CamLiFlowSettings(
    epochs=600,
    batch_size=32,
    learning_rate=4e-4,
    halve_after=(400, 500),
    augment=PairAugmentation(flip_vertical=0.5),
)
_DRIVING = CamLiFlowSettings(
    epochs=800,
    batch_size=8,
    learning_rate=1e-4,
    freeze_norm=True,
    loss=_ROBUST,
    augment=PairAugmentation(jitter=(0.3, 0.3, 0.3, 0.159), crop=(384, 768)),
)
_KITTI = replace(
    _DRIVING,
    epochs=300,
    learning_rate=5e-5,
    augment=PairAugmentation(jitter=_KITTI_JITTER, zoom=0.5),
)
_CAMLIFLOW_SIM = CamLiFlowSettings(
    epochs=200,
    batch_size=8,
    learning_rate=4e-4,
    cosine=True,
    warmup_steps=100,
    clip_norm=100.0,
    validate_every=5,
    augment=PairAugmentation(jitter=_KITTI_JITTER, crop=(320, 768), on_movers=0.5),
    simulation=Simulation(tumbling=0.25),
)
_SMALL = CamLiFlowSettings(
    network=CamLiFlowConfig(
        channels=(16, 32, 48, 48, 64),
        points=(2048, 1024, 512, 256, 128),
        neighbours=12,
        search_radius=3,
        aligned_channels=24,
        image_decoder_channels=(64, 48, 32),
        point_decoder_channels=(32, 32, 32),
        context_channels=(48, 48, 32, 32),
        context_dilations=(1, 2, 4, 1),
        upsampler_channels=32,
        rigid_prior=True,
        normalised_costs=True,
        absolute_positions=False,
        max_pixels=256 * 832,  # more than it trains on: finer cells place the edges of movers better
    ),
    epochs=40,
    epoch_steps=100,
    batch_size=4,
    optimiser="muon",
    learning_rate=3e-4,
    weight_decay=0.1,
    cosine=True,
    warmup_steps=30,
    clip_norm=100.0,
    validate_every=4,
    keep="last",
    augment=PairAugmentation(
        jitter=_KITTI_JITTER,
        crop=(192, 320),
        point_share=0.5,
        on_movers=0.75,
        flicker=0.15,
        holes=0.5,
        prior_error=0.5,
    ),
    simulation=Simulation((192, 640), drives=600, validation_drives=24, frames=3, tumbling=0.25, rates=(5.0, 12.0)),
)
# Large errors of the prior teach matching, but also a distrust that a real prior does not deserve.
_SMALL_SETTLING = replace(
    _SMALL,
    epochs=6,
    learning_rate=1e-4,
    warmup_steps=10,
    validate_every=2,
    loss=_ROBUST,
    augment=replace(_SMALL.augment, prior_error=0.04),
)
# Crops of the size that a CPU gives the network at run time.
_SMALL_MOVERS = replace(
    _SMALL,
    epochs=20,
    loss=CamLiFlowLoss(points_weight=10.0, balance=0.6),
    augment=replace(
        _SMALL.augment, crop=(128, 256), point_share=POINT_SHARE, on_movers=0.85, prior_error=0.1, misalignment=0.15
    ),
    simulation=Simulation(
        (160, 512), drives=360, validation_drives=32, frames=4, tumbling=0.08, crowds=0.9, timed=True, rates=(5.0, 12.0)
    ),
)
_SMALL_SHARPENING = replace(
    _SMALL_MOVERS,
    epochs=5,
    learning_rate=1.5e-4,
    validate_every=5,
    loss=CamLiFlowLoss("robust", points_weight=3.0, balance=0.6),
    augment=replace(_SMALL_MOVERS.augment, prior_error=0.04),
)
_ADAPT = replace(
    _KITTI,
    epochs=10,
    epoch_steps=200,
    batch_size=2,
    cosine=True,
    warmup_steps=20,
    clip_norm=100.0,
    keep="last",  # to choose on the held-out frames would bias the comparison on them
    augment=PairAugmentation(jitter=_KITTI_JITTER),
    adapt=Adaptation(),
)
_SELF_SUPERVISED = RaftMsfSettings(epochs=36, epoch_steps=5510, batch_size=4, kitti=Kitti())
_FINETUNE = RaftMsfSettings(
    epochs=220,
    batch_size=2,  # labelled scenes, each with a raw clip
    validate_every=10,
    keep="last",
    loss=RaftMsfLoss(regularise_after=0),
    augment=ClipAugmentation(min_window=0.94),
    kitti=Kitti(hold_out=False),
)
_RAFT_MSF_SIM = RaftMsfSettings(
    epochs=36,
    epoch_steps=1000,
    batch_size=4,
    augment=ClipAugmentation(crop=(0, 0)),
    simulation=Simulation(rigs="kitti"),  # a node shows the network every camera as KITTI's
)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "camliflow-things",
            "from scratch on the FlyingThings3D subset (--data): the L2 loss, then the robust one",
            CamLiFlowTask,
            things_pairs,
            {"l2": _THINGS, "robust": replace(_THINGS, epochs=800, learning_rate=1e-4, halve_after=(), loss=_ROBUST)},
            inputs=("data",),
        ),
        Recipe(
            "camliflow-driving",
            "on Driving (--data), validated on --kitti2015",
            CamLiFlowTask,
            driving_pairs,
            {"main": _DRIVING},
            inputs=("data", "kitti2015"),
            starts_from="the result of camliflow-things",
        ),
        Recipe(
            "camliflow-kitti",
            "on 160 scenes of KITTI 2015 (--data), validated on the other 40",
            CamLiFlowTask,
            kitti_pairs,
            {"main": _KITTI},
            inputs=("data",),
            starts_from="the result of camliflow-driving",
        ),
        Recipe(
            "camliflow-sim",
            "from scratch on the simulator, with no download",
            CamLiFlowTask,
            simulated_pairs,
            {"main": _CAMLIFLOW_SIM},
        ),
        Recipe(
            "camliflow-s",
            "the small network that starts from the rigid prior, from scratch on the simulator",
            CamLiFlowTask,
            simulated_pairs,
            {"match": _SMALL, "settle": _SMALL_SETTLING},
        ),
        Recipe(
            "camliflow-s-movers",
            "on crops around walkers, cyclists and cars in the simulator, with real sensors' timing",
            CamLiFlowTask,
            simulated_pairs,
            {"find": _SMALL_MOVERS, "sharpen": _SMALL_SHARPENING},
            starts_from="camliflow-s",
        ),
        Recipe(
            "camliflow-adapt",
            "on your own unlabelled bag or KITTI drive (--data), comparing before and after",
            AdaptationTask,
            recorded_pairs,
            {"main": _ADAPT},
            inputs=("data",),
            starts_from="the weights to adapt",
        ),
        Recipe(
            "raft-msf-kitti",
            "from scratch and without labels on KITTI raw (--data), validated on --kitti2015",
            RaftMsfTask,
            raw_clips,
            {"main": _SELF_SUPERVISED},
            inputs=("data", "kitti2015", "segments"),
        ),
        Recipe(
            "raft-msf-finetune",
            "on the labels of --kitti2015 together with KITTI raw (--data)",
            RaftMsfTask,
            labelled_and_raw_clips,
            {"main": _FINETUNE},
            inputs=("data", "kitti2015", "segments"),
            starts_from="the result of raft-msf-kitti",
        ),
        Recipe(
            "raft-msf-sim",
            "from scratch and without labels on the simulator, with no download",
            RaftMsfTask,
            simulated_clips,
            {"main": _RAFT_MSF_SIM},
        ),
    )
}

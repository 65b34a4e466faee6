"""Training CamLiFlow on labels."""

from collections.abc import Callable

import numpy as np
from accelerate.utils import send_to_device
from torch import Tensor
from torch.utils.data import default_collate

from sceneflow_perception.evaluation.metrics import Tally, displacement_metrics, flow_metrics
from sceneflow_perception.geometry import rigid
from sceneflow_perception.networks.camliflow import CamLiFlow, CamLiFlowPrediction, RigidPrior
from sceneflow_training.camliflow.loss import SLOW_STEPS, supervised_losses
from sceneflow_training.camliflow.pair import Pair, PairBatch
from sceneflow_training.camliflow.settings import CamLiFlowSettings
from sceneflow_training.pictures import flow_panels
from sceneflow_training.task import OVERFLOWED, Task


class CamLiFlowTask(Task):
    network_name = "camliflow"
    ranking = "fl"
    headline: tuple[str, ...] = ("epe2d", "fl", "epe3d", "acc05", "epe2d_no_motion", "epe3d_no_motion")
    network: CamLiFlow
    settings: CamLiFlowSettings

    def predict(self, batch: PairBatch) -> CamLiFlowPrediction:
        images, clouds = (batch.image, batch.next_image), (batch.points, batch.next_points)
        prior = RigidPrior(batch.prior_flow, batch.prior_ends) if self.settings.network.rigid_prior else None
        self.network.thin_points(self.settings.augment.point_share if self.training else 1)
        return self.network(images, clouds, batch.intrinsics, prior, side_outputs=self.training)

    def losses(self, batch: PairBatch, outputs: CamLiFlowPrediction, epoch: int) -> dict[str, Tensor]:
        static = (batch.prior_flow, batch.prior_ends - batch.points) if self.settings.network.rigid_prior else None
        in_image, on_points = supervised_losses(outputs, batch.flow, batch.displacement, self.settings.loss, static)
        return {"total": in_image + on_points, "2d": in_image, "3d": on_points}

    def validate(self, example: Pair) -> tuple[Tally, Callable[[], np.ndarray]]:
        prediction = self.predict(send_to_device(default_collate([example.arrays()]), self.device))
        # The metrics skip NaN, which would flatter a network that has overflowed.
        flow, displacement = (
            each[0].nan_to_num(np.inf, np.inf, -np.inf).cpu().numpy()
            for each in (prediction.optical_flow, prediction.scene_flow)
        )
        tally = self.score(example, flow, displacement)
        tally.add(OVERFLOWED, np.isinf(flow).any() | np.isinf(displacement).any())
        return tally, lambda: np.concatenate([example.image, *flow_panels(flow, example.flow)])

    def score(self, pair: Pair, flow: np.ndarray, displacement: np.ndarray) -> Tally:
        tally, visible = flow_metrics(flow, pair.flow), slice(None) if pair.occluded is None else ~pair.occluded
        tally.merge(displacement_metrics(displacement[visible], pair.displacement[visible]))
        if pair.occluded is not None:
            tally.merge(displacement_metrics(displacement, pair.displacement, "_all"))
        if pair.movers is not None and pair.ego_motion is not None:
            own = np.linalg.norm(pair.points + pair.displacement - rigid.apply(pair.ego_motion, pair.points), axis=1)
            tally.add("epe2d_movers", np.linalg.norm(flow - pair.flow, axis=-1)[pair.movers[:, 1], pair.movers[:, 0]])
            errors = np.linalg.norm(displacement - pair.displacement, axis=1)
            for name, among in (
                ("slow", (own > SLOW_STEPS[0]) & (own <= SLOW_STEPS[1])),
                ("fast", own > SLOW_STEPS[1]),
            ):
                tally.add(f"error3d_{name}", errors[among] / own[among])  # as a share of the step
        tally.add("epe2d_no_motion", np.linalg.norm(pair.flow, axis=-1))
        tally.add("epe3d_no_motion", np.linalg.norm(pair.displacement[visible], axis=-1))
        return tally

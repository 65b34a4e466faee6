"""The motion of a static world, from which a network with `rigid_prior` starts. It then estimates only the rest."""

from typing import NamedTuple

import torch
from torch import Tensor

from sceneflow_perception import ops
from sceneflow_perception.networks.camliflow.encoder import Level
from sceneflow_perception.networks.camliflow.space import MetricSpace
from sceneflow_perception.networks.layers import resize_flow

_LEAST_DEPTH = 0.1  # metres; a point that the camera passes would have no logarithm


class Flows(NamedTuple):
    """Both flows, in a level's own units."""

    image: Tensor
    points: Tensor


class RigidPrior(NamedTuple):
    optical_flow: Tensor
    """B×H×W×2 pixels, finite throughout."""
    ends: Tensor
    """B×N×3 metres: where the ego-motion takes each point of the first cloud."""

    def ends_in(self, space: MetricSpace) -> Tensor:
        return space.from_metres(torch.cat([self.ends[..., :2], self.ends[..., 2:].clamp(min=_LEAST_DEPTH)], -1))

    def scene_flow(self, cloud: Tensor, own_flow: Tensor, space: MetricSpace) -> Tensor:
        """B×N×3 metres, from the first cloud and what its points add to the prior in `space`."""
        return self.ends - cloud + space.flow_in_metres(self.ends_in(space), own_flow)

    def at(self, level: Level, space: MetricSpace) -> Flows:
        on_points = ops.gather(self.ends_in(space), level.indices) - level.points
        return Flows(resize_flow(self.optical_flow, level.image_features.shape[1:3]), on_points)

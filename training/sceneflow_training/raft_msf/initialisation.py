"""Initial weights from which RAFT-MSF++ learns motion in hundreds of steps.

Its two directions share their weights and differ only in their correlation scores, so it learns no motion until those
reach its heads. Default weights lose most of that signal in every layer, and learning depth then mutes the rest.
"""

import torch
from torch import nn

from sceneflow_perception.networks.raft_msf import correlation
from sceneflow_perception.networks.raft_msf.network import RaftMsf

_KEEP_VARIANCE = 6**0.5  # He's scale over torch's default
_INTO_GRU, _OUT_OF_HEADS = 3.0, 0.05
_FIRST_LOGIT = -2.0  # a disparity of 3.6 % of the width; 0 would put the whole scene a few metres away


@torch.no_grad()
def favour_matching(network: RaftMsf, iterations: int) -> None:
    """Rescale a new network's weights."""
    heads = network.scene_flow_head, network.logit_head
    for layer in (layer for part in (network.motion_encoder, *heads) for layer in part.modules()):
        if isinstance(layer, nn.Conv2d):
            layer.weight.mul_(_KEEP_VARIANCE)
    for gru in (network.row_gru, network.column_gru):
        gru.from_motion.weight.mul_(_INTO_GRU)
    for head, bias in zip(heads, (0, _FIRST_LOGIT / iterations), strict=True):
        head.get_parameter(f"{len(head) - 1}.weight").mul_(_OUT_OF_HEADS)
        head.get_parameter(f"{len(head) - 1}.bias").fill_(bias)

    # What all features, or all scores of a level, have in common is large and says nothing about motion.
    features = network.feature_encoder.output.weight
    features.sub_(features.mean(1, keepdim=True))
    scores = network.motion_encoder.scores.encode.get_parameter("0.weight").unflatten(1, (correlation.LEVELS, -1))
    scores.sub_(scores.mean(2, keepdim=True)).mul_(0.5)

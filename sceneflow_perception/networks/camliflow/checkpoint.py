"""The authors' names for our layers."""

import re

from sceneflow_perception.networks.camliflow.config import CamLiFlowConfig
from sceneflow_perception.networks.camliflow.network import CamLiFlow
from sceneflow_perception.networks.weights.architecture import Architecture

# Our module, then theirs. `#` is an index in one of our lists: {i} repeats it, and {level} counts from one.
_MODULES = {
    "encoder.image_stem": "feature_pyramid_2d.pyramid_convs.0",
    "encoder.image_blocks.#": "feature_pyramid_2d.pyramid_convs.{level}",
    "encoder.point_stem": "feature_pyramid_3d.level0_mlp.convs",
    "encoder.point_blocks.#.widen": "feature_pyramid_3d.pyramid_mlps.{i}.convs",
    "encoder.point_blocks.#.pool": "feature_pyramid_3d.pyramid_convs.{i}",
    "encoder.fusions.#.into_image": "pyramid_feat_fusers_2d.{level}",
    "encoder.fusions.#.into_points": "pyramid_feat_fusers_3d.{level}",
    "decoder.matchers.#.point_cost": "correlations_3d.{level}",
    "decoder.matchers.#.fusion.into_image": "corr_feat_fusers_2d.{level}",
    "decoder.matchers.#.fusion.into_points": "corr_feat_fusers_3d.{level}",
    "decoder.matchers.#.align_image": "feature_aligners_2d.{level}",
    "decoder.matchers.#.align_points": "feature_aligners_3d.{level}",
    "decoder.matchers.#.align_point_cost": "correlation_aligners_3d.{level}",
    "decoder.image_decoder.layers.#": "flow_estimator_2d.conv{level}",
    "decoder.point_decoder.first": "flow_estimator_3d.point_conv1",
    "decoder.point_decoder.second": "flow_estimator_3d.point_conv2",
    "decoder.point_decoder.layers": "flow_estimator_3d.mlp.convs",
    "decoder.fusion.into_image": "estimator_feat_fuser_2d",
    "decoder.fusion.into_points": "estimator_feat_fuser_3d",
    "decoder.image_head.linear": "conv_last_2d",
    "decoder.point_head.linear": "conv_last_3d",
    "decoder.context": "context_network_2d.convs",
    "decoder.context_head.linear": "context_network_2d.conv_last",
    "upsampler.hidden.linear": "up_mask_head_2d.0",
    "upsampler.logits.linear": "up_mask_head_2d.2",
}
# The same for the parts inside those modules.
_PARTS = {
    "reduce": "conv0",
    "refine": "conv1",
    "shortcut": "down0",
    "kernel": "weight_net.convs",
    "mix.linear": "linear",
    "mix.norm": "norm_fn",
    "guest": "mlps",
    "output": "fuse",
    "pair": "cost_mlp.convs.0.conv_fn",
    "cost": "cost_mlp.convs.1",
    "patch_weights": "weight_net1.convs",
    "candidate_weights": "weight_net2.convs",
    "linear": "conv_fn",
    "norm": "norm_fn",
}
_PART = re.compile(rf"\b(?:{'|'.join(map(re.escape, _PARTS))})\b")


def published_key(key: str) -> str:
    for ours, theirs in _MODULES.items():
        if match := re.match(ours.replace("#", r"(\d+)") + r"\b", key):
            index = int(match[1]) if match.groups() else 0
            return theirs.format(i=index, level=index + 1) + _PART.sub(lambda part: _PARTS[part[0]], key[match.end() :])
    raise KeyError(key)


ARCHITECTURE = Architecture(
    config=CamLiFlowConfig,
    build=CamLiFlow,
    published_key=published_key,
    prefix=r"(module\.)?pwc_fusion_core\.",
)

"""How the authors' checkpoint maps onto our modules.

Where one of their convolutions is several of ours, the pieces are named by their key with a remark in brackets.
"""

import math
import re

import torch

from sceneflow_perception.networks.raft_msf.network import RaftMsf, RaftMsfConfig
from sceneflow_perception.networks.weights.architecture import Architecture, State

_MOTION = "update_block.encoder"
_BRANCHES = {"scores": "c", "flow": "f", "logit": "d", "scene_flow": "sf", "fusion": "mhs"}
_BRANCH_WIDTHS = (192, 64, 64, 64, 96)

# Patterns in our keys and their replacements, applied in turn.
_RENAMES = [
    (r"^feature_encoder", "fnet"),
    (r"^context_encoder", "cnet"),
    *((rf"blocks\.{block}", f"layer{block // 2 + 1}.{block % 2}") for block in range(6)),
    (r"(stem|first)\.0", "conv1"),
    (r"(stem|first)\.1", "norm1"),
    (r"second\.0|output", "conv2"),
    (r"second\.1", "norm2"),
    (r"shortcut", "downsample"),
    *((rf"(_head|^initial_logit)\.{2 * layer}\.(?=[wb])", rf"\1:{layer}.0.") for layer in range(3)),
    (r"^initial_logit:", "disp_head."),
    (r"^logit_head:", "update_block.conv_d1."),
    (r"^scene_flow_head:", "update_block.conv_sf."),
    (r"^gmf_head:", "update_block.conv_mhs."),
    (r"^initial_gmf", "init_hidden_state"),
    (r"^upsampler\.logits", "update_block.mask"),
    (r"^attention\.query", "att.to_qk"),
    (r"^attention\.row_offsets", "att.pos_emb.rel_height.weight"),
    (r"^attention\.column_offsets", "att.pos_emb.rel_width.weight"),
    (r"^attention\.value", "update_block.aggregator.to_v"),
    (r"^attention\.gain", "update_block.aggregator.gamma"),
    (r"\.of_sum\.bias", ".bias"),
    (r"\.of_(\w+)\.weight", r".weight[\1]"),
    *((rf"^motion_encoder\.{ours}\.encode\.0", f"{_MOTION}.conv{theirs}1") for ours, theirs in _BRANCHES.items()),
    *((rf"^motion_encoder\.{ours}\.encode\.2", f"{_MOTION}.conv{theirs}2") for ours, theirs in _BRANCHES.items()),
    (r"^motion_encoder\.(\w+)\.mix\.weight", rf"{_MOTION}.conv.weight[\1]"),
    (r"^motion_encoder\.scores\.mix\.bias", f"{_MOTION}.conv.bias"),
    (r"^row_gru\.(\w+)\.(\w+)", r"update_block.gru.conv{z,r,q}1.\2[\1]"),
    (r"^column_gru\.(\w+)\.(\w+)", r"update_block.gru.conv{z,r,q}2.\2[\1]"),
]


def published_key(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def _rearranged(published: State) -> State:
    """Drop what has no effect, and cut what we hold in pieces. Misshapen tensors stay whole, to be reported."""
    state = {key: value for key, value in published.items() if ".norm3." not in key and key != "att.pos_emb.rel_ind"}
    if _has(state, key := "att.to_qk.weight", 256, 128, 1, 1):
        state[key] = state[key][:128]  # the keys' half is never used
    if _has(state, key := f"{_MOTION}.conv.weight", 122, 480, 3, 3):
        shares = state.pop(key).split(list(_BRANCH_WIDTHS), 1)
        state |= {f"{key}[{branch}]": share for branch, share in zip(_BRANCHES, shares, strict=True)}
    if _has(state, key := f"{_MOTION}.convmhs1.weight", 128, 192, 7, 7):
        other, own = (state.pop(key).double() * math.sqrt(0.5)).chunk(2, 1)
        state |= {f"{key}[sum]": own - other, f"{key}[difference]": own + other}
    _split_gru(state, 1, (1, 5))
    _split_gru(state, 2, (5, 1))
    return state


def _split_gru(state: State, stage: int, kernel: tuple[int, int]) -> None:
    gates = [f"update_block.gru.conv{gate}{stage}" for gate in "zrq"]
    if not all(_has(state, f"{gate}.weight", 128, 512, *kernel) and _has(state, f"{gate}.bias", 128) for gate in gates):
        return
    weight, bias = (torch.cat([state.pop(f"{gate}.{kind}") for gate in gates]) for kind in ("weight", "bias"))
    name = f"update_block.gru.conv{{z,r,q}}{stage}"
    state[f"{name}.weight[gates_from_hidden]"] = weight[:256, :128]
    state[f"{name}.weight[candidate_from_hidden]"] = weight[256:, :128]
    state[f"{name}.weight[from_context]"] = weight[:, 128:256]
    state[f"{name}.weight[from_motion]"] = weight[:, 256:]
    state[f"{name}.bias[from_context]"] = bias


def _has(state: State, key: str, *shape: int) -> bool:
    return key in state and state[key].shape == shape


ARCHITECTURE = Architecture(
    config=RaftMsfConfig,
    build=RaftMsf,
    published_key=published_key,
    prefix=r"_model\.(module\.)?",
    trim=_rearranged,
)

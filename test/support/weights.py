"""Weight files as the networks' authors publish them, filled from the recipe of the parity vectors.

These are seeded random numbers, not trained weights: they exercise loading and arithmetic, not accuracy.
"""

import json
import zlib
from collections import OrderedDict
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from sceneflow_perception.networks.camliflow import CamLiFlow, CamLiFlowConfig
from sceneflow_perception.networks.weights.files import Weights

ANY_SIZE = 0.7  # the recipe is tuned to the parity input; this gain keeps other inputs finite


@cache
def _draw(layout, gain):
    state = OrderedDict()
    for entry in json.loads(layout.read_text()):
        if entry["dtype"] == "int64":
            state[entry["name"]] = torch.zeros(entry["shape"], dtype=torch.int64)
            continue
        draw = np.random.RandomState(zlib.crc32(entry["name"].encode())).standard_normal(entry["shape"])
        std = entry["std"] * (gain if len(entry["shape"]) > 1 else 1)
        state[entry["name"]] = torch.from_numpy((entry["mean"] + std * draw).astype(np.float32))
    return state


def recipe_state(specs, network="camliflow", gain=1.0):
    """The state under the authors' keys. Its tensors are shared between calls: replace them, do not change them."""
    return _draw(specs / network.replace("-", "_") / "checkpoint_layout.json", gain).copy()


def write_recipe_checkpoint(path, specs, network="camliflow", gain=ANY_SIZE):
    """Write the recipe's weights for `camliflow` or `raft-msf` in the authors' container, and return `path`."""
    torch.save({"last_epoch": 1, "best_metrics": None, "state_dict": recipe_state(specs, network, gain)}, path)
    return path


def small_camliflow(**changes):
    """CamLiFlow at a size that runs in milliseconds, with seeded initial weights. It needs no parity vectors."""
    config = CamLiFlowConfig(
        channels=(4, 8, 8, 12),
        points=(512, 256, 128, 64),
        neighbours=8,
        search_radius=2,
        aligned_channels=8,
        image_decoder_channels=(32, 8),
        point_decoder_channels=(8, 8, 8),
        context_channels=(32, 8),
        context_dilations=(2, 1),
        upsampler_channels=8,
    )
    torch.manual_seed(0)
    return CamLiFlow(replace(config, **changes)).eval()


def write_small_camliflow(path, network=None):
    """Write `small_camliflow` as one of our own weight files, and return `path`."""
    Weights.of("camliflow", network or small_camliflow(), source="a test", licence="Apache-2.0").save(path)
    return path

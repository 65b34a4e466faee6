"""What the weight files need to know about a network."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

State = dict[str, Tensor]

# Each of these modules defines ARCHITECTURE.
MODULES = {
    "camliflow": "sceneflow_perception.networks.camliflow.checkpoint",
    "raft-msf": "sceneflow_perception.networks.raft_msf.checkpoint",
}


@dataclass(frozen=True)
class Architecture:
    config: Callable[..., Any]
    """A frozen dataclass whose defaults are the paper's network. Its fields are JSON scalars, or tuples of them."""
    build: Callable[[Any], nn.Module]
    """Makes the network from a config, which it keeps as `config`."""
    published_key: Callable[[str], str]
    """The authors' name for one of our state's keys, without their prefix."""
    prefix: str
    """A regular expression for what may precede the authors' keys."""
    trim: Callable[[State], State] = dict
    """Drops from the authors' state, prefix removed, what has no effect and so no place in our network."""


def architecture(network: str) -> Architecture:
    return importlib.import_module(MODULES[network]).ARCHITECTURE

"""The folder of installed weights."""

import logging
import os
import re
from pathlib import Path

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.weights.catalogue import CATALOGUE, recommended
from sceneflow_perception.networks.weights.description import Description, read_description

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).with_name("camliflow-s.safetensors")

_NAME = re.compile(r"\w[\w.+-]{0,99}")


def folder() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    return Path(os.environ.get("SCENEFLOW_WEIGHTS") or data / "sceneflow" / "weights").expanduser()


def path_of(name: str) -> Path:
    """Where the weights of this name are, or would be, installed."""
    if not _NAME.fullmatch(name):
        raise SceneFlowError(f"{name!r} cannot name weights; use up to 100 letters, digits and . _ + -")
    return folder() / f"{name}.safetensors"


def installed() -> dict[Path, Description]:
    """Every installed file, most preferred first: the catalogue's in its order, then the others by name."""
    ranks = {name: rank for rank, name in enumerate(CATALOGUE)}
    found = {}
    for path in sorted(folder().glob("*.safetensors"), key=lambda path: (ranks.get(path.stem, len(ranks)), path)):
        try:
            if description := read_description(path):
                found[path] = description
        except (SceneFlowError, OSError) as error:
            log.warning("skipping installed weights: %s", error)
    return found


def default_for(network: str) -> Path | None:
    return next((path for path, description in installed().items() if description.network == network), None)


def locate(weights: str | Path) -> Path:
    """The file that a path, or the name of installed or shipped weights, stands for."""
    path, name = Path(weights).expanduser(), str(weights)
    if path.is_file():
        return path
    if _NAME.fullmatch(name) and path_of(name).is_file():
        return path_of(name)
    if name == SHIPPED.stem:
        return SHIPPED
    if name in CATALOGUE:
        raise SceneFlowError(f"the weights {name} are not installed; run `sceneflow weights fetch {name}`")
    problem = "is a folder, not a weight file" if path.is_dir() else "does not exist"
    raise SceneFlowError(f"{path} {problem}; give a file, or a name from `sceneflow weights list`")


def require(network: str, weights: str | Path | None) -> Path:
    """The file that was asked for, or else the network's installed default."""
    path = locate(weights) if weights else default_for(network)
    if path is None:
        remedy = f"run `sceneflow weights fetch {recommended(network)}`, or set `weights` to a file"
        raise SceneFlowError(f"{network} needs weights and none are installed; {remedy}")
    return path

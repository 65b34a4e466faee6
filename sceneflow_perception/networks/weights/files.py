"""Reading and writing weight files: our safetensors, and the authors' checkpoints as they publish them."""

import json
import pickle
import re
import warnings
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from packaging.version import Version
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.weights import store
from sceneflow_perception.networks.weights.architecture import MODULES, State, architecture
from sceneflow_perception.networks.weights.description import Description, read_description
from sceneflow_perception.writing.atomic import staged

_COUNTER = "num_batches_tracked"  # has no effect on what a network computes, so a file may lack it
_IMPOSTORS = {
    b"<": "is a web page, which a download gives when its quota is spent; save the file from a browser and import it",
    b"version https://git-lfs": "is a Git LFS pointer; run `git lfs pull` to get the file itself",
}


@dataclass(frozen=True)
class Weights:
    """A state under our keys that is known to fit the network described."""

    description: Description
    state: State

    @classmethod
    def of(cls, name: str, network: nn.Module, *, source: str, licence: str, **notes: Any) -> "Weights":
        """The present weights of a network, such as one in training."""
        config: Any = network.config
        return cls(Description(name, asdict(config), source, licence, notes), dict(network.state_dict()))

    def network(self) -> Any:
        """The network with these weights, on the CPU and in evaluation mode."""
        with torch.random.fork_rng(devices=[]):  # its initial values must not advance the caller's random numbers
            network = _build(self.description)
        network.load_state_dict(network.state_dict() | self.state)
        return network.eval()

    def save(self, path: Path) -> None:
        """Write safetensors atomically: `path` is complete, or as it was."""
        with staged(path) as draft:
            draft.write_bytes(self.serialised())

    def serialised(self) -> bytes:
        state = {key: value.detach().cpu().contiguous().clone() for key, value in self.state.items()}
        return safetensors.torch.save(state, self.description.to_metadata())


def load_network(network: str, weights: str | Path | None) -> Any:
    """A network from a file, from the name of installed weights, or from its installed default."""
    return read_weights(store.require(network, weights), network).network()


def read_weights(path: Path, network: str | None = None, *, label: str | None = None) -> Weights:
    """Read and check a file, which must be for `network` if that is given. Messages call it `label`."""
    label = label or str(path)
    state, description = _read_tensors(path, label)
    found = description.network if description else _recognise(state, label)
    if found not in MODULES or network not in (None, found):
        raise SceneFlowError(f"{label} holds weights for {found}, not for {network or ' or '.join(MODULES)}")
    if description is None:
        return Weights(Description(found), _from_published(found, state, label))
    try:
        layout = _layout(description)
    except (TypeError, ValueError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise SceneFlowError(f"{label} has a config that {found} cannot take: {reason}") from error
    return Weights(description, _fitted(state, layout, f"{label} does not fit {found}"))


def _read_tensors(path: Path, label: str) -> tuple[State, Description | None]:
    with path.open("rb") as file:
        start = file.read(64)
    if start[4:9] == b"\0\0\0\0{":  # safetensors: a 64-bit length, then JSON
        description = read_description(path)
        return safetensors.torch.load_file(path), description
    for signature, problem in _IMPOSTORS.items():
        if start.lstrip().startswith(signature):
            raise SceneFlowError(f"{label} {problem}")
    content = _unpickle(path, label)
    state = content.get("state_dict", content) if isinstance(content, dict) else None
    if not (isinstance(state, dict) and state and all(isinstance(value, Tensor) for value in state.values())):
        raise SceneFlowError(f"{label} has no `state_dict` of tensors; give a checkpoint of {' or '.join(MODULES)}")
    return {str(key): value for key, value in state.items()}, None


def check_safe_unpickling(label: object) -> None:
    """Before torch 2.6, a crafted checkpoint runs code even under `weights_only` (CVE-2025-32434)."""
    if Version(torch.__version__) < Version("2.6"):
        raise SceneFlowError(
            f"{label} could run code when opened by torch {torch.__version__}; use torch 2.6 or newer, "
            "or the safetensors file that `sceneflow weights import` writes on a machine that has it"
        )


def _unpickle(path: Path, label: str) -> object:
    check_safe_unpickling(label)
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch remarks on the pickle protocol of files that it then refuses
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can make the reader raise nearly anything
            if isinstance(error, pickle.UnpicklingError) and (wanted := re.search(r"GLOBAL (\S+)", str(error))):
                problem = f"would run code ({wanted[1]}) when opened, and was refused; use a file of plain tensors"
            else:
                problem = "is not a PyTorch checkpoint or safetensors file, or is cut short; fetch or copy it again"
            raise SceneFlowError(f"{label} {problem}") from error


def _build(description: Description) -> nn.Module:
    kind = architecture(description.network)
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in description.config.items()}
    return kind.build(kind.config(**fields))


def _layout(description: Description) -> State:
    """The network's tensors, as shapes without storage."""
    return _layout_of(description.network, json.dumps(description.config))


@lru_cache(maxsize=8)  # a start reads its weights several times
def _layout_of(network: str, config: str) -> State:
    with torch.device("meta"), _WithoutInitialValues():
        return dict(_build(Description(network, json.loads(config))).state_dict())


class _WithoutInitialValues(TorchFunctionMode):
    """Drawing normal values for a tensor without storage would import torch's compiler, which takes seconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.normal_ or func is nn.init.normal_:
            return args[0] if args else kwargs["tensor"]
        return (torch.empty if func is torch.randn else func)(*args, **kwargs or {})


def _without_prefix(network: str, state: State) -> State:
    return {re.sub(f"^(?:{architecture(network).prefix})", "", key): value for key, value in state.items()}


def _our_keys(network: str) -> dict[str, str]:
    """By the authors' keys."""
    return {architecture(network).published_key(key): key for key in _layout(Description(network))}


def _recognise(state: State, label: str) -> str:
    """The network with which a state under the authors' keys has most in common."""
    counts = {network: len(_without_prefix(network, state).keys() & _our_keys(network)) for network in MODULES}
    if not any(counts.values()):
        first = next(iter(state), "")
        raise SceneFlowError(f"{label} is not a checkpoint of {' or '.join(MODULES)}: its keys begin with {first!r}")
    return max(counts, key=counts.__getitem__)


def _from_published(network: str, state: State, label: str) -> State:
    layout, ours = _layout(Description(network)), _our_keys(network)
    # Checked under the authors' keys, so that a message names what is in the user's file.
    expected = {theirs: layout[key] for theirs, key in ours.items()}
    state = architecture(network).trim(_without_prefix(network, state))
    fitted = _fitted(state, expected, f"{label} does not fit {network}")
    return {ours[theirs]: value for theirs, value in fitted.items()}


def _fitted(state: State, layout: State, verdict: str) -> State:
    """`state` in the shapes and types of `layout`. Axes of length one may differ, as between Conv1d and Linear."""
    state = {key: value for key, value in state.items() if not key.endswith(_COUNTER)}
    layout = {key: value for key, value in layout.items() if not key.endswith(_COUNTER)}
    problems = [f"{key} is missing" for key in layout if key not in state]
    problems += [f"{key!r} is unexpected" for key in state if key not in layout]
    for key in filter(state.__contains__, layout):
        if state[key].squeeze().shape != layout[key].squeeze().shape:
            problems.append(f"{key} has shape {list(state[key].shape)}, expected {list(layout[key].shape)}")
        elif state[key].is_floating_point() != layout[key].is_floating_point():
            problems.append(f"{key} has type {state[key].dtype}, expected {layout[key].dtype}")
        elif not state[key].float().isfinite().all():
            problems.append(f"{key} holds NaN or infinity")
    if problems:
        more = f" (and {len(problems) - 3} more)" if len(problems) > 3 else ""
        raise SceneFlowError(f"{verdict}: {'; '.join(problems[:3])}{more}")
    return {key: state[key].to(like.dtype).reshape(like.shape) for key, like in layout.items()}

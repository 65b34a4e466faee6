"""The two ways to run a network: plainly on any device, and the fast path on a GPU."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sceneflow_perception import ops
from sceneflow_perception.networks.camliflow import CamLiFlow
from sceneflow_perception.networks.cpu_layers import has_bfloat16
from sceneflow_perception.networks.device import GpuPath
from sceneflow_perception.networks.graphs import Graph, tensors_in
from sceneflow_perception.networks.half import halve
from sceneflow_perception.networks.inference import inferring, optimise
from sceneflow_perception.networks.weights.files import load_network
from sceneflow_perception.ops import cuda_runtime
from sceneflow_perception.ops.backend import serial_kernels

Network = TypeVar("Network", bound=nn.Module)
Result = TypeVar("Result")


class Runner(Generic[Network]):
    """Float32, one operation at a time. The network comes from `inference.optimise`."""

    path: GpuPath = "plain"

    def __init__(self, network: Network, device: str, draft: Network | None = None, serial: bool = False) -> None:
        self.network, self.device, self._serial = network, device, serial
        self.draft = draft or network
        """The same in bfloat16 where that is faster, for proposals that the sensors check."""

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def download(self, tensors: Sequence[Tensor]) -> list[np.ndarray]:
        return [tensor.contiguous().cpu().numpy() for tensor in tensors]

    def stage(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(network, *arguments)`, for work whose shapes are the same in every step.

        It must not wait for the device or copy from the host, and is told from other stages by its name.
        """
        return self.call(function, self.network, *arguments)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(*arguments)`, for work whose shapes vary."""
        with inferring(), serial_kernels(self._serial):
            return function(*arguments)


class FastRunner(Runner[Network]):
    """Triton kernels, a CUDA graph for each stage, and pinned transfers. Only `download` waits for the GPU."""

    def __init__(self, plain: Runner[Network], path: GpuPath) -> None:
        super().__init__(halve(copy.deepcopy(plain.network)) if path == "fast" else plain.network, plain.device)
        self.path = path
        self._graphs: dict[tuple[Any, ...], Graph[Any]] = {}

    def upload(self, array: np.ndarray) -> Tensor:
        return cuda_runtime.upload(array, self.device)

    def download(self, tensors: Sequence[Tensor]) -> list[np.ndarray]:
        return cuda_runtime.download(tensors, self.device)

    def stage(self, function: Callable[..., Result], *arguments: Any) -> Result:
        # By name: holding an estimator's method would keep its memory until the next garbage collection.
        key = function.__name__, *((tensor.shape, tensor.dtype) for tensor in tensors_in(arguments))
        if key not in self._graphs:
            self._graphs[key] = self.call(Graph, lambda *given: function(self.network, *given), arguments, self.device)
        return self.call(self._graphs[key], *arguments)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        with ops.triton_kernels():
            return super().call(function, *arguments)


def load_runner(network: str, weights: Path | None, device: str) -> Runner[Any]:
    """An architecture with its weights on a device, ready for inference on images of any size."""
    loaded, draft = load_network(network, weights), None
    on_crops = device == "cpu" and isinstance(loaded, CamLiFlow) and loaded.config.rigid_prior
    if on_crops and has_bfloat16():
        draft = optimise(copy.deepcopy(loaded), device, on_crops=torch.bfloat16)
    return Runner(
        optimise(loaded, device, on_crops=torch.float32 if on_crops else None), device, draft, serial=on_crops
    )

"""Where the GPU tests run: in Triton's interpreter on the CPU, or under `make gpu-check` on a GPU."""

import os
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from support.weights import small_camliflow
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from sceneflow_perception.networks.graphs import tensors_in
from sceneflow_perception.networks.weights.architecture import architecture
from sceneflow_perception.networks.weights.files import Weights

ON_GPU = os.environ["TRITON_INTERPRET"] == "0"
DEVICE = "cuda" if ON_GPU else "cpu"

needs_gpu = pytest.mark.skipif(not ON_GPU, reason="`make gpu-check` runs this, on a GPU")
without_gpu = pytest.mark.skipif(ON_GPU, reason="this stands in for a GPU")
needs_triton = pytest.mark.skipif(not ON_GPU and not find_spec("triton"), reason="Triton exists for Linux only")


def write_seeded_weights(path, name):
    """The full network with its initial weights, which need no parity vectors."""
    torch.manual_seed(0)
    kind = architecture(name)
    Weights.of(name, kind.build(kind.config()), source="a test", licence="Apache-2.0").save(path)
    return path


def tiny_camliflow(rigid_prior=False):
    """Small enough for the interpreter, which takes a tenth of a millisecond for each instruction."""
    sizes = {"channels": (4, 8, 12), "points": (32, 16, 8), "neighbours": 3, "search_radius": 1}
    network = small_camliflow(**sizes, rigid_prior=rigid_prior, normalised_costs=rigid_prior)
    for head in (network.decoder.image_head, network.decoder.point_head) if rigid_prior else ():
        head.linear.reset_parameters()  # at zero, they would hide every error before them
    return network


def enlarge_tiles(monkeypatch, values):
    """The interpreter runs programs one after another, so fewer and larger ones are quicker."""
    if not ON_GPU:
        monkeypatch.setattr(import_module("sceneflow_perception.ops.gpu.tiles"), "TILE", values)


def capture_on_cpu(work, device):
    """Keeps the contract of `cuda_runtime.capture`: each replay overwrites the one result."""
    result = work()

    def replay():
        for target, source in zip(tensors_in(result), tensors_in(work()), strict=True):
            target.copy_(source)

    return result, replay


class Float16OnCpu(TorchFunctionMode):
    """Half-precision products as tensor cores compute them: summed in float32, and rounded before and after the bias.

    A CPU's own float16 convolution is a hundred times slower.
    """

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function not in (functional.conv2d, functional.linear) or arguments[0].dtype != torch.float16:
            return function(*arguments, **(keywords or {}))
        values, weight, bias, *geometry = arguments if len(arguments) > 2 else (*arguments, None)
        assert weight.dtype == torch.float16 and (bias is None or bias.dtype == torch.float16)
        result = function(values.float(), weight.float(), None, *geometry).half()
        return result if bias is None else result + (bias if function is functional.linear else bias[:, None, None])

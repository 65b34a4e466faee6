"""Where the GPU tests run: in Triton's interpreter on the CPU, or under `make gpu-check` on a GPU."""

import os
from importlib.util import find_spec

import pytest
import torch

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


def capture_on_cpu(work, device):
    """Keeps the contract of `cuda_runtime.capture`: each replay overwrites the one result."""
    result = work()

    def replay():
        for target, source in zip(tensors_in(result), tensors_in(work()), strict=True):
            target.copy_(source)

    return result, replay

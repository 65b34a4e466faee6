"""Every use of CUDA's streams, graphs and pinned memory. The rest of the fast path also runs without a GPU."""

import gc
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

First = TypeVar("First")
Second = TypeVar("Second")


def upload(array: np.ndarray, device: str) -> Tensor:
    """Start a copy to the GPU. torch's pool of pinned buffers reuses each only once its copy has ended."""
    with torch.cuda.device(device):
        return torch.from_numpy(np.ascontiguousarray(array)).pin_memory().to(device, non_blocking=True)


def download(tensors: Sequence[Tensor], device: str) -> list[np.ndarray]:
    """The one wait of a step. The arrays are copies, so that results which callers keep pin no memory."""
    pinned = [tensor.contiguous().to("cpu", non_blocking=True) for tensor in tensors]
    torch.cuda.current_stream(device).synchronize()
    return [tensor.numpy().copy() for tensor in pinned]


def capture(work: Callable[[], First], device: str) -> tuple[First, Callable[[], None]]:
    """Record `work` as a graph. Returns its result, and the function that computes that again in the same memory."""
    graph, stream = torch.cuda.CUDAGraph(), _own_stream(device, priority=0)
    stream.wait_stream(torch.cuda.current_stream(device))
    # `torch.cuda.graph` would leave its stream current if the capture failed.
    with torch.cuda.device(device), torch.cuda.stream(stream):
        work()  # compiles the kernels and sets up cuDNN and cuBLAS for this stream, which a capture does not allow
        gc.collect()  # nor does it allow an old graph to be destroyed
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = work()
    return result, graph.replay


def side_by_side(urgent: Callable[[], First], other: Callable[[], Second], device: str) -> tuple[First, Second]:
    """Run `urgent` on a stream of its own. Its memory is reused only by that stream, which always waits first."""
    main, side = torch.cuda.current_stream(device), _own_stream(device, priority=-1)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            result = urgent()
        return result, other()
    finally:
        main.wait_stream(side)  # a capture cannot end, even in failure, while a stream has not rejoined


@cache
def _own_stream(device: str, *, priority: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=priority)

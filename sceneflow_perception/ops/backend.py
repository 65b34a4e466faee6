"""Which implementation of the operations runs."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal

import torch
from torch import Tensor

Backend = Literal["default", "plain", "triton"]

_chosen: ContextVar[Backend] = ContextVar("backend", default="default")


def plain_only() -> AbstractContextManager[None]:
    """Run the definitions instead of the kernels, to compare the two."""
    return _choose("plain")


def triton_kernels() -> AbstractContextManager[None]:
    """Run the Triton kernels. They take CUDA tensors, or the CPU's when `TRITON_INTERPRET` is 1."""
    return _choose("triton")


@contextmanager
def _choose(backend: Backend) -> Iterator[None]:
    token = _chosen.set(backend)
    try:
        yield
    finally:
        _chosen.reset(token)


def chosen() -> Backend:
    return _chosen.get()


def triton_kernel(name: str) -> Callable[..., Tensor]:
    kernels = importlib.import_module(f"{__package__}.gpu")  # only now: Triton is optional, and slow to load
    return getattr(kernels, name)


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)

"""Which implementation of the operations runs."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import torch
from torch import Tensor

Backend = Literal["default", "plain", "triton"]

_chosen: ContextVar[Backend] = ContextVar("backend", default="default")
serial = ContextVar("serial", default=False)


def plain_only() -> AbstractContextManager[None]:
    """Run the definitions instead of the kernels, to compare the two."""
    return _holding(_chosen, "plain")


def triton_kernels() -> AbstractContextManager[None]:
    """Run the Triton kernels. They take CUDA tensors, or the CPU's when `TRITON_INTERPRET` is 1."""
    return _holding(_chosen, "triton")


def serial_kernels(wanted: bool) -> AbstractContextManager[None]:
    """The CPU's serial kernels compile in a third of the time and launch sooner, which suits a small network."""
    return _holding(serial, wanted)


@contextmanager
def _holding(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def chosen() -> Backend:
    return _chosen.get()


def triton_kernel(name: str) -> Callable[..., Tensor]:
    kernels = importlib.import_module(f"{__package__}.gpu")  # only now: Triton is optional, and slow to load
    return getattr(kernels, name)


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)

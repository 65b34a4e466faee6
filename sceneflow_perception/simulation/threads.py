"""Spreads the renderer over a CPU's cores in large pieces.

A frame takes thousands of small torch operations. Sharing each among threads, as torch would, gains little on an idle
machine and is ten times slower on a busy one, where every operation waits for a thread that has lost its core.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

Piece = TypeVar("Piece")
Outcome = TypeVar("Outcome")

_MOST_WORKERS = 8  # more would only queue for the interpreter
_workers: ContextVar[int] = ContextVar("workers", default=1)


@contextmanager
def coarse_threads() -> Iterator[None]:
    """Hand torch's threads to `spread` for a while."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield
        return
    token = _workers.set(min(threads, _MOST_WORKERS))
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        _workers.reset(token)


def spread(work: Callable[[Piece], Outcome], pieces: Sequence[Piece], device: torch.device) -> list[Outcome]:
    if device.type != "cpu" or _workers.get() == 1 or len(pieces) == 1:
        return [work(piece) for piece in pieces]
    with ThreadPoolExecutor(_workers.get()) as pool:
        return list(pool.map(work, pieces))

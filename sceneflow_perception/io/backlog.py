"""Writing and scoring results beside the estimate of the next ones."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import ParamSpec

from sceneflow_perception.threads import has_pool

Arguments = ParamSpec("Arguments")


@contextmanager
def in_background(work: Callable[Arguments, object], backlog: int = 1) -> Iterator[Callable[Arguments, object]]:
    """`work` in order on a thread of its own, if a core is free. Its errors come from a later call, or at the end."""
    if not (backlog and has_pool()):
        yield work
        return
    waiting: deque[Future[object]] = deque()

    def submit(*values: Arguments.args, **named: Arguments.kwargs) -> None:
        waiting.append(thread.submit(work, *values, **named))
        while len(waiting) > backlog:
            waiting.popleft().result()

    with ThreadPoolExecutor(1) as thread:
        yield submit
        for each in waiting:
            each.result()

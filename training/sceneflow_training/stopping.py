"""Reasons to pause a run before its end."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from sceneflow_perception.interrupts import STOP_SIGNALS
from sceneflow_training.distributed import average


@dataclass
class Limits:
    """For one command. Unlike settings, they have no bearing on the run's course."""

    minutes: float = math.inf
    steps: float = math.inf
    """How many more to take."""
    checkpoint_minutes: float = 10.0
    started: float = field(default_factory=time.monotonic)
    signal_number: int = 0

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Ctrl-C or a scheduler's SIGTERM ends the run after the present step."""

        def note(number: int, _: object) -> None:
            self.signal_number = self.signal_number or number

        before = {number: signal.signal(number, note) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def poll(self, last_checkpoint: float, device: torch.device) -> tuple[bool, ...]:
        """Whether a signal came, a limit is reached, and a checkpoint is due. All processes get one answer."""
        now = time.monotonic()
        reached = self.steps <= 0 or now - self.started >= 60 * self.minutes
        flags = [self.signal_number, reached, now - last_checkpoint >= 60 * self.checkpoint_minutes]
        return tuple((average(torch.tensor(flags, dtype=torch.float32, device=device)) > 0).tolist())

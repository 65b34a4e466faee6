"""The batch of each step. It depends on the seed and the step alone, whatever the processes, workers and restarts."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from torch.utils.data import DataLoader, Dataset, default_collate

from sceneflow_perception.errors import SceneFlowError
from sceneflow_training.settings import TrainingSettings
from sceneflow_training.task import Randomness, Sample


def steps_a_pass(samples: int, batch_size: int) -> int:
    """A partial batch is dropped."""
    return max(1, samples // batch_size)


class Batches(Dataset):
    """The share of every batch that goes to process `rank` of `processes`."""

    def __init__(
        self, samples: Sequence[Sample], settings: TrainingSettings, rank: int = 0, processes: int = 1
    ) -> None:
        share, rest = divmod(settings.batch_size, processes)
        if rest:
            raise SceneFlowError(f"batch_size={settings.batch_size} must be a multiple of the {processes} processes")
        self._samples, self._seed, self._size = samples, settings.seed, settings.batch_size
        self._slots = range(rank * share, (rank + 1) * share)
        self._steps_a_pass = steps_a_pass(len(samples), self._size)
        self.epoch_steps = settings.epoch_steps or self._steps_a_pass

    def __getitem__(self, step: int) -> Any:
        passes, position = divmod(step, self._steps_a_pass)
        order = self._generator(0, passes).permutation(len(self._samples))
        examples: list[tuple] = []
        for slot in self._slots:
            sample = self._samples[order[(position * self._size + slot) % len(order)]]
            try:
                examples += sample(Randomness(self._generator(1, step, slot), self._generator(2, step)))
            except (SceneFlowError, OSError) as error:
                return error  # raised in a worker, its message would become a traceback
        return default_collate(examples)

    def stream(self, steps: range, workers: int, pin: bool = False) -> Iterator[Any]:
        # A forked child would hang in the OpenMP pool of its parent.
        pool: dict[str, Any] = {"multiprocessing_context": "spawn", "worker_init_fn": start_worker} if workers else {}
        for batch in DataLoader(self, batch_size=None, sampler=steps, num_workers=workers, pin_memory=pin, **pool):
            if isinstance(batch, Exception):
                raise batch
            yield batch

    def _generator(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *key])


def start_worker(_: int) -> None:
    os.setpgrp()  # a signal to the group then reaches the trainer alone, which needs its workers to stop in order
    cv2.setNumThreads(1)

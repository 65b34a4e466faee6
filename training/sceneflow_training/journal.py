"""A run's account of itself: on the terminal, in TensorBoard, and as lines of JSON."""

import json
import logging
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from sceneflow_perception.evaluation.metrics import nulled
from sceneflow_perception.writing.atomic import staged
from sceneflow_training.task import Metrics

log = logging.getLogger(__name__)

EVENTS, METRICS = "tensorboard", "metrics.jsonl"
_FORMAT_VERSION = 1
_STEPS_A_POINT = 20


class Journal:
    """What a killed run wrote after step `done`, its checkpoint's, is dropped."""

    def __init__(self, folder: Path, done: int, headline: Sequence[str]) -> None:
        # The writer's thread hands a full disk's error on to `flush`, and would print a traceback as well.
        hook = self._hook = threading.excepthook
        threading.excepthook = lambda failure: None if isinstance(failure.exc_value, OSError) else hook(failure)
        self._writer = SummaryWriter(str(folder / EVENTS), purge_step=done + 1 if done else 0, flush_secs=30)
        self._file, self._headline = folder / METRICS, headline
        self._recent: list[Metrics] = []
        lines = self._file.read_text().splitlines(keepends=True) if done and self._file.exists() else []
        kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= done]
        if kept != lines or not done:
            with staged(self._file) as draft:
                draft.write_text("".join(kept))

    def training(self, step: int, values: Metrics) -> None:
        self._recent.append(values)
        if step == 1 or step % _STEPS_A_POINT == 0:
            for name in values:
                mean = np.mean([each[name] for each in self._recent if name in each])
                self._writer.add_scalar(f"training/{name}", mean, step)
            self._recent.clear()

    def validation(self, step: int, seconds: float, metrics: Metrics, pictures: Sequence[np.ndarray]) -> None:
        log.info("step %d: %s", step, summarise(metrics, self._headline))
        for name, value in metrics.items():
            self._writer.add_scalar(f"validation/{name}", value, step)
        for number, picture in enumerate(pictures):
            self._writer.add_image(f"validation/example_{number}", picture, step, dataformats="HWC")
        self._writer.flush()
        record = {"format": _FORMAT_VERSION, "step": step, "seconds": round(seconds), "metrics": nulled(metrics)}
        with self._file.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def close(self) -> None:
        self._writer.close()
        threading.excepthook = self._hook


def is_metrics(path: Path) -> bool:
    """A kill may have cut the last line short."""
    start = b'{"format": %d, "step": ' % _FORMAT_VERSION
    with path.open("rb") as lines:
        return all(line.startswith(start) or start.startswith(line) for line in lines)


def event_files(folder: Path) -> list[Path]:
    """TensorBoard's files that have our curves."""
    files = (file for file in (folder / EVENTS).glob("events.out.tfevents.*") if not file.is_symlink())
    return [file for file in files if b"training/total" in file.read_bytes()]


def summarise(metrics: Metrics, names: Sequence[str]) -> str:
    return ", ".join(f"{name} {metrics[name]:.4g}" for name in names if name in metrics)

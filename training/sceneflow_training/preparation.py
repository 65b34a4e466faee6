"""Checking a data set's files, and turning them into what training reads: in parallel, and once."""

import hashlib
import json
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import cv2
import numpy as np
import torch
from filelock import FileLock
from tqdm import tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.stream.settings import Settings
from sceneflow_perception.writing.atomic import naming_full_disk, staged

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # of prepared folders; it is part of their names


@dataclass(frozen=True)
class Sources:
    """Where a recipe's inputs are, and the means to prepare them."""

    cache: Path
    data: Path | None = None
    kitti2015: Path | None = None
    segments: Path | None = None
    weights: Path | None = None
    workers: int = 0
    device: str = "cpu"
    replay: Settings = field(default_factory=Settings)
    topics: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def root(self) -> Path:
        if self.data is None:
            raise SceneFlowError("this recipe needs --data; --list says what each one reads")
        if not self.data.exists():
            raise SceneFlowError(f"{self.data} does not exist; check --data")
        return self.data

    @property
    def segment_folder(self) -> Path:
        return self.segments or self.cache / "segments"

    def folder(self, name: str, **origin: object) -> Path:
        """The place in the cache for what is made from `origin`, so that other inputs never share it."""
        description = json.dumps({"format": FORMAT_VERSION, **origin}, default=str, indent=1)
        folder = self.cache / f"{name}-{hashlib.sha256(description.encode()).hexdigest()[:10]}"
        if not (folder / "origin.json").exists():
            with staged(folder / "origin.json") as draft:
                draft.write_text(description + "\n")
        return folder


def require_files(files: Iterable[Path], remedy: str) -> None:
    if missing := [file for file in dict.fromkeys(files) if not (file.is_file() and file.stat().st_size)]:
        others = f", as are {len(missing) - 1} more files" if len(missing) > 1 else ""
        raise SceneFlowError(f"{missing[0]} is missing or empty{others}; {remedy}")


def note_count(what: str, found: int, expected: int) -> None:
    if found != expected:
        log.warning("found %d %s, where the paper has %d", found, what, expected)


def prepare(folder: Path, jobs: Mapping[Path, Callable[[], None]], workers: int) -> None:
    """Run the jobs whose file is absent. A job writes that file last, and atomically.

    Of several trainers, the first does the work and the others wait for it.
    """
    if all(file.exists() for file in jobs):
        return
    with naming_full_disk(folder), FileLock(folder / "lock"):
        if not (pending := [job for file, job in jobs.items() if not file.exists()]):
            return
        log.info("preparing %d of %d items in %s", len(pending), len(jobs), folder)
        with tqdm(total=len(jobs), initial=len(jobs) - len(pending), desc="Preparing", disable=None) as bar:
            for _ in _in_parallel(pending, workers) if workers else (job() for job in pending):
                bar.update()


def _in_parallel(jobs: list[Callable[[], None]], workers: int) -> Iterator[None]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from (future.result() for future in as_completed([pool.submit(job) for job in jobs]))
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it finishes its job, and is then shut down
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def default_workers() -> int:
    """The cores that this machine's training processes leave, shared among them."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(8, max(0, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 2))


def write_arrays(path: Path, **arrays: Any) -> None:
    with staged(path) as draft:
        np.savez_compressed(draft, **arrays)


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """The arrays of a prepared file, each read when it is asked for."""
    try:
        with path.open("rb") as file:
            yield np.lib.npyio.NpzFile(file)
    except (BadZipFile, EOFError, KeyError, ZlibError) as error:
        raise SceneFlowError(f"{path} is damaged ({error}); delete its folder, and it will be made again") from None


def stored_camera(arrays: Mapping[str, np.ndarray]) -> Camera:
    width, height, *intrinsics = arrays["camera"].tolist()
    return Camera(int(width), int(height), *intrinsics)

"""A job in a process of its own, so that not even a crash touches the others."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sceneflow_perception import interrupts
from sceneflow_perception.cli import collect_less
from sceneflow_perception.cli.fleet.job import Job
from sceneflow_perception.errors import exit_code
from sceneflow_perception.evaluation.summary import Summary
from sceneflow_perception.threads import usable_cores

_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as job; job.main(sys.argv[1])"
_THREAD_LIMITS = ("OMP", "MKL", "OPENBLAS", "NUMBA")  # torch and the k-d trees follow OpenMP's
_POLL_S, _EXIT_S = 0.1, 20
_LOG_LINES = 30


def run_here(jobs: Sequence[Job], slots: int) -> Generator[tuple[Job, Summary], None, None]:
    """As they finish. Closing it stops those that are running."""
    slots, stop = min(slots, len(jobs)), threading.Event()
    pool = ThreadPoolExecutor(slots)
    try:
        futures = {pool.submit(supervise, job, usable_cores() // slots, stop.is_set): job for job in jobs}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        with interrupts.deferred():
            stop.set()
            pool.shutdown(cancel_futures=True)


def thread_limits(threads: int) -> dict[str, str]:
    """The libraries read these as they load. A user's own lower limit stays."""
    names = [*(f"{library}_NUM_THREADS" for library in _THREAD_LIMITS), "OPENCV_FOR_THREADS_NUM"]
    own = {name: int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()}
    return {name: str(max(1, min(threads, own.get(name) or own.get(names[0]) or threads))) for name in names}


def supervise(job: Job, threads: int, stopping: Callable[[], bool]) -> Summary:
    with TemporaryDirectory(prefix="sceneflow-") as scratch:
        log, events = Path(scratch, "log"), Path(scratch, "events")
        Path(scratch, "job").write_bytes(pickle.dumps(job))
        events.touch()
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-X", "faulthandler", "-c", _PROGRAM, scratch, *map(os.path.abspath, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=output,
                cwd=job.folder if job.folder.is_dir() else scratch,  # a worker needs it only for relative paths
                env=os.environ | (thread_limits(threads) if threads < usable_cores() else {}),
            )
        while process.poll() is None and not stopping():
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_S)
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_EXIT_S)  # closes its input
        process.kill()
        code, told = process.wait(), [json.loads(line) for line in events.read_bytes().splitlines()]
        said = log.read_text(errors="replace").strip().splitlines()
    for event in told:
        if "summary" in event:
            return Summary(**event["summary"])
    for event in told:
        shutil.rmtree(event["draft"], ignore_errors=True)
    return _failure(code, said)


def _failure(code: int, said: list[str]) -> Summary:
    if code == 1 and said and said[-1].startswith("job: "):
        return Summary(error=said[-1].removeprefix("job: "))
    if code >= 0:
        cause = f"its process ended with code {code}" + (f": {said[-1]}" if said else "")
    else:
        cause = f"its process was ended by signal {-code} ({signal.strsignal(-code)})"
        cause += "; if memory ran out, use fewer --jobs" * (-code == signal.SIGKILL)
    return Summary(error=cause, log="\n".join(said[-_LOG_LINES:]))


def main(scratch: str) -> None:
    """The job's process. It stops when its input closes, and so never outlives its supervisor."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    def tell(**event: Any) -> None:
        with Path(scratch, "events").open("a") as events:
            print(json.dumps(event), file=events)

    def work() -> None:
        job: Job = pickle.loads(Path(scratch, "job").read_bytes())
        tell(summary=asdict(job.run(lambda folder: tell(draft=str(folder)))))

    def stoppable() -> int:
        number = interrupts.until_stopped(work)
        return number and 128 + number

    collect_less()
    threading.Thread(target=watch, daemon=True).start()
    sys.exit(exit_code("job", stoppable))

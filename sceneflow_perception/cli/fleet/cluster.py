"""The same jobs on a Dask cluster whose workers share this machine's files."""

import logging
import os
import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from sceneflow_perception.cli.fleet.job import Job
from sceneflow_perception.cli.fleet.names import recording_path
from sceneflow_perception.cli.fleet.processes import supervise
from sceneflow_perception.cli.fleet.records import code_version
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.summary import Summary
from sceneflow_perception.threads import usable_cores

log = logging.getLogger(__name__)

_CONNECT_S, _POLL_S = 10, 0.2
_CLOSED = ("closing", "closed")
_LOST = "the scheduler was lost; repeat the command when it is back"
_SHARE = "give every worker the inputs and outputs under the same paths as here"


def run_on_cluster(jobs: Sequence[Job], slots: int | None, address: str) -> Generator[tuple[Job, Summary], None, None]:
    """As they finish. Dask gives a lost worker's jobs to another. Closing it stops those that are running."""
    with ExitStack() as stack:
        client = stack.enter_context(_connect(address))
        markers = [stack.enter_context(_marker(folder)).name for folder in _output_folders(jobs)]
        task, version = _task(), code_version()
        inputs = {
            job.name: [str(path)] if (path := recording_path(job.arguments.input)).exists() else [] for job in jobs
        }
        everything = [path for paths in inputs.values() for path in paths]
        for worker, obstacle in client.run(task, version, everything, markers).items():
            if obstacle:
                raise SceneFlowError(f"the worker {worker} {obstacle}")
        waiting, hosts = deque(jobs), _slots_by_host(client)
        running: dict[Any, Job] = {}
        while waiting or running:
            while waiting and len(running) < (slots or len(jobs)):
                job = waiting.popleft()
                details = version, inputs[job.name], markers, pickle.dumps(job), hosts
                running[client.submit(task, *details, pure=False)] = job
            for future in _next_done(client, list(running)):
                yield running.pop(future), _outcome(future)
            if client.status != "running":
                yield from ((job, Summary(error=_LOST)) for job in (*running.values(), *waiting))
                return


def work_here(job: bytes, slots_by_host: dict[str, int]) -> Summary:
    """On a worker. Dask cannot stop a running task, so the task looks whether anyone still wants it."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    threads = min(
        usable_cores() // worker.state.nthreads,
        (os.cpu_count() or 1) // slots_by_host.get(worker.ip, worker.state.nthreads),
    )
    return supervise(pickle.loads(job), threads, lambda: task.state == "cancelled" or worker.status.name in _CLOSED)


def _task() -> Callable[..., Any]:
    """Dask sends a nested function whole, so it runs even where this package is missing or another."""

    def recording(version: str, inputs: list[str], markers: list[str], *job: Any) -> Any:
        """What keeps this worker from the work, as text. Or else the job's summary, if there is a job."""
        try:
            from sceneflow_perception.cli.fleet import cluster, records
        except ImportError as error:
            return f"cannot import this version of sceneflow ({error}); install it there, and restart the worker"
        if (own := records.code_version()) != version:
            return f"has another version of sceneflow ({own}, not {version}); install this one, and restart the worker"
        if missing := [path for path in inputs if not Path(path).exists()]:
            return f"cannot see {missing[0]}; {_SHARE}"
        if missing := [path for path in markers if not Path(path).exists()]:
            return f"does not share the folder {Path(missing[0]).parent} with this machine; {_SHARE}"
        return cluster.work_here(*job) if job else ""

    return recording


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError:
        raise SceneFlowError("--cluster needs Dask; in the package's folder run: pip install '.[cluster]'") from None
    try:
        get_address_host_port(address)  # a Client that fails on this takes 20 s to close
        return Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, NotImplementedError) as error:
        raise SceneFlowError(f"no Dask scheduler answers at {address} ({error}); give tcp://HOST:PORT") from error


def _output_folders(jobs: Sequence[Job]) -> set[Path]:
    """Or the folders in which they will be made."""
    return {next(filter(Path.is_dir, path.absolute().parents)) for path in jobs[0].outputs.values()}


def _marker(folder: Path) -> Any:
    """A worker with a folder of its own under the same path would write where nobody looks."""
    return NamedTemporaryFile(prefix=".sceneflow-shared-", dir=folder)


def _slots_by_host(client: Any) -> dict[str, int]:
    from distributed.comm import get_address_host

    slots: Counter[str] = Counter()
    for worker, threads in client.nthreads().items():
        slots[get_address_host(worker)] += threads
    return dict(slots)


def _next_done(client: Any, futures: list[Any]) -> list[Any]:
    had_workers = True
    while not (done := [future for future in futures if future.done()]) and client.status == "running":
        with suppress(OSError, CancelledError):  # the scheduler is gone, as the status will say
            if not (has_workers := bool(client.nthreads())) and had_workers:
                log.warning("the cluster has no workers; waiting for one")
            had_workers = has_workers
        time.sleep(_POLL_S)
    return done


def _outcome(future: Any) -> Summary:
    try:
        outcome = future.result()
    except CancelledError:
        return Summary(error=_LOST)
    except Exception as error:  # such as that several workers died on it
        return Summary(error=f"the cluster gave no result: {type(error).__name__}: {error}")
    return Summary(error=f"its worker {outcome}") if isinstance(outcome, str) else outcome

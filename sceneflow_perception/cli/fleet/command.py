"""A command with several inputs, from its flags to its ranking."""

import argparse
import logging
from contextlib import closing
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from sceneflow_perception import interrupts
from sceneflow_perception.cli.fleet.cluster import run_on_cluster
from sceneflow_perception.cli.fleet.job import Job, Prepare
from sceneflow_perception.cli.fleet.names import identity
from sceneflow_perception.cli.fleet.plan import place_of, plan, ranking_paths, settings_of
from sceneflow_perception.cli.fleet.processes import run_here
from sceneflow_perception.cli.fleet.records import RECORDS, Record, output_state, read_record
from sceneflow_perception.cli.inputs import inputs_of
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.ranking import Entry, Ranking, counted, printable
from sceneflow_perception.evaluation.summary import Summary
from sceneflow_perception.writing.output import Output

log = logging.getLogger(__name__)


def run_fleet(arguments: argparse.Namespace, prepare: Prepare) -> int:
    """Returns 1 if any recording failed."""
    if arguments.cluster is not None and not arguments.cluster.strip():
        raise SceneFlowError("--cluster is empty; give a Dask scheduler's address, such as tcp://HOST:8786")
    jobs = plan(arguments, prepare)
    files = [_RankingFile(arguments, kind, path, jobs) for kind, path in ranking_paths(arguments).items()]
    summaries = {job.name: summary for job in jobs if (summary := _known(job))}
    skipped = sum(not summary.error for summary in summaries.values())
    if skipped:
        print(f"Skipping {counted(skipped, 'finished recording')}")
    pending = [job for job in jobs if job.name not in summaries]
    try:
        _work(arguments, pending, summaries)
    except KeyboardInterrupt:
        with interrupts.deferred():
            late = {job.name: _known(job) for job in pending if job.name not in summaries}
            summaries |= {name: summary for name, summary in late.items() if summary and not summary.error}
            if finished := sum(not summary.error for summary in summaries.values()):
                _deliver(jobs, summaries, files)
                interrupts.kept[:] = [f"{finished} of {len(jobs)} recordings; repeat the command for the rest"]
        raise
    with interrupts.deferred():
        _deliver(jobs, summaries, files)
    return int(any(summary.error for summary in summaries.values()))


def _known(job: Job) -> Summary | None:
    """The outcome, if it takes no work to tell."""
    try:
        summary, remaining = job.finished()
    except (SceneFlowError, OSError) as error:
        return Summary(error=str(error))
    return None if remaining else summary


def _work(arguments: argparse.Namespace, jobs: list[Job], summaries: dict[str, Summary]) -> None:
    if not jobs:
        return
    if arguments.cluster:
        outcomes = run_on_cluster(jobs, arguments.jobs, arguments.cluster)
    else:
        outcomes = run_here(jobs, arguments.jobs or 1)
    bar = tqdm(total=len(jobs), unit="recording", disable=None, leave=False)
    with closing(outcomes), bar, logging_redirect_tqdm():
        for number, (job, summary) in enumerate(outcomes, 1):
            summaries[job.name] = summary
            done = f"{counted(summary.results, 'result')} in {summary.seconds:.1f} s"
            outcome = f"failed: {summary.error}" if summary.error else done
            bar.update()
            log.info("%s", printable(f"[{number}/{len(jobs)}] {job.name}: {outcome}"))


def _deliver(jobs: list[Job], summaries: dict[str, Summary], files: list["_RankingFile"]) -> None:
    ranking = Ranking([Entry(job.name, job.arguments.input, summaries.get(job.name), job.outputs) for job in jobs])
    try:
        for file in files:
            file.write(ranking)
    finally:  # a full disk must not lose the figures
        print(ranking.text())
    places = [path.parent / f"NAME{path.name.removeprefix(jobs[0].name)}" for path in jobs[0].outputs.values()]
    if places := [*places * bool(ranking.finished), *(file.path for file in files)]:
        print(printable(f"Wrote {', '.join(map(str, places))}"))


class _RankingFile:
    """It is brought up to date without --force where that loses nothing: same settings, and no recording fewer."""

    def __init__(self, arguments: argparse.Namespace, kind: str, path: Path, jobs: list[Job]) -> None:
        self.path, self._kind, self._settings = path, kind, settings_of(arguments, kind)
        self._record_file = place_of(kind, path)[0] / RECORDS / f"{kind}.ranking"
        record, inputs = read_record(self._record_file), {identity(job.arguments.input) for job in jobs}
        self._continued = (
            record is not None
            and record.output_state == output_state(path)
            and (not record.inputs or (record.settings == self._settings and inputs >= set(record.inputs)))
        )
        read = {source for job in jobs for source in inputs_of(job.arguments)}
        self._output = Output(path, arguments.force or self._continued, read)

    def write(self, ranking: Ranking) -> None:
        """An earlier one with other settings gives way only to one that is whole."""
        whole = self._continued or (all(entry.summary for entry in ranking.entries) and bool(ranking.finished))
        before = output_state(self.path)
        if self._kind == "json":
            self._output.write_json(ranking.json(), finished=whole)
        else:
            self._output.write_text(ranking.html(self.path), "\n<!-- ", " -->\n", finished=whole)
        if (state := output_state(self.path)) != before:
            inputs = [identity(entry.source) for entry in ranking.finished]
            Record(inputs, self._settings, state).write(self._record_file)

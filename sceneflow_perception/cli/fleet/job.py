"""One recording's part of a fleet's work. An output appears only when it is finished, together with its record."""

import argparse
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from sceneflow_perception.cli.fleet.names import identity
from sceneflow_perception.cli.fleet.records import Record, listed, output_state, read_record, record_file, source_state
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.summary import Summary
from sceneflow_perception.interrupts import deferred
from sceneflow_perception.io.bag_writer import bag_output
from sceneflow_perception.writing.output import Input, Output

Work = Callable[[Mapping[str, Path]], Summary]
"""Writes the outputs, which go by their flags' names."""
Prepare = Callable[[argparse.Namespace, ExitStack], tuple[Work, list[Input]]]
"""Opens a command's one input. Returns the work, and all that it reads."""


class _Overtaken(Exception):
    """The same job has finished elsewhere, as on a worker that the scheduler had given up."""


@dataclass
class Job:
    name: str
    prepare: Prepare
    arguments: argparse.Namespace
    """As for this input alone."""
    outputs: dict[str, Path]
    settings: dict[str, dict[str, str]]
    """For each of the outputs."""
    compared: list[str]
    """The words of each --compare as they were typed, which are the same for all jobs."""
    folder: Path
    """Where relative paths start."""

    def finished(self) -> tuple[Summary | None, dict[str, Path]]:
        """The fullest summary of the finished outputs, and the outputs that remain to be made."""
        summaries, remaining = [], {}
        for kind, path in self.outputs.items():
            record = read_record(record_file(path)) if path.exists() else None
            difference = record and record.difference(identity(self.arguments.input), self.settings[kind], path)
            if record and not difference:
                summaries.append(Summary(**record.summary))
            elif difference and not self.arguments.force:
                raise SceneFlowError(f"{path} {difference}; choose another folder, or pass --force to replace it")
            else:
                remaining[kind] = path
        return max(summaries, key=lambda summary: len(summary.metrics), default=None), remaining

    def run(self, on_draft: Callable[[Path], None]) -> Summary:
        """`on_draft` hears of each scratch folder, which only a kill leaves behind."""
        earlier, remaining = self.finished()  # a cluster repeats the job of a worker that it has lost
        if earlier and not remaining:
            return earlier
        started = time.perf_counter()
        with suppress(_Overtaken), ExitStack() as stack:
            work, inputs = self.prepare(self.arguments, stack)
            sources = listed(inputs)
            state, drafts = source_state(sources), {}
            outputs = {kind: self._output(kind, inputs) for kind in remaining}
            for kind, output in outputs.items():
                drafts[kind] = stack.enter_context(output.draft())
                on_draft(drafts[kind].parent)
            summary = work(drafts)
            summary.seconds = round(time.perf_counter() - started, 2)
            summary.compared = dict(zip(self.compared, summary.compared.values(), strict=False))
            with deferred():
                with suppress(SceneFlowError):  # what is in the way is for the outputs to deal with
                    if drafts and not self.finished()[1]:
                        raise _Overtaken
                for kind, draft in drafts.items():  # records first: one without its output does no harm
                    recording, settings = [identity(self.arguments.input)], self.settings[kind]
                    record = Record(
                        recording, settings, output_state(draft), self.name, sources, state, asdict(summary)
                    )
                    record.write(record_file(self.outputs[kind]))
                stack.close()
        return earlier if earlier and not summary.metrics else summary

    def _output(self, kind: str, inputs: list[Input]) -> Output:
        path, force = self.outputs[kind], self.arguments.force
        return (
            bag_output(path, force, inputs) if kind == "out" else Output(path, force, inputs, folder=kind == "export")
        )

"""Many recordings, the one with the most problems first: as text, JSON and a page."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from sceneflow_perception.evaluation import consistency, movers, tracks
from sceneflow_perception.evaluation.metrics import nulled
from sceneflow_perception.evaluation.pages import render
from sceneflow_perception.evaluation.scorecard import Column, Values, aligned
from sceneflow_perception.evaluation.summary import Summary

RANKING_VERSION = 1

_RESULTS, _PROBLEMS = Column("results", "Results", "", None), Column("problems", "Problems", "per result")
_WEIGHTS = {  # what each figure is a mean over; a count has none
    _RESULTS: "",
    _PROBLEMS: "results",
    movers.MOVERS: "",
    movers.TRACKED: "movers",
    movers.FALSE_OBJECTS: "results",
    tracks.TRACKS: "",
    tracks.SHORT_LIVED_TRACKS: "",
    tracks.ERRATIC_TRACKS: "",
    consistency.CLOUD_DISTANCE: "results",
    consistency.PHOTOMETRIC: "results",
}
_LISTED = 20  # recordings in a terminal, besides those that failed


class Entry(NamedTuple):
    name: str
    source: Path
    summary: Summary | None
    """None if the command was stopped before it."""
    outputs: dict[str, Path]

    @property
    def status(self) -> str:
        return "unfinished" if self.summary is None else "failed" if self.summary.error else "finished"

    @property
    def runs(self) -> dict[str, Values]:
        """The figures of the first run, under "", and of each that it is compared with."""
        if (summary := self.summary) is None or summary.error:
            return {}
        runs = {"": summary.metrics | {"problems": summary.problem_rate}, **summary.compared}
        return {
            name: {key: value for key, value in metrics.items() if value is not None} | {"results": summary.results}
            for name, metrics in runs.items()
        }

    @property
    def problems(self) -> list[str]:
        """The gravest first."""
        if (summary := self.summary) is None or summary.error:
            return [summary.error] if summary else []
        faults = ", ".join(f"{count} {kind}" for kind, count in Counter(summary.faults).most_common())
        weights = Counter(summary.warnings | ({f"faults: {faults}": summary.fault_frames} if faults else {}))
        return [text for text, _ in weights.most_common()]


class Ranking:
    def __init__(self, entries: Iterable[Entry]) -> None:
        order = "failed", "finished", "unfinished"
        self.entries = sorted(
            entries, key=lambda each: (order.index(each.status), -each.summary.problem_rate if each.summary else 0)
        )
        self.failed, self.finished, self.unfinished = (
            [entry for entry in self.entries if entry.status == status] for status in order
        )
        runs = [entry.runs for entry in self.finished]
        names = [name for name in (runs[0] if runs else ()) if all(name in each for each in runs)]
        self.totals = {name: _pooled([each[name] for each in runs]) for name in names}
        self.columns = [column for column in _WEIGHTS if any(column.key in each[""] for each in runs)]
        summaries = [entry.summary for entry in self.finished if entry.summary]
        notes = Counter(note for each in summaries for note in each.notes)
        self.common_notes = [*dict.fromkeys(text for each in summaries for text in each.advice)]
        self.common_notes += [note for note, count in notes.items() if count == len(summaries)]

    @property
    def headline(self) -> str:
        counts = Counter(entry.status for entry in self.entries)
        return f"{counted(len(self.entries), 'recording')}: " + ", ".join(f"{n} {name}" for name, n in counts.items())

    def notes_of(self, entry: Entry) -> list[str]:
        return [note for note in (entry.summary.notes if entry.summary else ()) if note not in self.common_notes]

    def text(self) -> str:
        lines, shown = [], self.finished[:_LISTED]
        if shown:
            cells = [["Most problems first", *(column.label for column in self.columns)]]
            for name, runs in [*((entry.name, entry.runs) for entry in shown), ("all together", self.totals)]:
                for run, values in runs.items():
                    title = f"    {run}" if run else f"  {name}"
                    cells.append([printable(title), *(column.format(values) for column in self.columns)])
            lines += ["", *aligned(cells)]
        if len(self.finished) > len(shown):
            lines.append(f"  ({len(self.finished) - len(shown)} with fewer problems are left out; --report has all)")
        remarks = [f"{entry.name}: {text}" for entry in shown for text in (*entry.problems, *self.notes_of(entry))]
        remarks += [f"Note: {note}" for note in self.common_notes]
        failures = [f"Failed: {entry.name}: {entry.problems[0]}" for entry in self.failed]
        for block in filter(None, (remarks, failures, [self.headline])):
            lines += ["", *map(printable, block)]
        return "\n".join(lines)

    def json(self) -> str:
        document = {
            "version": RANKING_VERSION,
            "benchmark": "fleet",
            "totals": nulled(self.totals.get("", {})),
            "compared": {name: nulled(values) for name, values in self.totals.items() if name},
            "recordings": [_document(entry) for entry in self.entries],
        }
        return json.dumps(document, indent=2, allow_nan=False) + "\n"

    def html(self, path: Path) -> str:
        """`path` is where the page will lie, for its links."""

        def link(target: Path) -> str:
            return "./" + quote(os.fsencode(os.path.relpath(target.resolve(), path.resolve().parent)))

        return render("ranking.html", ranking=self, link=link)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """A file's name may hold line breaks, a terminal's escapes and bytes that are no text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _document(entry: Entry) -> dict[str, Any]:
    document: dict[str, Any] = {"name": entry.name, "source": str(entry.source), "status": entry.status}
    if entry.summary and entry.summary.error:
        return document | {"error": entry.summary.error, "log": entry.summary.log}
    if entry.summary:
        document |= {"problems": entry.summary.problem_rate, "outputs": {k: str(v) for k, v in entry.outputs.items()}}
        document |= {key: value for key, value in asdict(entry.summary).items() if key not in ("error", "log")}
    return document


def _pooled(rows: list[Values]) -> Values:
    pooled = {}
    for (key, *_), weight in _WEIGHTS.items():
        if known := [row for row in rows if key in row]:
            total = sum(row.get(weight, 0) for row in known) if weight else 1
            pooled[key] = sum(row[key] * row.get(weight, 1) for row in known) / total if total else math.nan
    return pooled

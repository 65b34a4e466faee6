"""The outcome of an evaluation, and its forms as text and JSON."""

import heapq
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sceneflow_perception.evaluation.metrics import Tally, nulled
from sceneflow_perception.interrupts import stopped_after

JSON_VERSION = 1
ESTIMATE, NO_MOTION, EGO_ONLY = "estimate", "no_motion", "ego_motion_only"
BASELINE_NAMES = {NO_MOTION: "no motion", EGO_ONLY: "ego-motion only"}
WORST_FRAMES = 4
FAULT_COLORS = {
    "static points": "#7d8894",
    "unknown points": "#b05fd3",
    "moving points": "#ff7a00",
    "label of a mover": "#0a9648",
    "other label": "#9ccfb0",
    "listed object": "#1565c0",
    "the fault": "#e0162b",
}
_LISTED = 6  # faults in a terminal

Values = dict[str, float]
Pictures = Callable[[], dict[str, np.ndarray]]
"""Draws a frame's pictures, by caption. Only a report calls it."""


class Column(NamedTuple):
    key: str
    heading: str
    unit: str
    """Empty for a count."""
    higher_is_better: bool | None = False
    """None where neither is."""

    @property
    def label(self) -> str:
        return f"{self.heading} ({self.unit})" if self.unit else self.heading

    def format(self, values: Mapping[str, float]) -> str:
        value = values.get(self.key, math.nan)
        decimals = 3 if self.unit in ("m", "°", "0-1", "of speed") else 2 if self.unit else 0
        return "-" if math.isnan(value) else f"{value:.{decimals}f}"


class Table(NamedTuple):
    title: str
    columns: tuple[Column, ...]
    explanation: str = ""


class Breakdown(NamedTuple):
    """The estimator's figures for each group of movers."""

    key: str
    table: Table
    groups: dict[str, Values]


class Row(NamedTuple):
    name: str
    values: Values
    group: str = ""
    estimate: bool = True
    """As against a baseline or a paper's row."""


class FrameScore(NamedTuple):
    name: str
    position: float
    """Along the plots' horizontal axis."""
    values: dict[str, Values]
    """By method: ESTIMATE and the baselines."""


@dataclass
class Scorecard:
    title: str
    facts: dict[str, Any]
    """What was run on what: `benchmark`, `source`, `estimator` and more."""
    tables: list[Table]
    values: dict[str, Values]
    """By method: ESTIMATE and the baselines."""
    frames: list[FrameScore]
    axis: str
    """What the frames' positions are."""
    plotted: list[Column]
    worst: list[tuple[str, Pictures]]
    published: dict[str, Values] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    headlines: list[Column] | None = None
    """By default, those that are plotted."""
    leading: list[Table] = field(default_factory=list)
    """The tables that come first, with the breakdowns and the faults."""
    breakdowns: list[Breakdown] = field(default_factory=list)
    faults: list[dict[str, Any]] | None = None
    """The worst first. None if none were looked for."""
    compared: dict[str, "Scorecard"] = field(default_factory=dict)
    """Other estimators or settings on the same data, by name."""

    @property
    def metrics(self) -> Values:
        return self.values.get(ESTIMATE, {})

    @property
    def runs(self) -> dict[str, "Scorecard"]:
        """By name. Among bags of results, the first goes by its path as the others do."""
        alone = all(each.facts["source"] == self.facts["source"] for each in self.compared.values())
        return {self.facts["estimator" if alone else "source"]: self, **self.compared}

    @property
    def shown_facts(self) -> dict[str, Any]:
        return {name.replace("_", " "): value for name, value in self.facts.items() if name != "benchmark"}

    @property
    def shown_notes(self) -> list[str]:
        """One that holds for only some runs has their names."""
        runs: dict[str, list[str]] = defaultdict(list)
        for name, card in self.runs.items():
            for note in card.notes:
                runs[note].append(name)
            if (covers := card.facts.get("covers")) != self.facts.get("covers"):
                runs[f"it covers {covers}, so its figures count other movers and points"].append(name)
        return [note if len(names) >= len(self.runs) else f"{', '.join(names)}: {note}" for note, names in runs.items()]

    def leading_tables(self) -> list[tuple[Table, list[Row]]]:
        """With their rows, and without the columns and rows that have no figure."""
        rows: dict[Table, list[Row]] = defaultdict(list)
        for name, card in self.runs.items():
            for _, table, groups in card.breakdowns:
                rows[table] += [Row(name, values, group) for group, values in groups.items()]
        broken_down = (_filled(table, sorted(each, key=lambda row: row.group)) for table, each in rows.items())
        return [*self._filled_tables(self.leading), *(each for each in broken_down if each[1])]

    def other_tables(self) -> list[tuple[Table, list[Row]]]:
        return self._filled_tables(self.tables)

    def text(self) -> str:
        lines = [self.title, *(f"  {name}: {value}" for name, value in self.shown_facts.items())]
        lines += self._table_lines(self.leading_tables())
        for name, card in self.runs.items():
            if faults := card.faults:
                title = f"Faults of {name}" if self.compared else "Faults"
                lines += ["", f"{title}: {len(faults)}" + f", and the worst {_LISTED} are" * (len(faults) > _LISTED)]
                lines += [f"  {describe_fault(fault)}" for fault in faults[:_LISTED]]
        lines += self._table_lines(self.other_tables())
        return "\n".join([*lines, *([""] if self.shown_notes else []), *(f"Note: {note}" for note in self.shown_notes)])

    def json(self) -> str:
        """Every column has its key; a figure that could not be measured is null."""
        document = {"version": JSON_VERSION, **self._document()}
        if self.compared:
            document["compared"] = {name: card._document() for name, card in self.compared.items()}
        return json.dumps(document, indent=2, allow_nan=False) + "\n"

    def _document(self) -> dict[str, Any]:
        blank = {column.key: math.nan for table in (*self.leading, *self.tables) for column in table.columns}
        return {
            **self.facts,
            "metrics": nulled(blank | self.metrics),
            **{key: {name: nulled(each) for name, each in groups.items()} for key, _, groups in self.breakdowns},
            **({} if self.faults is None else {"faults": self.faults}),
            "baselines": {method: nulled(blank | self.values.get(method, {})) for method in BASELINE_NAMES},
            "published": self.published,
            "notes": self.notes,
            "per_frame": [{"name": frame.name, **nulled(frame.values[ESTIMATE])} for frame in self.frames],
        }

    def _filled_tables(self, tables: list[Table]) -> list[tuple[Table, list[Row]]]:
        rows = [Row(name, card.metrics) for name, card in self.runs.items()]
        rows += [Row(name, self.values.get(method, {}), estimate=False) for method, name in BASELINE_NAMES.items()]
        published = [Row(name, values, estimate=False) for name, values in self.published.items()]
        return [each for each in (_filled(table, rows, published) for table in tables) if each[1]]

    def row_name(self, row: Row) -> str:
        return f"{row.group}: {row.name}" if row.group and self.compared else row.group or row.name

    def _table_lines(self, tables: list[tuple[Table, list[Row]]]) -> list[str]:
        lines = []
        for table, rows in tables:
            cells = [[table.title, *(column.label for column in table.columns)]]
            cells += [[f"  {self.row_name(row)}", *(each.format(row.values) for each in table.columns)] for row in rows]
            lines += ["", *aligned(cells)]
        return lines


def aligned(cells: list[list[str]]) -> list[str]:
    """A table's lines, with names on the left and figures on the right."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells]


def describe_fault(fault: Mapping[str, Any]) -> str:
    span = " ({frames} frames from {start:.1f} to {end:.1f} s)" * (fault["frames"] > 1)
    return ("{time:.2f} s, {kind}: {subject}, {place}, {text}" + span).format_map(fault)


def _filled(table: Table, measured: list[Row], published: Iterable[Row] = ()) -> tuple[Table, list[Row]]:
    columns = tuple(column for column in table.columns if _any_known([row.values for row in measured], [column]))
    return table._replace(columns=columns), [
        row for row in (*measured, *published) if _any_known([row.values], columns)
    ]


class Ledger:
    """Gathers the tallies of frame after frame, keeping the pictures of the worst few only."""

    def __init__(self) -> None:
        self.frames: list[FrameScore] = []
        self._totals: dict[str, Tally] = defaultdict(Tally)
        self._worst: dict[Column, list[tuple[float, int, str, Pictures]]] = defaultdict(list)
        self._warnings: Counter[str] = Counter()

    def add(
        self, name: str, position: float, tallies: Mapping[str, Tally], ranking: Iterable[Column], pictures: Pictures
    ) -> None:
        """The frame competes to be among the worst by the first column of `ranking` that it has a figure for."""
        values = {method: tally.means() for method, tally in tallies.items()}
        self.frames.append(FrameScore(name, position, values))
        for method, tally in tallies.items():
            self._totals[method].merge(tally)
        if column := next((column for column in ranking if _any_known([values[ESTIMATE]], [column])), None):
            caption = f"{name}: {column.heading} {column.format(values[ESTIMATE])} {column.unit}"
            heapq.heappush(self._worst[column], (values[ESTIMATE][column.key], len(self.frames), caption, pictures))
            if len(self._worst[column]) > WORST_FRAMES:
                heapq.heappop(self._worst[column])

    def warn(self, *warnings: str) -> None:
        self._warnings.update(warnings)

    def values(self) -> dict[str, Values]:
        return {method: tally.means() for method, tally in self._totals.items()}

    def worst(self, ranking: Iterable[Column]) -> list[tuple[str, Pictures]]:
        heap = next((self._worst[column] for column in ranking if column in self._worst), [])
        return [(caption, pictures) for _, _, caption, pictures in sorted(heap, reverse=True)]

    def notes(self) -> list[str]:
        cut = [f"interrupted: these figures cover only the first {part}"] if (part := stopped_after()) else []
        return cut + [
            f"{text} ({count} {'frames' if count > 1 else 'frame'})" for text, count in self._warnings.items()
        ]


def _any_known(rows: Iterable[Values], columns: Iterable[Column]) -> bool:
    return any(not math.isnan(row.get(column.key, math.nan)) for row in rows for column in columns)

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

Values = dict[str, float]
Pictures = Callable[[], dict[str, np.ndarray]]
"""Draws a frame's pictures, by caption. Only a report calls it."""


class Column(NamedTuple):
    key: str
    heading: str
    unit: str
    higher_is_better: bool = False

    @property
    def label(self) -> str:
        return f"{self.heading} ({self.unit})"

    def format(self, values: Mapping[str, float]) -> str:
        value = values.get(self.key, math.nan)
        return "-" if math.isnan(value) else f"{value:.{3 if self.unit in ('m', '°', '0-1') else 2}f}"


class Table(NamedTuple):
    title: str
    columns: tuple[Column, ...]
    explanation: str = ""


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

    @property
    def metrics(self) -> Values:
        return self.values.get(ESTIMATE, {})

    @property
    def shown_facts(self) -> dict[str, Any]:
        return {name.replace("_", " "): value for name, value in self.facts.items() if name != "benchmark"}

    def filled_tables(self) -> list[tuple[Table, dict[str, Values]]]:
        """The tables with their rows by name, without the columns and rows that have no figure."""
        measured = {BASELINE_NAMES.get(method, self.facts["estimator"]): row for method, row in self.values.items()}
        filled = []
        for table in self.tables:
            columns = tuple(column for column in table.columns if _any_known(measured.values(), [column]))
            rows = {name: row for name, row in (measured | self.published).items() if _any_known([row], columns)}
            if columns:
                filled.append((table._replace(columns=columns), rows))
        return filled

    def text(self) -> str:
        lines = [self.title, *(f"  {name}: {value}" for name, value in self.shown_facts.items())]
        for table, rows in self.filled_tables():
            cells = [[table.title, *(column.label for column in table.columns)]]
            cells += [[f"  {name}", *(column.format(row) for column in table.columns)] for name, row in rows.items()]
            first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
            lines += ["", *("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)]
        return "\n".join([*lines, *([""] if self.notes else []), *(f"Note: {note}" for note in self.notes)])

    def json(self) -> str:
        """Every column has its key; a figure that could not be measured is null."""
        blank = {column.key: math.nan for table in self.tables for column in table.columns}
        document = {
            "version": JSON_VERSION,
            **self.facts,
            "metrics": nulled(blank | self.metrics),
            "baselines": {method: nulled(blank | self.values.get(method, {})) for method in BASELINE_NAMES},
            "published": self.published,
            "notes": self.notes,
            "per_frame": [{"name": frame.name, **nulled(frame.values[ESTIMATE])} for frame in self.frames],
        }
        return json.dumps(document, indent=2, allow_nan=False) + "\n"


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

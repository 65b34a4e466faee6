"""A paper's figures beside the measured ones, and the verdict."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import groupby
from typing import Any, NamedTuple

from sceneflow_perception.evaluation.paper_data import DATA_SETS
from sceneflow_perception.evaluation.papers import COLUMNS, Experiment, Paper
from sceneflow_perception.evaluation.scorecard import JSON_VERSION

# Per cent of the paper's error. Given weights differ by the device's arithmetic, a new run also by its seed.
CHECKPOINT_TOLERANCE, TRAINING_TOLERANCE = 1.0, 5.0
REPRODUCED, DIFFERS, UNDECIDED = "reproduced", "not reproduced", "no verdict"


class Figure(NamedTuple):
    metric: str
    paper: float | None
    ours: float | None
    difference: float | None = None
    tolerance: float | None = None
    within: bool | None = None
    """None where the two may not be compared."""


@dataclass
class Outcome:
    experiment: Experiment
    tolerance: float = CHECKPOINT_TOLERANCE
    """Per cent of the paper's error."""
    weights: str | None = None
    metrics: dict[str, float | None] | None = None
    obstacle: str | None = None
    """Why it has no metrics."""
    doubts: list[str] = field(default_factory=list)
    """Why its metrics do not compare with the paper's."""
    notes: list[str] = field(default_factory=list)

    def figures(self) -> Iterator[Figure]:
        for key, printed in self.experiment.figures.items():
            paper, ours = self.experiment.values.get(key), (self.metrics or {}).get(key)
            if printed is None or paper is None or self.metrics is None or self.doubts:
                yield Figure(key, paper, ours)
                continue
            error = 100 - paper if COLUMNS[key].higher_is_better else paper
            rounding = 10.0 ** int(Decimal(printed).as_tuple().exponent) / 2
            allowed, difference = rounding + error * self.tolerance / 100, None if ours is None else ours - paper
            yield Figure(key, paper, ours, difference, allowed, difference is not None and abs(difference) <= allowed)


@dataclass
class PaperTable:
    paper: Paper
    outcomes: list[Outcome]

    def verdict(self) -> tuple[str, str]:
        """And its reason."""
        judged = [each.within for outcome in self.outcomes for each in outcome.figures() if each.within is not None]
        if not all(judged):
            return DIFFERS, f"{judged.count(False)} of {len(judged)} compared figures are beyond the tolerance"
        if doubts := dict.fromkeys(doubt for each in self.outcomes for doubt in each.doubts):
            return UNDECIDED, "; ".join(doubts)
        if not judged or any(each.metrics is None and not each.obstacle for each in self.outcomes):
            return UNDECIDED, "the work is unfinished"
        return REPRODUCED, f"all {len(judged)} compared figures are within the tolerance"

    def text(self) -> str:
        cells: list[list[str]] = []
        shown = (each for each in self.outcomes if each.metrics or each.experiment.values)
        for data, outcomes in groupby(shown, lambda each: each.experiment.data):
            cells += [[""] * 7, [DATA_SETS[data].title, "", "Paper", "Ours", "Difference", "Tolerance", ""]]
            cells += [line for outcome in outcomes for line in _cells(outcome)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        aligned = (zip("<<>>>><", line, widths, strict=True) for line in cells)
        lines = ["  ".join(f"{cell:{side}{width}}" for side, cell, width in line).rstrip() for line in aligned]
        blocked = groupby((each for each in self.outcomes if each.obstacle), lambda each: each.obstacle)
        remarks = [f"Not measured ({', '.join(o.experiment.name for o in each)}): {why}" for why, each in blocked]
        remarks += dict.fromkeys(f"Note: {note}" for each in self.outcomes for note in each.notes)
        verdict, reason = self.verdict()
        return "\n".join([self.paper.title, *lines, "", *remarks, f"{verdict.capitalize()}: {reason}"])

    def json(self) -> str:
        verdict, reason = self.verdict()
        document = {"version": JSON_VERSION, "paper": self.paper.title, "verdict": verdict, "reason": reason}
        return json.dumps(document | {"experiments": list(map(_record, self.outcomes))}, indent=2)


def _cells(outcome: Outcome) -> Iterator[list[str]]:
    for row, figure in enumerate(outcome.figures()):
        column = COLUMNS[figure.metric]
        digits = {"m": 4, "px": 3}.get(column.unit, 2)
        numbers = zip((figure.ours, figure.difference, figure.tolerance), ("", "+", ""), strict=True)
        yield [
            "" if row else f"  {outcome.experiment.name}",
            column.label,
            outcome.experiment.figures[figure.metric] or "-",
            *("-" if value is None else f"{value:{sign}.{digits}f}" for value, sign in numbers),
            "beyond" if figure.within is False else "",
        ]


def _record(outcome: Outcome) -> dict[str, Any]:
    experiment = outcome.experiment
    facts = {name: getattr(outcome, name) for name in ("weights", "obstacle", "doubts", "notes")}
    figures = [figure._asdict() for figure in outcome.figures()]
    return {"name": experiment.name, "data": experiment.data, **facts, "figures": figures}

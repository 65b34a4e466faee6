"""A scorecard as one HTML page that needs no other file and no network."""

import base64
import io
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sceneflow_perception.evaluation.pages import render
from sceneflow_perception.evaluation.scorecard import (
    BASELINE_NAMES,
    EGO_ONLY,
    ESTIMATE,
    FAULT_COLORS,
    NO_MOTION,
    Column,
    FrameScore,
    Row,
    Scorecard,
)
from sceneflow_perception.writing.output import Output

_COLORS = {NO_MOTION: "#9aa3ad", EGO_ONLY: "#e08a1e"}
_RUN_COLORS = "#1565c0", "#c2185b", "#0a9648", "#6a3fb5", "#0097a7", "#6d4c41"
_PICTURE_WIDTH = 1000
_MOST_BARS = 5
_LOG_SPREAD = 8  # a baseline this many times the estimate would flatten it on a linear axis

Points = list[tuple[str, np.ndarray, np.ndarray]]
"""Each series' colour, positions and values."""


def write_report(path: str | Path | Output, card: Scorecard, force: bool = False) -> None:
    output = path if isinstance(path, Output) else Output(path, force)
    output.write_text(render_report(card), "\n<!-- ", " -->\n")


def render_report(card: Scorecard) -> str:
    series = _series(card)
    return render(
        "report.html",
        card=card,
        headlines=_measured(card, card.headlines or card.plotted),
        ego_only=card.values.get(EGO_ONLY, {}),
        best=_best,
        legend={each.name: each.color for each in series[::-1]},
        fault_legend={name: color for name, color in FAULT_COLORS.items() if card.breakdowns or "label" not in name},
        plots={
            column.label: _plot(card, column, series)
            for column in _measured(card, card.plotted)
            if _largest(card, column) > 0
        },
        worst={
            run: [(name, {text: _jpeg(picture) for text, picture in draw().items()}) for name, draw in each.worst]
            for run, each in card.runs.items()
        },
    )


class _Series(NamedTuple):
    name: str
    color: str
    frames: list[FrameScore]
    method: str

    def points(self, column: Column) -> tuple[np.ndarray, np.ndarray]:
        values = [frame.values.get(self.method, {}).get(column.key, np.nan) for frame in self.frames]
        return np.array([frame.position for frame in self.frames]), np.array(values, float)


def _series(card: Scorecard) -> list[_Series]:
    """In the order of drawing."""
    runs = zip(card.runs.items(), cycle(_RUN_COLORS))
    estimates = [_Series(name, color, run.frames, ESTIMATE) for (name, run), color in runs]
    baselines = [_Series(BASELINE_NAMES[each], color, card.frames, each) for each, color in _COLORS.items()]
    return [*(each for each in baselines if each.method in card.values), *estimates[::-1]]


def _measured(card: Scorecard, columns: list[Column]) -> list[Column]:
    return [
        each for each in columns if any(np.isfinite(run.metrics.get(each.key, np.nan)) for run in card.runs.values())
    ]


def _best(column: Column, row: Row, rows: list[Row]) -> bool:
    """Whether a run has the best figure of its group, and another has a worse."""
    shown = {column.format(each.values) for each in rows if each.estimate and each.group == row.group} - {"-"}
    if not row.estimate or len(shown) < 2 or column.higher_is_better is None:
        return False
    return column.format(row.values) == (max if column.higher_is_better else min)(shown, key=float)


def _largest(card: Scorecard, column: Column) -> float:
    return float(np.nanmax([row.get(column.key, 0) for run in card.runs.values() for row in run.values.values()]))


def _plot(card: Scorecard, column: Column, series: list[_Series]) -> str:
    """One measure frame by frame. The page holds the legend, so that names stay text."""
    figure = Figure(figsize=(5.6, 2.5))
    axes = figure.add_axes((0.125, 0.19, 0.86, 0.775))  # a layout engine would draw it twice
    points = [(each.color, *each.points(column)) for each in series]
    if card.axis.startswith("time") or len(card.frames) > _MOST_BARS:
        _draw_curves(axes, points, joined=card.axis.startswith("time"))
        if _largest(card, column) > _LOG_SPREAD * card.metrics.get(column.key, 0) > 0 and card.values.get(
            NO_MOTION, {}
        ).get(column.key):
            axes.set_yscale("log", nonpositive="mask")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.tick_params(axis="y", which="minor", labelleft=False)
    else:
        _draw_bars(axes, points, column)
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, 1.12 * max(np.nanmax(values, initial=0) for *_, values in points))
    axes.set_xlabel(card.axis)
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="#e6e9ed")
    axes.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=160, metadata={"Software": None})
    return _data_uri("png", picture.getvalue())


def _draw_curves(axes: Axes, points: Points, joined: bool) -> None:
    for color, positions, values in points:
        axes.plot(positions, values, ".-" if joined else ".", color=color, markersize=3, linewidth=1.2)
    positions = np.concatenate([positions for _, positions, _ in points])
    margin = 0.02 * np.ptp(positions) or 1
    axes.set_xlim(positions.min() - margin, positions.max() + margin)
    axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=not joined))


def _draw_bars(axes: Axes, points: Points, column: Column) -> None:
    width = 0.81 / len(points)
    for order, (color, _, values) in enumerate(points):
        places = np.arange(len(values)) + width * ((len(points) - 1) / 2 - order)
        bars = axes.bar(places, values, 0.93 * width, color=color)
        axes.bar_label(bars, [column.format({column.key: value}) for value in values], fontsize=7)
    axes.set_xticks(range(len(points[-1][1])), [f"{position:g}" for position in points[-1][1]])


def _jpeg(picture: np.ndarray) -> str:
    scale = min(1.0, _PICTURE_WIDTH / picture.shape[1])
    small = cv2.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return _data_uri("jpeg", cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes())


def _data_uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"

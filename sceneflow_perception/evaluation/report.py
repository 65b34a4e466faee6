"""A scorecard as one HTML page that needs no other file and no network."""

import base64
import io
from importlib import resources
from pathlib import Path

import cv2
import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sceneflow_perception.evaluation.scorecard import BASELINE_NAMES, EGO_ONLY, ESTIMATE, NO_MOTION, Column, Scorecard
from sceneflow_perception.writing.output import Output

_COLORS = {NO_MOTION: "#9aa3ad", EGO_ONLY: "#e08a1e", ESTIMATE: "#1565c0"}  # in the order of drawing
_PICTURE_WIDTH = 1000
_MOST_BARS = 5
_LOG_SPREAD = 8  # a baseline this many times the estimate would flatten it on a linear axis


def write_report(path: str | Path | Output, card: Scorecard, force: bool = False) -> None:
    output = path if isinstance(path, Output) else Output(path, force)
    output.write_text(render_report(card), "\n<!-- ", " -->\n")


def render_report(card: Scorecard) -> str:
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    plotted = [column for column in card.plotted if np.isfinite(card.metrics.get(column.key, np.nan))]
    return template.render(
        card=card,
        headlines=[(column, card.values.get(EGO_ONLY, {})) for column in plotted],
        legend={BASELINE_NAMES.get(method, card.facts["estimator"]): _COLORS[method] for method in card.values},
        plots={column.label: _plot(card, column) for column in plotted if _largest(card, column) > 0},
        worst=[(name, {text: _jpeg(picture) for text, picture in draw().items()}) for name, draw in card.worst],
    )


def _largest(card: Scorecard, column: Column) -> float:
    return float(np.nanmax([row.get(column.key, 0) for row in card.values.values()]))


def _plot(card: Scorecard, column: Column) -> str:
    """One measure frame by frame. The page holds the legend, so that names stay text."""
    figure = Figure(figsize=(5.6, 2.5), layout="constrained")
    axes = figure.subplots()
    positions = np.array([frame.position for frame in card.frames])
    series = {
        method: np.array([frame.values.get(method, {}).get(column.key, np.nan) for frame in card.frames])
        for method in _COLORS
    }
    if card.axis.startswith("time") or len(positions) > _MOST_BARS:
        _draw_curves(axes, positions, series, joined=card.axis.startswith("time"))
        if _largest(card, column) > _LOG_SPREAD * card.metrics[column.key] > 0:
            axes.set_yscale("log", nonpositive="mask")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.tick_params(axis="y", which="minor", labelleft=False)
    else:
        _draw_bars(axes, positions, series, column)
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, 1.12 * max(np.nanmax(values, initial=0) for values in series.values()))
    axes.set_xlabel(card.axis)
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="#e6e9ed")
    axes.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=160, metadata={"Software": None})
    return _data_uri("png", picture.getvalue())


def _draw_curves(axes: Axes, positions: np.ndarray, series: dict[str, np.ndarray], joined: bool) -> None:
    for method, values in series.items():
        axes.plot(positions, values, ".-" if joined else ".", color=_COLORS[method], markersize=3, linewidth=1.2)
    margin = 0.02 * np.ptp(positions) or 1
    axes.set_xlim(positions.min() - margin, positions.max() + margin)
    axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=not joined))


def _draw_bars(axes: Axes, positions: np.ndarray, series: dict[str, np.ndarray], column: Column) -> None:
    for order, (method, values) in enumerate(series.items()):
        bars = axes.bar(np.arange(len(values)) + 0.27 * (1 - order), values, 0.25, color=_COLORS[method])
        axes.bar_label(bars, [column.format({column.key: value}) for value in values], fontsize=7)
    axes.set_xticks(range(len(positions)), [f"{position:g}" for position in positions])


def _jpeg(picture: np.ndarray) -> str:
    scale = min(1.0, _PICTURE_WIDTH / picture.shape[1])
    small = cv2.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return _data_uri("jpeg", cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes())


def _data_uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"

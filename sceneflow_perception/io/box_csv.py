"""Users' own labels: a CSV with a row for each box in each sweep."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.boxes import Box, FrameLabels, kind_by_size, kind_of, upright

_TIMES = ("stamp_ns", "stamp", "sweep")
_NUMBERS = ("x", "y", "z", "length", "width", "height", "yaw")
_KNOWN = {*_TIMES, *_NUMBERS, "id", "class", "frame_id", "confirmed"}
_ALIASES = {"track": "id", "track_id": "id", "label": "class", "category": "class", "timestamp": "stamp"}
_ANSWERS = {"": None} | dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "false", "no"), False)
_LONGEST_BOX = 100  # metres; more is in centimetres or millimetres


def read_box_csv(file: Path, stamps: Sequence[int]) -> dict[int, FrameLabels]:
    """The labels by the stamp of their sweep, given the stamps of all the recording's sweeps."""
    frames: dict[int, FrameLabels] = {}
    sweeps = np.array(stamps)
    tolerance = float(np.median(np.abs(np.diff(sweeps)))) / 2 if len(sweeps) > 1 else 0.0
    for line, row in _rows(file):
        try:
            labels = frames.setdefault(_sweep(row, sweeps, tolerance), FrameLabels(frame_id=row.get("frame_id", "")))
            if not any(row[name] for name in ("id", *_NUMBERS)):
                continue  # a labelled sweep with nothing in it
            box = _box(row)
            if box.track in labels.boxes:
                raise ValueError(
                    f"id {box.track} comes twice in one sweep; check the ids, and that no stamp is rounded"
                )
            if labels.frame_id != row.get("frame_id", ""):
                raise ValueError("the boxes of one sweep differ in frame_id; give them in one frame")
            labels.boxes[box.track] = box
        except ValueError as error:
            raise SceneFlowError(f"{file}, line {line}: {error}") from None
    if not frames:
        raise SceneFlowError(f"{file} has no rows under its header; add one for each box in each sweep")
    return frames


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells by column. A title above the header is passed over."""
    lines = unicodedata.normalize("NFKC", file.read_text(encoding="utf-8-sig", errors="replace")).splitlines()
    headers = [
        (number, delimiter, [_column(cell) for cell in line.split(delimiter)])
        for number, line in enumerate(lines[:20], 1)
        for delimiter in ",;\t"
    ]
    start, delimiter, names = max(headers, key=lambda each: len(_KNOWN.intersection(each[2])), default=(0, ",", []))
    missing = [name for name in ("id", *_NUMBERS) if name not in names]
    if missing := ["stamp (or stamp_ns or sweep)"] * set(_TIMES).isdisjoint(names) + missing:
        raise SceneFlowError(
            f"{file} has no column {', '.join(missing)}; save it as UTF-8 CSV, with those in its header"
        )
    if twice := [name for name in _KNOWN if names.count(name) > 1]:
        raise SceneFlowError(f"{file} has two columns for {min(twice)}; keep one")
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    for cells in ([cell.strip() for cell in row] for row in reader):
        if any(cells[len(names) :]):
            raise SceneFlowError(
                f"{file}, line {start + reader.line_num} has more cells than the header; use decimal points, "
                f"and quote text that holds {delimiter!r}"
            )
        if any(cells) and not cells[0].startswith("#") and list(map(_column, cells)) != names:
            yield start + reader.line_num, dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))


def _column(heading: str) -> str:
    name = "_".join(re.findall(r"[a-z0-9]+", re.sub(r"[(\[](m|s|rad)[)\]]", "", heading.lower())))
    return _ALIASES.get(name, name)


def _number(row: dict[str, str], name: str) -> float:
    try:
        if math.isfinite(value := float(row[name].replace(",", ".").replace("\N{MINUS SIGN}", "-"))):
            return value
    except ValueError:
        pass
    raise ValueError(f"expected a number for {name}, got {row[name][:40]!r}")


def _sweep(row: dict[str, str], stamps: np.ndarray, tolerance: float) -> int:
    name = next(name for name in _TIMES if name in row)
    value = _number(row, name)
    if name == "sweep":
        if not (value.is_integer() and 0 <= value < len(stamps)):
            raise ValueError(f"there is no sweep {row[name]}; the recording's count from 0 to {len(stamps) - 1}")
        return int(stamps[int(value)])
    gaps = np.abs(stamps - value * (1e9 if name == "stamp" else 1))
    if gaps.min() > tolerance:
        raise ValueError(
            f"no sweep is near {name} {row[name]}; use the clouds' header stamps, which run from "
            f"{stamps.min() / 1e9:.3f} to {stamps.max() / 1e9:.3f} s, as stamp in seconds or as stamp_ns"
        )
    return int(stamps[gaps.argmin()])


def _box(row: dict[str, str]) -> Box:
    values = np.array([_number(row, name) for name in _NUMBERS])
    centre, size, yaw = values[:3], values[3:6], values[6]
    if not (row["id"] and row["id"].isprintable()):
        raise ValueError("the box has no readable id; give each thing one that it keeps from sweep to sweep")
    if not 0 < size.min() <= size.max() < _LONGEST_BOX:
        raise ValueError(f"a box of {' x '.join(f'{side:g}' for side in size)} cannot be; give its size in metres")
    if abs(yaw) > 2 * np.pi + 0.01:
        raise ValueError(f"a yaw of {yaw:g} is more than a turn; give it in radians")
    if (confirmed := row.get("confirmed", "").lower()) not in _ANSWERS:
        raise ValueError(f"expected 1, 0 or nothing for confirmed, got {confirmed[:40]!r}")
    kind = kind_of(row.get("class", "")) or kind_by_size(size)
    return Box(row["id"], kind, upright(centre, yaw), size, confirmed=_ANSWERS[confirmed])

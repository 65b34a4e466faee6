"""Scores that count each labelled mover once a result, however few points it has, and each ghost."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sceneflow_perception.evaluation.faults import GHOST, ID_SWITCH, MISMEASURED, MISSED, SPLIT, Fault
from sceneflow_perception.evaluation.level_scene import LevelScene, horizontal
from sceneflow_perception.evaluation.scorecard import Breakdown, Column, Table, Values
from sceneflow_perception.frames import MOVING, STATIC
from sceneflow_perception.io.boxes import OTHER, PERSON, VEHICLE, Box, PointIndex

REACH = 40  # metres
MIN_POINTS = 15
MIN_SPEED = 0.8  # m/s
_AT_REST = 0.4  # m/s by which parked boxes jitter
_MARGIN = _CLEARANCE = 0.25  # metres around a box, and above its floor
_RANGES = tuple(pairwise(range(0, REACH + 1, 10)))
_CELL, _CLUSTER_GAP = 0.25, 4  # metres, and cells
_TOLERATED_ERROR, _TOLERATED_SHARE = 0.6, 0.2  # m/s, and of the speed: a fault exceeds both
_CALLED = {"found": "called moving", "static": "called static"}

TRACKED, FOUND = Column("tracked", "Tracked", "0-1", True), Column("found", "Found", "0-1", True)
FALSE_OBJECTS = Column("false_objects", "Ghosts", "per result")
ID_SWITCHES = Column("id_switches", "Id switches", "0-1")
OBJECT_ERROR = Column("object_error", "Velocity error", "m/s")
FALSE_MOVERS = Column("false_movers", "Ghost clusters", "per result")
MOVERS, _MOVER_ERROR = Column("movers", "Movers", "", None), Column("mover_error", "Point error", "of speed")
TABLES = [
    Table(
        "Objects",
        (MOVERS, TRACKED, FALSE_OBJECTS, ID_SWITCHES, Column("split", "Split", "0-1"), OBJECT_ERROR),
        f"A mover is one labelled box in one result, at {MIN_SPEED} m/s or more, within {REACH} m and with "
        f"{MIN_POINTS} points or more. It is tracked if an object lies in its box. A ghost is an object that moves "
        "where no label does, so it may be a mover that the labels miss. "
        "The velocity error is the median over tracked movers.",
    ),
    Table(
        "Movers' points",
        (
            FOUND,
            Column("static", "Called static", "0-1"),
            Column("absent", "Absent", "0-1"),
            _MOVER_ERROR,
            FALSE_MOVERS,
        ),
        "A mover is found if half of its points are called moving, and absent if the result has under 30 % of them. "
        "The point error is their velocity error over the true speed: calling them static or unknown scores 1.",
    ),
]
_BROKEN_DOWN = MOVERS, TRACKED, FALSE_OBJECTS, ID_SWITCHES, OBJECT_ERROR, FOUND, _MOVER_ERROR


class _Mover(NamedTuple):
    kind: str
    range: float
    speed: float
    verdict: str
    point_error: float
    tracked: float = np.nan
    """Like those below, NaN where the result has no list of objects."""
    switched: float = np.nan
    split: float = np.nan
    object_error: float = np.nan


class _Frame(NamedTuple):
    movers: list[_Mover]
    false_movers: list[float]
    """Their ranges."""
    false_objects: list[float] | None


def body_rows(box: Box, index: PointIndex) -> np.ndarray:
    return index.rows(box, _MARGIN, _CLEARANCE)


class MoverScores:
    def __init__(self) -> None:
        self._frames: list[_Frame] = []
        self._last_ids: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._frames)

    def add(self, scene: LevelScene) -> tuple[Values, list[Fault]]:
        """The frame's own figures, and its faults."""
        faults: list[Fault] = []
        movers = [self._score(scene, box, count, faults) for box, count in _movers(scene)]
        ghosts, clusters = list(_false_objects(scene)), list(_false_movers(scene))
        faults += ghosts
        faults += [each for each in clusters if all(horizontal(each.centre - g.centre) > 3 for g in ghosts)]
        ghost_ranges, cluster_ranges = ([float(horizontal(f.centre)) for f in each] for each in (ghosts, clusters))
        self._frames.append(_Frame(movers, cluster_ranges, None if scene.objects is None else ghost_ranges))
        return _figures(self._frames[-1:]), faults

    def figures(self) -> Values:
        return _figures(self._frames)

    def breakdowns(self) -> list[Breakdown]:
        movers = [mover for frame in self._frames for mover in frame.movers]
        kinds = sorted({mover.kind for mover in movers})
        by_class = {kind: _mover_figures([each for each in movers if each.kind == kind]) for kind in kinds}
        by_range = {f"{near}-{far} m": _figures(self._frames, near, far) for near, far in _RANGES}
        return [
            Breakdown("by_class", Table("By class", _BROKEN_DOWN), by_class),
            Breakdown("by_range", Table("By range", _BROKEN_DOWN), by_range),
        ]

    def _score(self, scene: LevelScene, box: Box, count: int, faults: list[Fault]) -> _Mover:
        def fault(kind: str, text: str, error: float) -> None:
            faults.append(Fault(kind, f"{box.kind} {box.track[:8]}", text, box.centre, error))

        verdict, point_error = _verdict(scene, box, count)
        mover = _Mover(box.kind, float(horizontal(box.centre)), box.speed, verdict, point_error)
        tolerated, speed = max(_TOLERATED_ERROR, _TOLERATED_SHARE * box.speed), f"moves at {box.speed:.1f} m/s"
        points = f"its points are {_CALLED.get(verdict, verdict)}"
        if scene.objects is None:
            if verdict != "found":
                fault(MISSED, f"{speed}, but {points}", box.speed)
            elif point_error > tolerated:
                fault(MISMEASURED, f"{speed}, and its points are off by {point_error:.1f} m/s", point_error)
            return mover
        if not (hits := [scene.objects[row] for row in scene.object_index.rows(box, 0.5)]):
            fault(MISSED, f"{speed}, but is not listed" + f"; {points}" * scene.with_points, box.speed)
            return mover._replace(tracked=0, switched=0, split=0)
        best = min(hits, key=lambda each: float(np.linalg.norm(each.centre - box.centre)))
        last_id, self._last_ids[box.track] = self._last_ids.get(box.track, best.id), best.id
        error, split = float(horizontal(best.velocity - box.velocity)), len(hits) > 1 and box.kind == VEHICLE
        if error > tolerated:
            fault(MISMEASURED, f"{speed}, and object {best.id} is off by {error:.1f} m/s", error)
        elif verdict == "static":
            fault(MISMEASURED, f"{speed} and is listed, but {points}", 0)
        if last_id != best.id:
            fault(ID_SWITCH, f"was object {last_id} and is now {best.id}", 0)
        if split:
            fault(SPLIT, f"is listed as objects {' and '.join(str(each.id) for each in hits)}", 0)
        return mover._replace(tracked=1, switched=last_id != best.id, split=split, object_error=error)


def _movers(scene: LevelScene) -> Iterator[tuple[Box, int]]:
    """The boxes that a result answers for, and how many of the sweep's points each has."""
    assert scene.labels is not None
    index = PointIndex(scene.labels.points)
    for box in scene.labels.boxes:
        if (
            box.speed >= MIN_SPEED
            and box.confirmed is not False
            and box.kind != OTHER
            and horizontal(box.centre) < REACH
        ):
            body = scene.labels.points[body_rows(box, index)]
            if len(body) >= MIN_POINTS and (scene.coverage is None or scene.coverage.holds(body).mean() >= 0.8):
                yield box, len(body)


def _verdict(scene: LevelScene, box: Box, count: int) -> tuple[str, float]:
    """What most of a box's points are called, and their mean error in m/s."""
    own = body_rows(box, scene.index)
    if len(own) < 0.3 * count:
        return "absent", box.speed
    codes = {"found": MOVING, "static": STATIC}
    verdict = next((name for name, code in codes.items() if np.mean(scene.verdicts[own] == code) >= 0.5), "unknown")
    return verdict, float(horizontal(np.nan_to_num(scene.velocity[own]) - box.velocities(scene.points[own])).mean())


def _unexplained(scene: LevelScene, points: np.ndarray, margin: float) -> np.ndarray:
    """Which points lie where the labels are complete, and over `margin` from anything that may be moving."""
    assert scene.labels is not None
    alone, index = horizontal(points) < REACH, PointIndex(points)
    if scene.labels.view:
        alone &= scene.labels.view.holds(points)
    for box in scene.labels.boxes:
        if box.kind == PERSON or not box.speed < _AT_REST:
            alone[index.rows(box, margin)] = False
    return alone


def _false_objects(scene: LevelScene) -> Iterator[Fault]:
    objects = scene.objects or []
    centres = np.reshape([each.centre for each in objects], (-1, 3))
    for each, alone in zip(objects, _unexplained(scene, centres, 1.5), strict=True):
        if alone and (speed := float(horizontal(each.velocity))) > MIN_SPEED:
            text = f"moves at {speed:.1f} m/s where no label does"
            text += "" if scene.has_points(each) else "; it has no points, so it may be hidden"
            yield Fault(GHOST, f"object {each.id}", text, each.centre, speed)


def _false_movers(scene: LevelScene) -> Iterator[Fault]:
    rows = np.flatnonzero(scene.verdicts == MOVING)
    if len(rows := rows[_unexplained(scene, scene.points[rows], 1.0)]) < MIN_POINTS:
        return
    cells, cell_of = np.unique(np.floor(scene.points[rows] / _CELL), axis=0, return_inverse=True)
    pairs = KDTree(cells).query_pairs(_CLUSTER_GAP, output_type="ndarray")
    links = coo_matrix((np.ones(len(pairs)), pairs.T), (len(cells),) * 2)
    clusters = connected_components(links, directed=False)[1][cell_of.ravel()]
    for cluster in np.flatnonzero(np.bincount(clusters) >= MIN_POINTS):
        own = rows[clusters == cluster]
        speed = float(np.median(horizontal(scene.velocity[own])))
        text = f"{len(own)} of them move at {speed:.1f} m/s where no label does"
        yield Fault(GHOST, "", text, np.median(scene.points[own], 0), speed / 2)  # a listed ghost does more harm


def _figures(frames: Sequence[_Frame], near: float = 0, far: float = np.inf) -> Values:
    def ghosts(lists: list[list[float] | None]) -> float:
        return _mean([sum(near <= each < far for each in ranges) for ranges in lists if ranges is not None])

    return _mover_figures([mover for frame in frames for mover in frame.movers if near <= mover.range < far]) | {
        "false_objects": ghosts([frame.false_objects for frame in frames]),
        "false_movers": ghosts([frame.false_movers for frame in frames]),
    }


def _mover_figures(movers: list[_Mover]) -> Values:
    errors = [each.object_error for each in movers if each.tracked == 1]
    return {
        "movers": len(movers),
        "tracked": _mean([each.tracked for each in movers]),
        "id_switches": _mean([each.switched for each in movers]),
        "split": _mean([each.split for each in movers]),
        "object_error": float(np.median(errors)) if errors else np.nan,
        **{name: _mean([each.verdict == name for each in movers]) for name in ("found", "static", "absent")},
        "mover_error": _mean([each.point_error for each in movers]) / _mean([each.speed for each in movers]),
    }


def _mean(values: Sequence[float]) -> float:
    known = [value for value in values if not np.isnan(value)]
    return float(np.mean(known)) if known else np.nan

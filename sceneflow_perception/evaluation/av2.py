"""Argoverse 2's scene flow benchmark: every sweep is estimated on, and every fifth is scored and submitted."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from sceneflow_perception.drawing.flow_colors import FULL_COLOR_SHARE
from sceneflow_perception.drawing.top_view import TopView
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.av2_rules import CLASSES, Av2Truth, bucket_sums, bucketed_epe, true_flow
from sceneflow_perception.evaluation.metrics import Tally, end_point_error
from sceneflow_perception.evaluation.pictures import point_error_picture, result_pictures
from sceneflow_perception.evaluation.scorecard import EGO_ONLY, ESTIMATE, Column, Ledger, Scorecard, Table
from sceneflow_perception.geometry import rigid
from sceneflow_perception.interrupts import until_interrupted
from sceneflow_perception.io.av2_log import Av2Log, import_pyarrow
from sceneflow_perception.io.av2_recording import LIDAR_FRAME, Av2Recording
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.stream.result import Result

_EVERY = 5
_SPLIT_LOGS = 150  # in val, and in test
_TOLERATED = 0.04  # metres a sweep: where the error picture turns from blue to orange, as the static bucket ends
_DYNAMIC, _STATIC = Column("dynamic_error", "Dynamic error", "of speed"), Column("static_epe", "Static EPE", "m")


def _by_class(mean: Column, names: Sequence[str]) -> tuple[Column, ...]:
    headings = {name: name.replace("_", " ").capitalize().replace("vru", "VRU") for name in names}
    return mean._replace(heading="Mean"), *(Column(f"{mean.key}_{name}", headings[name], mean.unit) for name in names)


_TABLES = [
    Table(
        "Dynamic normalised EPE",
        _by_class(_DYNAMIC, list(CLASSES)[1:]),
        "The error over the true speed, averaged over buckets of 0.4 m/s and then over the classes. The leaderboard "
        "ranks by the mean. Calling everything static scores 1.",
    ),
    Table("Static EPE", _by_class(_STATIC, list(CLASSES)), "Of points under 0.4 m/s, from one sweep to the next."),
]


class _Pair(NamedTuple):
    log: Av2Log
    number: int
    stamp: int
    next_stamp: int
    result: Result | None


def evaluate_av2(
    logs: Sequence[Path], replay_of: Callable[[Av2Recording], Replay], submission: Path | None = None
) -> Scorecard:
    """`submission` is a folder for the leaderboard's files. Logs without labels only add to that."""
    ledger, notes, facts = Ledger(), list[str](), dict[str, Any]()
    sums: dict[str, list[np.ndarray]] = {ESTIMATE: [], EGO_ONLY: []}
    names = []
    for pair in until_interrupted(_pairs(logs, replay_of, facts, notes), "pair"):
        log, points = pair.log, pair.log.points(pair.stamp)
        flow = _estimated_flow(pair, len(points))
        names.append(log.name)
        if pair.result is None:
            ledger.warn("a sweep without a result counts as static")
        if submission:
            _write_flow(submission / log.name / f"{pair.number:010d}.feather", flow)
        if log.annotations.is_file():
            truth = true_flow(log, points, pair.stamp, pair.next_stamp)
            tallies = {method: Tally() for method in sums}
            for method, estimate in ((ESTIMATE, flow), (EGO_ONLY, 0 * flow)):
                sums[method].append(bucket_sums(estimate, truth))
                for key, value in bucketed_epe(sums[method][-1]).items():
                    tallies[method].add(key, value)
            pictures = partial(_pictures, pair, points, flow, truth)
            ledger.add(f"{log.name}, sweep {pair.number}", len(ledger.frames), tallies, [_DYNAMIC], pictures)
    if not names:
        raise SceneFlowError(f"{logs[0]} has no two sweeps with poses; download the whole log")
    if (count := len(set(names))) < _SPLIT_LOGS:
        part = f"{len(names)} pair{'s' * (len(names) > 1)} of sweeps from {count} of a split's {_SPLIT_LOGS} logs"
        notes.insert(
            0, f"this covers {part}, so it is no benchmark figure" + " and no whole submission" * bool(submission)
        )
    source = logs[0] if len(logs) == 1 else logs[0].parent
    return Scorecard(
        title="Argoverse 2",
        facts={"benchmark": "av2", "source": str(source), "logs": count, "pairs": len(names), **facts},
        tables=_TABLES,
        values={method: bucketed_epe(np.sum(each, 0)) for method, each in sums.items() if each},
        frames=ledger.frames,
        axis="pair",
        plotted=[_DYNAMIC, _STATIC],
        worst=ledger.worst([_DYNAMIC]),
        notes=[*dict.fromkeys(notes), *ledger.notes()],
    )


def write_metadata(submission: Path, supervised: bool) -> None:
    submission.mkdir(parents=True, exist_ok=True)
    (submission / "metadata.json").write_text(json.dumps({"Is Supervised?": supervised}))


def _pairs(
    logs: Sequence[Path], replay_of: Callable[[Av2Recording], Replay], facts: dict[str, Any], notes: list[str]
) -> Iterator[_Pair]:
    for path in tqdm(logs, unit="log", leave=False, disable=None):
        with Av2Recording(path) as recording:
            log, replay = recording.log, replay_of(recording)
            choice = replay.pipeline.choice
            facts |= {"estimator": choice.name, "device": choice.device}
            facts |= {"weights": str(choice.weights)} if choice.weights else {}
            stamps = [stamp for stamp in log.sweep_files if stamp in log.poses]
            due = [_Pair(log, number, *pair, None) for number, pair in enumerate(pairwise(stamps))][::_EVERY]
            for result in replay.results(len(logs) == 1) if due else ():
                while due and due[0].stamp <= (stamp := stamp_ns(result.cloud)):
                    yield due[0]._replace(result=result if due[0].stamp == stamp else None)
                    del due[0]
            yield from due
            notes += replay.notes


def _estimated_flow(pair: _Pair, count: int) -> np.ndarray:
    """The leaderboard wants every point, so an unknown one stands still."""
    flow, result = np.zeros((count, 3), np.float32), pair.result
    if result is not None:
        velocity = rigid.rotate(pair.log.extrinsics[LIDAR_FRAME] @ result.camera_to_cloud, result.flow.velocity)
        flow[result.flow.indices] = np.nan_to_num(velocity) * ((pair.next_stamp - pair.stamp) / 1e9)
    return flow


def _write_flow(file: Path, flow: np.ndarray) -> None:
    pyarrow = import_pyarrow()
    columns = {f"flow_t{axis}_m": values for axis, values in zip("xyz", flow.T, strict=True)}
    file.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.feather.write_feather(pyarrow.table({"is_valid": np.ones(len(flow), bool), **columns}), file)


def _pictures(pair: _Pair, points: np.ndarray, flow: np.ndarray, truth: Av2Truth) -> dict[str, np.ndarray]:
    if (result := pair.result) is None:
        return {}
    top_view, to_result = TopView(), rigid.invert(pair.log.extrinsics[LIDAR_FRAME] @ result.camera_to_cloud)
    ratio = np.where(truth.classes >= 0, end_point_error(flow, truth.flow) / _TOLERATED, np.nan)
    errors = point_error_picture(replace(result, image=None), top_view, rigid.apply(to_result, points), ratio)
    caption = f"Error of the points that count: over {_TOLERATED} m is orange to red"
    return {caption: errors} | result_pictures(result, top_view, FULL_COLOR_SHARE)

"""The KITTI benchmark: scores and submissions for a set of scenes."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.evaluation.baselines import baseline_motion, dominant_motion
from sceneflow_perception.evaluation.kitti_background import move_rigidly
from sceneflow_perception.evaluation.kitti_protocol import TRUTH, KittiProtocol
from sceneflow_perception.evaluation.kitti_rules import error_ratios, fill_holes, kitti_metrics
from sceneflow_perception.evaluation.papers import CAMLIFLOW_RIGID, CAMLIFLOW_TEST, RAFT_MSF_KITTI
from sceneflow_perception.evaluation.pictures import benchmark_pictures
from sceneflow_perception.evaluation.scorecard import EGO_ONLY, ESTIMATE, NO_MOTION, Column, Ledger, Scorecard, Table
from sceneflow_perception.interrupts import until_interrupted
from sceneflow_perception.io.flow_files import (
    KITTI_FLOW_RANGE,
    KITTI_MAX_DISPARITY,
    truncate_disparity,
    truncate_flow,
    write_kitti_disparity,
    write_kitti_flow,
)
from sceneflow_perception.io.kitti_scenes import BASELINE, SCENE_COUNT, VALIDATION_SCENES, KittiScene, Maps
from sceneflow_perception.io.stereo_clouds import lift_disparity

SUBMISSION_FOLDERS = ("disp_0", "disp_1", "flow")  # in the order of Maps

_NAMES = {"d1": "D1", "d2": "D2", "fl": "Fl", "sf": "SF"}


def _columns(*regions: str) -> tuple[Column, ...]:
    return tuple(Column(f"{key}_{part}", f"{name}-{part}", "%") for key, name in _NAMES.items() for part in regions)


_ALL = _columns("all")
_RANKING = _ALL[::-1]
_TABLES = [
    Table(
        "All pixels",
        (*_ALL, Column("epe2d", "EPE2D", "px")),
        "Outliers are off by more than 3 px and 5 %: in disparity (D1), next disparity (D2), flow (Fl) or any (SF).",
    ),
    Table("Background", _columns("bg")),
    Table("Foreground", _columns("fg"), "The moving vehicles."),
    Table("Not occluded", _columns("noc")),
    Table("Occluded", _columns("occ")),
]
_DENSITY = Table(
    "Estimated pixels",
    tuple(Column(f"{key}_density", _NAMES[key], "%", True) for key in ("d1", "d2", "fl")),
    "The other labelled pixels are filled in from their row before scoring, as on the test server.",
)
_CAMLIFLOW = {
    "CamLiFlow paper, test set": CAMLIFLOW_TEST.values,
    "CamLiFlow paper, refined, test set": CAMLIFLOW_RIGID.values,
}
_RAFT_MSF = {"RAFT-MSF++ paper": RAFT_MSF_KITTI.values}


def evaluate_kitti(scenes: Sequence[KittiScene], protocol: KittiProtocol, submission: Path | None = None) -> Scorecard:
    """Run an estimator and score it where there are labels. Its maps go to the folder `submission`, if given."""
    for scene in scenes:
        protocol.check(scene)
    ledger, done = Ledger(), []
    predictions = ((scene, *protocol.predict(scene)) for scene in _progress(scenes))
    for scene, maps, flow in until_interrupted(predictions, "scene"):
        done.append(scene)
        if submission is not None:
            write_submission(submission, scene, maps)
        ledger.warn(*flow.warnings)
        _score(ledger, scene, maps, baseline_motion(scene.camera, flow))
    choice = protocol.choice
    facts = {"estimator": choice.name, "device": choice.device, "depth": protocol.describe_depth()}
    facts |= {"weights": str(choice.weights)} if choice.weights else {}
    facts |= {} if choice.spec.uses_points else {"scale": flow.scale_source}
    facts |= {"background": f"made rigid with the labels in {protocol.labels}"} if protocol.labels else {}
    card = _scorecard(ledger, done, facts | dict(choice.options))
    card.notes += choice.warnings
    if protocol.disparity == TRUTH:
        card.title += ", on ground-truth depth"
        card.notes.append(
            "the input depth is the ground truth, so D1 is 0 and no figure compares with the test server's"
        )
    elif scenes[0].year == 2015 and len(done) == SCENE_COUNT and card.metrics:
        card.published = _CAMLIFLOW if choice.spec.uses_points else _RAFT_MSF
    if choice.spec.trained_on_kitti and card.metrics and any(scene.index not in VALIDATION_SCENES for scene in scenes):
        card.notes.append("the authors' KITTI weights were trained on the scenes outside --scenes val")
    return card


def score_submission(scenes: Sequence[KittiScene], folder: Path) -> Scorecard:
    """Score the maps that any method wrote in the test server's layout. Each of the three folders may be absent."""
    present = [name for name in SUBMISSION_FOLDERS if (folder / name).is_dir()]
    if not present:
        raise SceneFlowError(f"{folder} has none of the folders {', '.join(SUBMISSION_FOLDERS)}; name a submission")
    for file in (folder / name / scene.file_name() for scene in scenes for name in present):
        if not file.is_file():
            raise SceneFlowError(f"{file} is missing; choose the scenes that were submitted with --scenes")
    ledger, done = Ledger(), []
    for scene in until_interrupted(_progress(scenes), "scene"):
        done.append(scene)
        maps = scene.read_maps(*(folder / name for name in SUBMISSION_FOLDERS))
        motion = np.full((4, 4), np.nan)
        if maps.disparity is not None and maps.flow is not None:
            points = lift_disparity(scene.camera, BASELINE, maps.disparity).reshape(-1, 3)
            motion = dominant_motion(scene.camera, points, maps.flow)
        _score(ledger, scene, maps, motion)
    return _scorecard(ledger, done, {"estimator": "submission", "results": str(folder)})


def write_submission(folder: Path, scene: KittiScene, maps: Maps) -> None:
    """Values beyond the formats' ranges are clipped: the server would fill a hole with a worse guess."""
    disparity = write_kitti_disparity, truncate_disparity, (-np.inf, KITTI_MAX_DISPARITY)
    formats = disparity, disparity, (write_kitti_flow, truncate_flow, KITTI_FLOW_RANGE)
    for name, (write, truncate, limits), values in zip(SUBMISSION_FOLDERS, formats, maps, strict=True):
        if values is not None:
            (folder / name).mkdir(parents=True, exist_ok=True)
            write(folder / name / scene.file_name(), truncate(values.clip(*limits)))


def _progress(scenes: Sequence[KittiScene]) -> Iterable[KittiScene]:
    return tqdm(scenes, unit="scene", leave=False, disable=None)


def _score(ledger: Ledger, scene: KittiScene, maps: Maps, ego_motion: np.ndarray) -> None:
    truth = scene.truth()
    if not any(a is not None and b is not None for a, b in zip(maps, truth, strict=True)):
        ledger.warn("there are no labels to score against")
        return
    still = np.zeros((scene.camera.height, scene.camera.width, 2), np.float32)
    methods = {ESTIMATE: maps, NO_MOTION: Maps(maps.disparity, maps.disparity, still)}
    if maps.disparity is not None:
        if not np.isfinite(ego_motion).all():
            ledger.warn("no ego-motion was found, so that baseline takes the camera as standing")
            ego_motion = np.eye(4)
        moved = move_rigidly(scene.camera, fill_holes(maps.disparity), ego_motion)
        methods[EGO_ONLY] = moved._replace(disparity=maps.disparity)
    visible, foreground = scene.truth("noc"), scene.foreground()
    tallies = {method: kitti_metrics(estimate, truth, visible, foreground) for method, estimate in methods.items()}
    ledger.add(f"scene {scene.index}", scene.index, tallies, _RANKING, partial(_pictures, scene, maps, truth))


def _pictures(scene: KittiScene, maps: Maps, truth: Maps) -> dict[str, np.ndarray]:
    name, ratio = error_ratios(maps, truth).popitem()
    return benchmark_pictures(scene.image(), maps.flow, truth.flow, ratio, _NAMES[name])


def _scorecard(ledger: Ledger, scenes: Sequence[KittiScene], facts: dict[str, Any]) -> Scorecard:
    year, values, notes = scenes[0].year, ledger.values(), ledger.notes()
    if year == 2012:
        notes.append("KITTI 2012 has no next disparity, hence no D2 or SF; outliers are by the rule of 2015")
    sparse = any(values.get(ESTIMATE, {}).get(column.key, 100) < 99.995 for column in _DENSITY.columns)
    return Scorecard(
        title=f"KITTI {year}",
        facts={"benchmark": "kitti", "source": str(scenes[0].folder), "scenes": len(scenes), **facts},
        tables=[*_TABLES, _DENSITY] if sparse else _TABLES,
        values=values,
        frames=ledger.frames,
        axis="scene",
        plotted=list(_RANKING),
        worst=ledger.worst(_RANKING),
        notes=notes,
    )

"""The FlyingThings3D benchmark, by CamLiFlow's protocol."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.choice import EstimatorChoice
from sceneflow_perception.estimators.estimator import Estimator
from sceneflow_perception.evaluation.baselines import StaticScene
from sceneflow_perception.evaluation.metrics import (
    Tally,
    displacement_metrics,
    flow_metrics,
    interpolate,
    outlier_ratio,
)
from sceneflow_perception.evaluation.papers import CAMLIFLOW_THINGS
from sceneflow_perception.evaluation.pictures import benchmark_pictures
from sceneflow_perception.evaluation.scorecard import EGO_ONLY, ESTIMATE, NO_MOTION, Column, Ledger, Scorecard, Table
from sceneflow_perception.frames import Frame, SceneFlow
from sceneflow_perception.interrupts import until_interrupted
from sceneflow_perception.io.flying_things import PAIR_COUNTS, FlyingThings, ThingsPair
from sceneflow_perception.io.stereo_clouds import NETWORK_POINTS, draw_indices
from sceneflow_perception.timeline import INTERVAL_NS

_EPE2D, _EPE3D = Column("epe2d", "EPE2D", "px"), Column("epe3d", "EPE3D", "m")
_TABLES = [
    Table(
        "As in the paper",
        (_EPE2D, Column("acc1px", "ACC1px", "%", True), _EPE3D, Column("acc05", "ACC.05", "%", True)),
        "2D covers all pixels whose flow is under 250 px; 3D covers the points that the next frame shows.",
    ),
    Table(
        "With occluded points",
        (
            Column("epe3d_all", "EPE3D", "m"),
            Column("acc05_all", "ACC.05", "%", True),
            Column("acc10_all", "ACC.10", "%", True),
        ),
    ),
]
_PUBLISHED = {"CamLiFlow paper": CAMLIFLOW_THINGS.values}


def things_metrics(pair: ThingsPair, flow: np.ndarray, displacement: np.ndarray) -> Tally:
    """The paper's measures for H×W×2 flow and the N×3 displacement of `pair.points`."""
    tally = flow_metrics(flow, pair.flow)
    tally.merge(displacement_metrics(displacement[~pair.occluded], pair.displacement[~pair.occluded]))
    tally.merge(displacement_metrics(displacement, pair.displacement, "_all"))
    return tally


def evaluate_things(data: FlyingThings, indices: Sequence[int], choice: EstimatorChoice) -> Scorecard:
    if not (choice.spec.uses_points and choice.spec.uses_images):
        kind = "is monocular" if choice.spec.uses_images else "has no camera"
        raise SceneFlowError(f"{choice.name} {kind}; FlyingThings3D's protocol is for camera + LiDAR estimators")
    data.check(indices)
    ledger = Ledger()
    for index, pair, flow in until_interrupted(_estimates(data, indices, choice), "pair"):
        displacement = interpolate(flow.points, flow.displacement, pair.points)
        static = StaticScene.of(pair.camera, flow)
        assert flow.optical_flow is not None and static.optical_flow is not None
        ledger.warn(*flow.warnings)
        if np.isnan(displacement).any() or np.isnan(flow.optical_flow).any():
            ledger.warn("what the estimator left unknown is not counted")
        tallies = {
            ESTIMATE: things_metrics(pair, flow.optical_flow, displacement),
            NO_MOTION: things_metrics(pair, np.zeros_like(pair.flow), np.zeros_like(pair.points)),
            EGO_ONLY: things_metrics(pair, static.optical_flow, static.displacement(pair.points)),
        }
        ledger.add(f"pair {index}", index, tallies, [_EPE2D], partial(_pictures, pair, flow.optical_flow))
    count = len(ledger.frames)
    facts = {"benchmark": "things", "source": str(data.folder), "pairs": count, "estimator": choice.name}
    facts |= {"device": choice.device} | ({"weights": str(choice.weights)} if choice.weights else {})
    return Scorecard(
        title="FlyingThings3D",
        facts=facts | dict(choice.options),
        tables=_TABLES,
        values=ledger.values(),
        frames=ledger.frames,
        axis="pair",
        plotted=[_EPE2D, _EPE3D],
        worst=ledger.worst([_EPE2D]),
        published=_PUBLISHED if count == PAIR_COUNTS["val"] and data.split == "val" else {},
        notes=[*choice.warnings, *ledger.notes()],
    )


def _estimates(
    data: FlyingThings, indices: Sequence[int], choice: EstimatorChoice
) -> Iterator[tuple[int, ThingsPair, SceneFlow]]:
    estimator = Estimator(choice)
    for index in tqdm(indices, unit="pair", leave=False, disable=None):
        pair = data.read(index)
        if estimator.camera != pair.camera:
            estimator.set_camera(pair.camera)
        yield index, pair, estimator.estimate(_frames(pair))


def _frames(pair: ThingsPair) -> list[Frame]:
    """The stored points as they are, if they are as many as the network takes."""
    random = np.random.RandomState(0)
    points, next_points = (
        cloud if len(cloud) == NETWORK_POINTS else cloud[draw_indices(random, len(cloud), NETWORK_POINTS)]
        for cloud in (pair.points, pair.next_points)
    )
    return [Frame(0, pair.image, points), Frame(INTERVAL_NS, pair.next_image, next_points)]


def _pictures(pair: ThingsPair, flow: np.ndarray) -> dict[str, np.ndarray]:
    return benchmark_pictures(pair.image, flow, pair.flow, outlier_ratio(flow, pair.flow), "Flow")

"""The scene of one camera with a network. The network suggests, and the images decide."""

from dataclasses import replace

import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import SceneFlow, odometry_motion
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import dense_flow
from sceneflow_perception.monocular.layout import Layout
from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.movers.search import Verdicts
from sceneflow_perception.monocular.network.amending import amend
from sceneflow_perception.monocular.network.anchoring import Anchoring
from sceneflow_perception.monocular.network.prediction import FlowFusion, Prediction
from sceneflow_perception.monocular.photometry import Comparison
from sceneflow_perception.monocular.travel import NO_PARALLAX, Travel
from sceneflow_perception.monocular.triangulated_scene import TriangulatedScene
from sceneflow_perception.problems import Problem
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import CameraMotion, Expectation, Proposal, Window

CONTRADICTS_NETWORK = Problem(
    "contradicts_network",
    "the images contradict the network, so its depth is not used; its weights may not suit this scene",
)
STILL_CAMERA = Problem("still_camera", "the camera hardly moves, so the network judges depth from appearance alone")


class DepthScene(TriangulatedScene):
    """Triangulation, with the network's flow, depth and movers wherever the images bear them out."""

    def __init__(self, camera: Camera, options: Options) -> None:
        super().__init__(camera, options)
        self._anchoring = Anchoring(options)
        # Of the pair that is being fitted.
        self._network: Prediction | None = None
        self._contradicted = False

    def forget(self) -> None:
        super().forget()
        self._anchoring.forget()

    @timers.stage("refinement")
    def fit(self, window: Window, ego_motion: CameraMotion, proposal: Proposal, expected: Expectation) -> SceneFlow:
        self._network, self._contradicted = None, False
        if self._last is None:  # the network's earlier image starts the memory
            earlier = CameraMotion(odometry_motion(window[0].frame, window[1].frame))
            super().fit(window[:2], earlier, _free_flow(window[:2]), expected)
        self._network = Prediction.of(proposal, self._small, self._grid.shape)
        result = super().fit(window, ego_motion, _free_flow(window), expected)
        if NO_PARALLAX in result.problems and np.isfinite(result.points[~result.moving]).any():
            result = replace(
                result, problems=tuple(STILL_CAMERA if each == NO_PARALLAX else each for each in result.problems)
            )
        return result.with_problems(*proposal.problems, *[CONTRADICTS_NETWORK] * self._contradicted)

    def _reconstruct(self, window: Window, travel: Travel, images: Comparison, ends: np.ndarray) -> SceneFlow:
        if self._network:
            fusion = FlowFusion.of((window[-2].view, window[-1].view), images, self._network, ends)
            if fusion.is_passed and not travel.is_metric:
                travel = self._anchoring.scaled(travel, window[-2].frame, self._small, self._network, fusion)
            ends = fusion.ends if fusion.is_passed else ends
        return super()._reconstruct(window, travel, images, ends)

    def _layout(self, evidence: Evidence, verdicts: Verdicts) -> Layout:
        layout, network = super()._layout(evidence, verdicts), self._network
        if network is None:
            return layout
        fusion = FlowFusion.of(evidence.views, evidence.images, network, layout.ends)
        anchor = self._anchoring.measure(evidence, layout, network, fusion) if evidence.travel.is_metric else None
        self._contradicted = not fusion.is_passed or bool(anchor and not anchor.is_sound)
        if fusion.is_passed:
            layout = replace(layout, ends=fusion.ends)
        if anchor is None or self._contradicted:
            return layout
        return amend(layout, evidence, network, fusion.credible, anchor, self.options.moving_speed)


def _free_flow(window: Window) -> Proposal:
    with timers.stage("optical flow"):
        return Proposal(dense_flow(window[-2].view.for_flow, window[-1].view.for_flow, rough=True))

"""The monocular flow source that needs no weights: dense inverse search."""

from sceneflow_perception import timers
from sceneflow_perception.imaging import dense_flow
from sceneflow_perception.stages import CameraMotion, FlowSource, Proposal, Window


class DisSource(FlowSource):
    @timers.stage("optical flow")
    def propose(self, window: Window, ego_motion: CameraMotion) -> Proposal:
        return Proposal(dense_flow(window[-2].view.for_flow, window[-1].view.for_flow, rough=True))

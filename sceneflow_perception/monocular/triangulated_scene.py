"""The scene of one camera, from an optical flow alone."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from sceneflow_perception import timers
from sceneflow_perception.frames import MOVING, UNKNOWN, Frame, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import is_repeat, resize_flow
from sceneflow_perception.monocular import results, scale
from sceneflow_perception.monocular.grid import PointGrid
from sceneflow_perception.monocular.layout import Layout
from sceneflow_perception.monocular.lines import EpipolarLines
from sceneflow_perception.monocular.movers.evidence import Evidence
from sceneflow_perception.monocular.movers.search import Verdicts, find_movers
from sceneflow_perception.monocular.odometry import VisualOdometry
from sceneflow_perception.monocular.photometry import Comparison
from sceneflow_perception.monocular.stereo.matching import match
from sceneflow_perception.monocular.stereo.views import PosedImage
from sceneflow_perception.monocular.travel import Travel
from sceneflow_perception.monocular.view import View
from sceneflow_perception.rigid_scene.repeats import VISIBLE_TRAVEL, camera_alone_is_frozen
from sceneflow_perception.settings.options import Options
from sceneflow_perception.stages import CameraMotion, Expectation, Proposal, Scene, Window
from sceneflow_perception.threads import together

HARDEST_STOP = 15.0  # m/s²


@dataclass(frozen=True)
class _LastPair:
    stamp_ns: int
    """Of its later image."""
    view: View
    """Its earlier image."""
    travel: Travel
    verdicts: Verdicts


class TriangulatedScene(Scene):
    """Ego-motion by visual odometry, the static world by motion stereo, and movers by where they touch the ground."""

    def __init__(self, camera: Camera, options: Options) -> None:
        super().__init__(camera, options)
        self._grid, self._odometry = PointGrid(camera, options.stride), VisualOdometry(camera, options)
        self._small = self._odometry.sizes.small
        self._small_pixels = self._small.pixel_grid().transpose(2, 0, 1).copy()
        self._last: _LastPair | None = None
        self._hung = False
        """Whether the camera froze at speed, and has shown nothing new since."""

    def forget(self) -> None:
        self._odometry.forget()
        self._last, self._hung = None, False

    @timers.stage("observing")
    def observe(self, frame: Frame, hidden: np.ndarray | None = None) -> View:
        return self._odometry.observe(frame, hidden)

    @timers.stage("refinement")
    def fit(self, window: Window, ego_motion: CameraMotion, proposal: Proposal, expected: Expectation) -> SceneFlow:
        views, frames = (window[-2].view, window[-1].view), (window[-2].frame, window[-1].frame)
        if views[0].blank or views[1].blank:
            return results.flow_only(self._grid, *frames, None, results.BLANK)
        if (hung := self._stopped_dead(frames, views)) or camera_alone_is_frozen(*frames):
            self.forget()
            self._hung = hung
            return results.frozen(self._grid, *frames)
        if self._hung:  # a driver that wakes up has all the hang's travel in one interval
            self.forget()
            return results.flow_only(self._grid, *frames, None, results.FROZEN)
        travel, ends = together(
            lambda: self._odometry.track(window, proposal.optical_flow, ego_motion.motion),
            lambda: self._prepare(views[1], proposal.optical_flow),
        )
        images = Comparison(views[0].detail, views[1].detail)
        return self._reconstruct(window, travel, images, ends)

    def _stopped_dead(self, frames: tuple[Frame, Frame], views: tuple[View, View]) -> bool:
        """Whether the image has stood still, but for noise and compression, since a speed that no brakes end so."""
        dt, last = (frames[1].stamp_ns - frames[0].stamp_ns) / 1e9, self._last
        least = max(HARDEST_STOP * dt**2, VISIBLE_TRAVEL)
        fast = last is not None and last.travel.is_metric and last.travel.distance > least
        return (self._hung or fast) and is_repeat(views[0].grey, views[1].grey)

    def _prepare(self, view: View, flow: np.ndarray) -> np.ndarray:
        """What needs no ego-motion: the view's cached fields, and the flow's 2×H×W ends at the small size."""
        _ = view.medium_detail, view.fine_detail, view.detail, view.doubled, view.corners
        return self._small_pixels + resize_flow(flow, self._small).transpose(2, 0, 1)

    def _reconstruct(self, window: Window, travel: Travel, images: Comparison, ends: np.ndarray) -> SceneFlow:
        views, frames = (window[-2].view, window[-1].view), (window[-2].frame, window[-1].frame)
        if travel.motion is None:  # a motion that may be a truck's still helps the flow
            lines = EpipolarLines(self._small, travel.apparent)
            stereo = match(lines, views, images, ends, None, None)
            return self._flow_only(frames, travel, stereo.ends)
        last = self._last if self._last and self._last.stamp_ns == frames[0].stamp_ns else None
        unit = travel.distance or 1
        lines = EpipolarLines(self._small, rigid.compose(travel.motion[:3, :3], travel.motion[:3, 3] / unit))
        plane = None if travel.plane is None else travel.plane * unit
        stereo = match(lines, views, images, ends, plane, _earlier(last, travel))
        dt, hidden = (frames[1].stamp_ns - frames[0].stamp_ns) / 1e9, self._odometry.hidden(views[0])
        evidence = Evidence(views, dt, travel, lines, images, stereo, ~hidden)
        verdicts = find_movers(evidence, last.verdicts if last else None, self.options.moving_speed)
        self._last = _LastPair(frames[1].stamp_ns, views[0], travel, verdicts)
        return self._result(frames, travel, self._layout(evidence, verdicts))

    def _layout(self, evidence: Evidence, verdicts: Verdicts) -> Layout:
        return Layout.of(evidence, verdicts)

    def _result(self, frames: tuple[Frame, Frame], travel: Travel, layout: Layout) -> SceneFlow:
        mask = self._enlarged(layout.mask)
        result = replace(self._flow_only(frames, travel, layout.ends), moving_mask=mask)
        if not travel.is_metric or travel.motion is None:
            return result
        steps = np.array([(0, 0, 0), *(each.velocity * result.dt for each in layout.objects)], np.float32)
        depth, labels = self._enlarged(layout.depth), self._grid.sample(self._enlarged(layout.labels))
        points, mask = self._grid.points(depth), self._grid.sample(mask)
        moved = points + steps.take(labels, 0)
        moved[mask == UNKNOWN] = np.nan
        return replace(
            result,
            points=points,
            displacement=rigid.apply(travel.motion, moved) - points,
            moving=mask == MOVING,
            depth=depth,
            object_id=labels.astype(np.uint32),
            objects=layout.objects,
        )

    def _flow_only(self, frames: tuple[Frame, Frame], travel: Travel, ends: np.ndarray) -> SceneFlow:
        flow = resize_flow(cv2.merge(list(ends - self._small_pixels)), self.camera)
        result = results.flow_only(self._grid, *frames, flow, *travel.problems)
        if travel.is_metric and travel.motion is not None:
            return replace(
                result, ego_motion=travel.motion, ego_covariance=travel.covariance, scale_source=travel.source
            )
        if scale.CONTRADICTS_ODOMETRY in travel.problems:
            return replace(result, ego_motion=np.full((4, 4), np.nan), scale_source=scale.NO_SCALE)
        return result

    def _enlarged(self, field: np.ndarray) -> np.ndarray:
        return cv2.resize(field, (self.camera.width, self.camera.height), interpolation=cv2.INTER_NEAREST_EXACT)


def _earlier(last: _LastPair | None, travel: Travel) -> PosedImage | None:
    """The image before the reference, in units of the distance travelled. Without a scale, the speed lasts."""
    if last is None or last.travel.motion is None or not (last.travel.distance and travel.distance):
        return None
    back = rigid.invert(last.travel.motion)
    back[:3, 3] /= travel.distance if travel.is_metric and last.travel.is_metric else last.travel.distance
    return PosedImage(last.view, back)

"""The check of one camera alone: whether the direction of travel bears out a principal point that is far off centre."""

from collections import deque
from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception.calibration.calibrator import PAUSE_NS
from sceneflow_perception.calibration.mistakes import off_centre
from sceneflow_perception.calibration.sighting import MIN_TRACKS, follow_corners
from sceneflow_perception.frames import Frame, SceneFlow, odometry_motion
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.scale import NO_SCALE
from sceneflow_perception.problems import Problem

VOTES = 7
NEARER = 0.6  # times as far from the image's centre as from where it is expected, for an epipole that contradicts


class IntrinsicsCheck:
    """A cropped image keeps its epipole where the intrinsics expect it. With another image's, it is in the centre."""

    def __init__(self, camera: Camera) -> None:
        self._camera, self._suspicion = camera, off_centre(camera)
        self.reset()

    def reset(self) -> None:
        self._votes: deque[bool] = deque(maxlen=VOTES)
        self._looked_ns = 0

    @property
    def mistake(self) -> str | None:
        return self._suspicion if sum(self._votes) > len(self._votes) / 2 else None

    def checked(self, flow: SceneFlow, reference: Frame, following: Frame) -> SceneFlow:
        """The result, or only its optical flow if the intrinsics are wrong."""
        if self._suspicion and (len(self._votes) < VOTES or abs(reference.stamp_ns - self._looked_ns) >= PAUSE_NS):
            self._looked_ns = reference.stamp_ns
            self._vote(reference, following)
        if self.mistake is None:
            return flow
        text = f"the calibration is wrong, so speed and depth are unknown: {self.mistake}"
        assert flow.optical_flow is not None
        unknown = np.full_like(flow.points, np.nan)
        return replace(
            SceneFlow.unrefined(reference, following, flow.optical_flow, unknown, unknown.copy()),
            depth=np.full(flow.optical_flow.shape[:2], np.nan, np.float32),
            scale_source=NO_SCALE,
            problems=(Problem("wrong_calibration", text),),
        )

    def _vote(self, reference: Frame, following: Frame) -> None:
        working, _, tracks = follow_corners(self._camera, reference.rgb, following.rgb)
        if len(tracks) < MIN_TRACKS:
            return
        starts, ends = working.project(tracks.rays), working.project(tracks.next_rays)
        fundamental, inliers = cv2.findFundamentalMat(starts, ends, cv2.USAC_DEFAULT, 0.5)
        # A pure rotation, or a single plane, leaves the epipole open.
        if fundamental is None or cv2.findHomography(starts, ends, cv2.USAC_DEFAULT, 1)[1].sum() > 0.9 * inliers.sum():
            return
        odometry = odometry_motion(reference, following)
        expected = working.matrix @ (np.array([0, 0, 1]) if odometry is None else odometry[:3, 3])
        epipole = np.linalg.svd(fundamental)[2][-1]
        with np.errstate(divide="ignore", invalid="ignore"):
            places = np.array([[working.width / 2, working.height / 2], expected[:2] / expected[2]])
            from_centre, from_expected = np.linalg.norm(places - epipole[:2] / epipole[2], axis=1)
        self._votes.append(bool(from_centre < NEARER * from_expected))

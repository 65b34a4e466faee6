"""The check of one camera alone. Two images prove little, so they only settle what the calibration makes suspect."""

from collections import deque
from dataclasses import replace

import cv2
import numpy as np

from sceneflow_perception.calibration.calibrator import PAUSE_NS
from sceneflow_perception.calibration.mistakes import FISHEYE, TANGENTIAL, as_fisheye, is_glaring, off_centre
from sceneflow_perception.calibration.sighting import MIN_TRACKS, follow_corners
from sceneflow_perception.frames import Frame, SceneFlow, odometry_motion
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.monocular.scale import NO_SCALE
from sceneflow_perception.monocular.tracks import Tracks
from sceneflow_perception.problems import Problem

VOTES = 7
NEARER = 0.6  # times as far from the image's centre as from where it is expected, for an epipole that contradicts
BETTER_FIT = 0.02  # of a fit from 0 to 1


class IntrinsicsCheck:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self.distortion: tuple[float, ...] = ()
        """The plumb_bob coefficients with which the images were rectified, if known."""
        self.reset()

    def reset(self) -> None:
        self._votes: deque[str | None] = deque(maxlen=VOTES)
        self._looked_ns = 0

    @property
    def has_doubts(self) -> bool:
        return bool(off_centre(self._camera)) or self._may_be_fisheye

    @property
    def mistake(self) -> str | None:
        return max(self._votes, key=self._votes.count, default=None)

    @property
    def _may_be_fisheye(self) -> bool:
        return max(map(abs, self.distortion[2:4]), default=0) > TANGENTIAL and not any(self.distortion[4:])

    def checked(self, flow: SceneFlow, reference: Frame, following: Frame) -> SceneFlow:
        """The result, or only its optical flow if the intrinsics are wrong."""
        if self.has_doubts and (len(self._votes) < VOTES or abs(reference.stamp_ns - self._looked_ns) >= PAUSE_NS):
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
        if self._may_be_fisheye and _fits_as_fisheye(tracks, self.distortion):
            self._votes.append(FISHEYE)
            return
        # A cropped image keeps its epipole where the intrinsics expect it. With another image's, it is in the centre.
        odometry = odometry_motion(reference, following)
        expected = working.matrix @ (np.array([0, 0, 1]) if odometry is None else odometry[:3, 3])
        epipole = np.linalg.svd(fundamental)[2][-1]
        with np.errstate(divide="ignore", invalid="ignore"):
            places = np.array([[working.width / 2, working.height / 2], expected[:2] / expected[2]])
            from_centre, from_expected = np.linalg.norm(places - epipole[:2] / epipole[2], axis=1)
        self._votes.append(off_centre(self._camera) if from_centre < NEARER * from_expected else None)


def _fits_as_fisheye(tracks: Tracks, distortion: tuple[float, ...]) -> bool:
    other = as_fisheye(tracks, distortion)
    magnified = np.linalg.norm(other.rays, axis=1) / np.linalg.norm(tracks.rays, axis=1)
    fit = _epipolar_fit(other.rays, other.next_rays, tracks.focal / magnified)
    as_given = _epipolar_fit(tracks.rays, tracks.next_rays, np.full(len(tracks), tracks.focal))
    return fit > as_given + (-BETTER_FIT if is_glaring(tracks, distortion) else BETTER_FIT)


def _epipolar_fit(rays: np.ndarray, next_rays: np.ndarray, focal: np.ndarray) -> float:
    """From 0 to 1. `focal` is the N pixels for a unit of each ray."""
    threshold = 0.6 / float(np.median(focal))
    essential, _ = cv2.findEssentialMat(rays[:, :2], next_rays[:, :2], np.eye(3), cv2.USAC_ACCURATE, 0.999, threshold)
    if essential is None:
        return 0.0
    lines = rays @ essential[:3].T
    pixels = focal * (lines * next_rays).sum(1) / np.hypot(lines[:, 0], lines[:, 1])
    return float(np.mean(1 / (1 + (pixels / 0.3) ** 2)))

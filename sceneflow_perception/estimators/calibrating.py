"""Showing each camera's calibrator its images and the sweeps, and putting its correction to use."""

from collections.abc import Mapping, Sequence

import numpy as np

from sceneflow_perception import sweep
from sceneflow_perception.calibration.sighting import Sighting, follow_corners
from sceneflow_perception.calibration.trajectory import Trajectory
from sceneflow_perception.estimators.cameras import CameraStages
from sceneflow_perception.estimators.keyframe import Keyframe, lidar_hung
from sceneflow_perception.geometry import rigid

OPEN_SHARE = 0.75  # of the points in view
TURN_NS = 150_000_000
_STRIDE = 23


def extended(
    trajectory: Trajectory | None, reference: Keyframe, following: Keyframe, ego: sweep.EgoMotion
) -> Trajectory | None:
    """It ends where the sweeps alone do not fix the motion."""
    if not ego.known or ego.open_directions or lidar_hung(reference, following):
        return None
    if trajectory is None or trajectory.end_ns != reference.sweep_stamp_ns:
        trajectory = Trajectory(reference.sweep_stamp_ns)
    trajectory.extend(following.sweep_stamp_ns, ego.motion)
    return trajectory


def calibrate(
    held: Mapping[CameraStages, Sequence[Keyframe] | None],
    window: Sequence[Keyframe],
    trajectory: Trajectory | None,
    memory: sweep.Memory,
) -> None:
    """So that many cameras keep up with the sweeps, they take turns, and windows pass between their looks."""
    looks = [stages.calibrator.looked_ns for stages in held]
    free = len(looks) == 1 or not all(looks) or abs(window[0].sweep_stamp_ns - max(looks)) > TURN_NS
    for stages in sorted(held, key=lambda each: each.calibrator.looked_ns):
        calibrator, before = stages.calibrator, stages.calibrator.looked_ns
        _calibrate(stages, held[stages], window, trajectory if free or calibrator.thorough else None, memory)
        free &= calibrator.looked_ns == before


def _calibrate(
    stages: CameraStages,
    keyframes: Sequence[Keyframe] | None,
    window: Sequence[Keyframe],
    trajectory: Trajectory | None,
    memory: sweep.Memory,
) -> None:
    """`keyframes` hold the camera's two images, if the window completes a pair."""
    calibrator, scan = stages.calibrator, window[0].scan
    images = [keyframe.given_images[stages.name] for keyframe in keyframes or ()]

    def sight() -> Sighting:
        assert scan is not None
        earlier, later = images
        static = scan.per_input(memory.tracks(scan).labels < 0, True, False)
        in_view = stages.camera.sees(rigid.apply(earlier.lidar_to_camera, scan.input[::_STRIDE]))
        return Sighting(
            *follow_corners(stages.camera, earlier.image, later.image, stages.body.mask),
            np.compress(static, scan.input, axis=0),
            scan.up,
            ((earlier.stamp_ns - scan.stamp_ns) / 1e9, (later.stamp_ns - scan.stamp_ns) / 1e9),
            (earlier.lidar_to_camera, later.lidar_to_camera),
            open_view=memory.span(scan) > 0 and (in_view & static[::_STRIDE]).sum() >= OPEN_SHARE * in_view.sum(),
            distortion=stages.intrinsics.distortion,
        )

    if images and calibrator.heed(*(image.lidar_to_camera for image in images)) and trajectory:
        calibrator.update(trajectory, window[0].sweep_stamp_ns, sight)
    for keyframe in (*(keyframes or ()), *window):
        keyframe.correct(stages.name, calibrator.estimate.applied)

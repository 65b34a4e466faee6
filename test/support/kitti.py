"""The KITTI 2015 scenes for which there is a real sweep."""

import numpy as np

from sceneflow_perception import Frame
from sceneflow_perception.evaluation.metrics import outlier_ratio
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.kitti_calibration import read_kitti_calibration
from sceneflow_perception.io.kitti_drive import read_sweep
from sceneflow_perception.io.kitti_scenes import BASELINE
from sceneflow_perception.io.stereo_clouds import lift_disparity
from sceneflow_perception.rigid_scene.pnp import rigid_motions, spread_in_space


def with_real_sweep(scene):
    """Both frames. The second has no sweep, and gets 20,000 of the labels' end points."""
    truth, name = scene.truth(), f"{scene.index:06d}"
    calibration = read_kitti_calibration(scene.folder / "calib_cam_to_cam" / f"{name}.txt")
    sweep = read_sweep(scene.folder.parent / "extras" / "velodyne" / f"{name}.bin")[:, :3]
    ends = lift_disparity(scene.camera, calibration.baseline, truth.next_disparity, truth.flow)
    ends = np.random.default_rng(0).permutation(ends[np.isfinite(ends).all(-1)])[:20_000]
    return [
        Frame(0, scene.image(10), rigid.apply(calibration.lidar_to_camera, sweep)),
        Frame(10**8, scene.image(11), ends),
    ]


def fl_all(flow, scene, among=True):
    """In per cent."""
    truth = scene.truth().flow
    return 100 * np.mean(~(outlier_ratio(flow.optical_flow, truth)[np.isfinite(truth).all(-1) & among] <= 1))


def moving_pixels(scene):
    """Those whose labels leave the scene's main rigid motion by over 0.1 m, as there is no object map."""
    truth, camera = scene.truth(), scene.camera
    starts = lift_disparity(camera, BASELINE, truth.disparity)
    ends = lift_disparity(camera, BASELINE, truth.next_disparity, truth.flow)
    known = np.isfinite(starts + ends).all(-1)
    samples = spread_in_space(starts[known])
    (ego_motion,) = rigid_motions(camera, starts[known][samples], camera.project(ends[known][samples]), 1, 0.5)
    return np.linalg.norm(rigid.apply(ego_motion, starts) - ends, axis=-1) > 0.1

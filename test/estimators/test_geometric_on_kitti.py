"""The accuracy of the rigid fits on real recordings. `pytest -s` prints the figures that the docs give."""

import numpy as np
import pytest
from support.boards import geometric
from support.kitti import fl_all, with_real_sweep

from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.kitti_calibration import read_kitti_calibration
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.kitti_boxes import read_boxes
from sceneflow_perception.io.kitti_scenes import find_scenes
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.stream.settings import Settings

ESTIMATORS = pytest.mark.parametrize("estimator", ["geometric", "camliflow-s"])


def replayed(path, estimator):
    with open_recording(path) as recording:
        return list(Replay(recording, Settings(estimator=estimator, device="cpu")).results())


@pytest.mark.parametrize("index", [2, 7])
def test_optical_flow_with_a_real_sweep(data, index):
    scene = find_scenes(data / "kitti_scene_flow")[index]
    outliers = fl_all(geometric(*with_real_sweep(scene), scene.camera), scene)
    print(f"scene {index}: Fl-all {outliers:.2f} %")
    assert outliers <= {2: 1.0, 7: 1.8}[index]


@ESTIMATORS
def test_parked_cars(data, estimator):
    results, root = replayed(data / "kitti_tracking", estimator), data / "kitti_tracking" / "training"
    labels = read_boxes(root / "label_02" / "0001.txt")
    to_camera = read_kitti_calibration(root / "calib" / "0001.txt").reference_to_camera
    errors = []
    for index, flow in enumerate(result.flow for result in results):
        for track in labels[index].boxes.keys() & labels[index + 1].boxes.keys():
            box, later = labels[index].boxes[track], labels[index + 1].boxes[track]
            local = rigid.apply(rigid.invert(to_camera @ box.pose), flow.points)
            error = rigid.apply(to_camera @ later.pose, local) - flow.points - flow.displacement
            errors.append(np.linalg.norm(error[box.contains(local, margin=0)], axis=1))
    assert np.isnan(np.concatenate(errors)).mean() < 0.1
    error, moving = (
        np.nanmean(np.concatenate(errors)),
        np.concatenate([result.flow.moving for result in results]).mean(),
    )
    print(f"EPE3D in the boxes {error:.3f} m, {moving:.2%} of all points called moving")
    assert error <= 0.05 and moving < 0.02


@ESTIMATORS
def test_slow_dense_traffic(data, estimator):
    flows = [result.flow for result in replayed(data / "kitti_raw", estimator)]
    assert len(flows) == 15
    # Boxes in the camera's frame that each vehicle stays in throughout, and its forward speed in m/s.
    vehicles = {
        "car ahead": ((-1, -1, 5), (1.3, 1.3, 9), (1.2, 2.1)),
        "tanker overtaking": ((2, -1, 3), (5, 1.3, 9), (3.3, 5.3)),
        "car waiting": ((-5, -1, 3), (-2, 1.3, 8), (-0.01, 0.01)),
    }
    for name, (low, high, (slowest, fastest)) in vehicles.items():
        inside = [((flow.points > low) & (flow.points < high)).all(1) for flow in flows]
        speeds = np.array([np.nanmedian(flow.velocity[part, 2]) for flow, part in zip(flows, inside, strict=True)])
        flagged = np.array([flow.moving[part].mean() for flow, part in zip(flows, inside, strict=True)])
        step = np.abs(np.diff(speeds)).max()
        print(f"{name}: {speeds[0]:.2f} to {speeds[-1]:.2f} m/s, largest step {step:.2f}, {flagged.mean():.1%} flagged")
        assert ((speeds > slowest) & (speeds < fastest)).all() and step < 0.35, name
        assert (np.abs(flagged - (slowest > 0)) < 0.1).all(), name

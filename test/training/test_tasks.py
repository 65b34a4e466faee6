"""The wiring between batches, networks and losses, which the parity vectors do not cover."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from sceneflow_perception.networks.raft_msf.mirror import merge_mirrored, with_mirrored_images, with_mirrored_intrinsics
from sceneflow_perception.networks.raft_msf.network import RaftMsf
from sceneflow_perception.simulation import Drive, Rig, scaled_camera
from sceneflow_perception.stream.result import Result
from sceneflow_training.camliflow.adaptation import cloud_loss, photometric_loss
from sceneflow_training.camliflow.prior import with_ego_motion
from sceneflow_training.camliflow.recording import confident_pair
from sceneflow_training.camliflow.settings import Adaptation
from sceneflow_training.raft_msf.clip import ClipBatch
from sceneflow_training.raft_msf.task import RaftMsfTask
from sceneflow_training.recipes import RECIPES


@torch.no_grad()
def test_shared_features_give_what_separate_passes_do():
    torch.manual_seed(0)
    network, settings = RaftMsf(), RECIPES["raft-msf-finetune"].configure(["iterations=1"])["main"]
    images, intrinsics = torch.rand(1, 2, 4, 3, 128, 128), torch.tensor([[70.0, 80, 60, 50]])
    batch = ClipBatch(images, None, intrinsics, None, torch.zeros(1, 4, 2, 2), None)
    ((first, second),), (merged,) = RaftMsfTask(network, settings).eval().predict(batch)

    (left, right), both = images.unbind(1), with_mirrored_intrinsics(intrinsics, 128)
    (earlier,) = network(with_mirrored_images(left[:, :3]), both, iterations=1)
    (later,) = network(left[:, 1:], intrinsics, iterations=1, backward=True)
    (of_right,) = network(right[:, 1:].flip(-1), both[1:], iterations=1)
    torch.testing.assert_close(first[:2], (earlier.disparity[:1], earlier.scene_flow[:1]))
    torch.testing.assert_close(tuple(second), (later.disparity, later.backward_scene_flow, of_right.disparity.flip(-1)))
    torch.testing.assert_close(merged[:2], merge_mirrored(earlier)[:2])


@pytest.fixture(scope="module")
def perfect_result():
    drive = Drive(0, Rig(scaled_camera(256, 80), columns=1024))
    following = {"next_image": drive.image(1), "next_points": drive.frame(1).points}
    return Result(drive.truth(0), drive.image(0), drive.camera, "camera", "lidar", **following)


def test_wrong_estimates_do_not_become_labels(perfect_result):
    flow, right = perfect_result.flow, confident_pair(perfect_result, Adaptation())
    raised = flow.points[:, 0] > 0
    changes = {"displacement": flow.displacement - raised[:, None] * np.float32([0, 50, 0])}
    wrong = confident_pair(replace(perfect_result, flow=replace(flow, **changes)), Adaptation())
    assert np.isfinite(right.displacement[raised]).mean() > 0.5 and np.isnan(wrong.displacement[raised]).all()
    shifted = confident_pair(
        replace(perfect_result, flow=replace(flow, optical_flow=flow.optical_flow + 8)), Adaptation()
    )
    assert np.isfinite(shifted.flow).mean() < 0.7 * np.isfinite(right.flow).mean()
    assert confident_pair(replace(perfect_result, next_points=None), Adaptation()) is None


def test_the_terms_without_labels_prefer_the_truth(perfect_result):
    batch, truth = default_collate([confident_pair(perfect_result, Adaptation()).arrays()]), perfect_result.flow
    for loss, values in ((photometric_loss, truth.optical_flow), (cloud_loss, truth.displacement)):
        true = torch.from_numpy(values)[None]
        assert loss(batch, true) < 0.7 * min(loss(batch, -true), loss(batch, true + 1))


def test_a_whole_sweep_is_labelled_in_the_cameras_view_only(perfect_result):
    whole = replace(perfect_result, flow=Drive(0, Rig(perfect_result.camera, columns=1024)).truth(0, "sweep"))
    np.testing.assert_array_equal(confident_pair(whole, Adaptation()).points, perfect_result.flow.points)
    assert confident_pair(replace(whole, flow=replace(whole.flow, optical_flow=None)), Adaptation()) is None


def test_the_prior_finds_the_ego_motion_that_the_data_does_not_tell(perfect_result):
    pair = confident_pair(perfect_result, Adaptation())
    np.testing.assert_allclose(with_ego_motion(replace(pair, ego_motion=None)).ego_motion, pair.ego_motion, atol=0.03)
    assert np.linalg.norm(pair.ego_motion[:3, 3]) > 0.3

"""What training needs of CamLiFlow: batches, other sizes and the ablations."""

import pytest
import torch
from support.weights import small_camliflow

from sceneflow_perception import SceneFlowError
from sceneflow_perception.networks.camliflow import CamLiFlowConfig
from sceneflow_perception.networks.inference import optimise


def inputs(seed=0, size=(70, 100), counts=(512, 400)):
    """A batch of two, with a camera each."""
    random = torch.Generator().manual_seed(seed)
    images = tuple(torch.randint(256, (2, *size, 3), generator=random, dtype=torch.uint8) for _ in counts)
    corner, extent = torch.tensor([-2, -1, 5]), torch.tensor([4, 2, 9])
    clouds = tuple(corner + extent * torch.rand(2, count, 3, generator=random) for count in counts)
    return images, clouds, torch.tensor([[90.0, 90, 50, 35], [70, 80, 45, 30]])


@pytest.mark.parametrize("fast", [False, True])
@torch.no_grad()
def test_a_batch_equals_its_items(fast):
    network = optimise(small_camliflow(), "cpu") if fast else small_camliflow()
    images, clouds, intrinsics = inputs()
    together = network(images, clouds, intrinsics)
    alone = network([image[1:] for image in images], [cloud[1:] for cloud in clouds], intrinsics[1:])
    torch.testing.assert_close(together.optical_flow[1:], alone.optical_flow, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(together.scene_flow[1:], alone.scene_flow, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"inverse_depth_scaling": False},
        {"fusion_stages": ()},
        {"fusion_stages": ("cost",)},
        {"fusion_direction": "into_image"},
        {"fusion_direction": "into_points"},
    ],
    ids=str,
)
def test_every_parameter_gets_a_gradient(changes):
    network = small_camliflow(**changes).train()
    prediction = network(*inputs(), side_outputs=True)
    outputs = (prediction, *prediction.side_outputs)
    assert [output.scene_flow.shape[1] for output in outputs] == [512, 256, 128]
    assert {output.optical_flow.shape for output in outputs} == {(2, 70, 100, 2)}
    sum(output.optical_flow.abs().mean() + output.scene_flow.abs().mean() for output in outputs).backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("changes", "image_hears_points", "points_hear_image"),
    [
        ({}, True, True),
        ({"fusion_direction": "into_image"}, True, False),
        ({"fusion_direction": "into_points"}, False, True),
        ({"fusion_stages": ()}, False, False),
    ],
)
@torch.no_grad()
def test_fusion_ablations_cut_what_they_say(changes, image_hears_points, points_hear_image):
    network = small_camliflow(**changes)
    (images, clouds, intrinsics), (other_images, other_clouds, _) = inputs(0), inputs(1)
    base = network(images, clouds, intrinsics)
    assert base.optical_flow.equal(network(images, other_clouds, intrinsics).optical_flow) != image_hears_points
    assert base.scene_flow.equal(network(other_images, clouds, intrinsics).scene_flow) != points_hear_image


@torch.no_grad()
def test_two_focal_lengths_equal_one_with_y_scaled():
    network, (images, clouds, intrinsics) = small_camliflow(), inputs()
    stretch = torch.tensor([1, 2, 1])
    direct = network(images, clouds, intrinsics * torch.tensor([1, 2, 1, 1]))
    scaled = network(images, [cloud * stretch for cloud in clouds], intrinsics)
    torch.testing.assert_close(direct.optical_flow, scaled.optical_flow)
    torch.testing.assert_close(direct.scene_flow, scaled.scene_flow / stretch)


def test_mixed_precision_keeps_the_flows_in_float32():
    with torch.autocast("cpu", torch.bfloat16):
        prediction = small_camliflow()(*inputs())
    for flow in (prediction.optical_flow, prediction.scene_flow):
        assert flow.dtype == torch.float32
        assert flow.isfinite().all()


def test_too_few_points_are_refused():
    with pytest.raises(SceneFlowError, match="at least 256 points, got 255"):
        small_camliflow()(*inputs(counts=(255, 512)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"channels": (16, 32)}, "channels and points of one length"),
        ({"neighbours": 0}, "positive whole numbers for neighbours"),
        ({"neighbours": "16"}, "neighbours to be like 16"),
        ({"fusion_stages": ("late",)}, "fusion_stages among"),
        ({"points": (1024, 2048, 1024, 512, 256, 128)}, "do not grow"),
    ],
)
def test_a_bad_config_is_explained(changes, message):
    with pytest.raises(SceneFlowError, match=message):
        CamLiFlowConfig(**changes)

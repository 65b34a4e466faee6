import pytest
import torch

from sceneflow_perception.networks.raft_msf.network import RaftMsf
from sceneflow_training.muon import Muon, orthogonalise
from sceneflow_training.raft_msf.initialisation import favour_matching


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_weak_directions_take_about_as_long_a_step_as_strong_ones(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = orthogonalise(left * torch.logspace(0, -2, 16) @ right)
    in_those_directions = left.T @ result @ right.T
    assert in_those_directions.diag().min() > 0.6 and in_those_directions.diag().max() < 1.25
    torch.testing.assert_close(in_those_directions, in_those_directions.diag().diag(), rtol=0, atol=1e-3)


def test_a_layer_without_a_gradient_stays_as_it_is():
    assert not orthogonalise(torch.zeros(8, 8)).any()


def steps(optimiser, weight, count):
    for index in range(count):
        weight.grad = torch.randn(weight.shape, generator=torch.Generator().manual_seed(index))
        optimiser.step()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
def test_a_kernel_moves_as_its_matrix_does_under_torchs_own():
    kernel, matrix = torch.zeros(16, 4, 3, 3, requires_grad=True), torch.zeros(16, 36, requires_grad=True)
    steps(Muon([kernel], lr=0.1, weight_decay=0), kernel, 3)
    steps(torch.optim.Muon([matrix], 0.4, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"), matrix, 3)
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * matrix.norm()  # torch's works in bfloat16


@pytest.mark.parametrize("shape", [(16,), (2, 16, 3, 3)])
def test_biases_and_heads_move_as_under_adamw(shape):
    ours, theirs = (torch.ones(shape, requires_grad=True) for _ in range(2))
    steps(Muon([ours], lr=0.1), ours, 3)
    steps(torch.optim.AdamW([theirs], lr=0.1), theirs, 3)
    assert torch.equal(ours, theirs)


def test_the_matching_initialisation_lets_raft_msf_tell_its_directions_apart():
    torch.manual_seed(0)
    network, image = RaftMsf(), torch.nn.functional.interpolate(torch.rand(1, 3, 32, 32), scale_factor=4)
    images, intrinsics = torch.stack([image.roll(4 * time, -1) for time in range(3)], 1), torch.full((1, 4), 64.0)

    @torch.no_grad()
    def contrast():
        (prediction,) = network(images, intrinsics, iterations=1, backward=True)
        return (prediction.scene_flow - prediction.backward_scene_flow).std() / prediction.scene_flow.abs().mean()

    before = contrast()
    favour_matching(network, 1)
    assert contrast() > 3 * before

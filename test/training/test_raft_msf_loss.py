import numpy as np
import pytest
import torch

from sceneflow_training.raft_msf.loss import (
    Correspondence,
    Estimate,
    StereoView,
    benchmark_maps,
    self_supervised_terms,
    supervised_terms,
    total_loss,
)
from sceneflow_training.raft_msf.rigidity import rigidity_loss
from sceneflow_training.raft_msf.settings import RaftMsfLoss
from sceneflow_training.raft_msf.visibility import visibility


class Parity:
    def __init__(self, specs):
        self.stored = stored = {k: torch.from_numpy(v) for k, v in np.load(specs / "raft_msf/parity_loss.npz").items()}
        self.inputs = stored["disp"].requires_grad_(), stored["sceneflow"].requires_grad_()
        self.intrinsics = stored["K"][:, [0, 1, 0, 1], [0, 1, 2, 2]]
        self.baseline = torch.full((2,), 0.54)
        images = stored["images"].movedim(-1, 2) / 255
        self.views = [StereoView(images[:, t], images[:, 2 + t], stored["segments"][:, t]) for t in (0, 1)]
        self.estimates = [
            [Estimate(*(field[:, t] for field in fields)) for t in (0, 1)]
            for fields in zip(*self.inputs, stored["disp_right"], strict=True)
        ]

    def terms(self, regularise=False):
        return self_supervised_terms(
            self.views, self.estimates, self.intrinsics, self.baseline, RaftMsfLoss(), regularise
        )

    def assert_gradients(self, loss, name, tolerance):
        for gradient, field in zip(torch.autograd.grad(loss, self.inputs), ("disp", "sceneflow"), strict=True):
            assert relative_error(gradient[-1], self.stored[f"grad_{name}_{field}"]) < tolerance


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.fixture(scope="module")
def parity(specs):
    return Parity(specs)


def test_self_supervised_loss_and_gradients(parity):
    terms = parity.terms()
    names = {"disparity": "disp", "scene_flow": "sf", "photometric": "sf_photo", "point_distance": "sf_point"}
    for ours, theirs in (names | {"motion_smoothness": "sf_smooth"}).items():
        assert relative_error(terms[ours], parity.stored[f"L_{theirs}"]) < 2e-4, ours
    assert relative_error(total_loss(terms), parity.stored["L_self"]) < 2e-4
    parity.assert_gradients(total_loss(terms), "self", 2e-3)


def test_masks_and_point_error(parity):
    matches = [Correspondence.of(each, parity.intrinsics, parity.baseline) for each in parity.estimates[-1]]
    for t, (own, other) in enumerate((matches, matches[::-1])):
        assert torch.equal(own.stereo_visible, parity.stored["visible_stereo"][:, t])
        assert torch.equal(own.visible(other), parity.stored["visible"][:, t])
        assert relative_error(own.point_error(other), parity.stored["point_error"][:, t]) < 1e-4


def test_rigidity_and_its_gradients(parity):
    terms, stored = parity.terms(regularise=True), parity.stored
    rigidity = stored["L_rigid_fwd"] + stored["L_rigid_bwd"]
    assert relative_error(terms["rigidity"], rigidity) < 2e-4
    assert relative_error(total_loss(terms), stored["L_self"] + rigidity) < 2e-4
    parity.assert_gradients(terms["rigidity"], "rigid", 5e-2)


def test_fine_tuning_loss(parity):
    stored = parity.stored
    labels = torch.cat([stored["gt_disp"][:, :, 0], stored["gt_flow"]], 1)
    labels = labels.where(stored["gt_valid"][:, [0, 1, 2, 2], 0], torch.nan)
    maps = [benchmark_maps(*first[:2], parity.intrinsics, labels.shape[2:]) for first, _ in parity.estimates]
    terms = parity.terms() | supervised_terms(maps, labels, RaftMsfLoss())
    assert relative_error(terms["labelled_disparity"], stored["L_gt_disp"]) < 2e-4
    assert relative_error(terms["labelled_flow"], stored["L_gt_flow"]) < 2e-4
    assert relative_error(total_loss(terms), stored["L_finetune"]) < 2e-4


def grid(height=8, width=20):
    return torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"))[None].float()


@pytest.mark.parametrize(("shift", "hidden_columns"), [(3, 3), (15, 0), (torch.nan, 0)])
def test_what_nothing_lands_on_is_hidden_unless_that_is_most(shift, hidden_columns):
    visible = visibility(grid() + torch.tensor([shift, 0]).view(2, 1, 1))
    assert visible[0, 0, 0, :-1].tolist() == [False] * hidden_columns + [True] * (19 - hidden_columns)


def test_a_narrower_rig_shifts_less():
    estimate = Estimate(torch.full((1, 1, 8, 20), 0.2), torch.zeros(1, 3, 8, 20), torch.full((1, 1, 8, 20), 0.2))
    match = Correspondence.of(estimate, torch.tensor([[20.0, 20, 10, 4]]), torch.tensor([0.27]))
    assert (grid() - match.stereo_positions)[0, 0].mean().item() == pytest.approx(1.9)
    assert match.stereo_visible[0, 0, 0, :3].tolist() == [False, False, True]


@pytest.mark.parametrize(("reliable", "expected"), [(4, 0.1), (3, 0.0)])
def test_a_region_needs_four_reliable_pixels(reliable, expected):
    points = 5 + torch.rand(1, 3, 1, 10, generator=torch.Generator().manual_seed(0))
    moved, visible = points + 0.5, (torch.arange(10) < reliable).view(1, 1, 1, 10)
    moved[0, 0, 0, -1] += 1
    loss = rigidity_loss(points, moved, torch.ones_like(visible, dtype=torch.uint8), visible, torch.zeros(1, 1, 1, 10))
    assert loss.item() == pytest.approx(expected, abs=1e-4)

"""Learning through the kernels."""

import pytest
import torch
from support.gpu import DEVICE, enlarge_tiles, needs_gpu, needs_triton, tiny_camliflow
from support.training import SMALL_CAMLIFLOW, SMALL_RAFT_MSF, SMALL_SIMULATION, TWO_STEPS, checkpoint, train

from sceneflow_perception import ops

RECIPES = {
    "camliflow-sim": [*SMALL_CAMLIFLOW, "batch_size=2", "augment.crop=64,128"],
    "raft-msf-sim": [*SMALL_RAFT_MSF, "iterations=2"],
}


@needs_triton
def test_camliflow_has_the_gradients_of_the_definitions(monkeypatch):
    enlarge_tiles(monkeypatch, 1 << 13)
    # Without convolutions in TF32, which would magnify the kernels' rounding.
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    network = tiny_camliflow().to(DEVICE)
    images, clouds = 255 * torch.rand(2, 2, 64, 64, 3), torch.rand(2, 2, 64, 3) + torch.tensor([-0.5, -0.5, 2])
    inputs = [tensor.to(DEVICE) for tensor in (images, clouds, torch.tensor([[60.0, 60, 32, 32]] * 2))]

    def gradients(backend):
        with backend():
            prediction = network(*inputs)
        loss = prediction.optical_flow.square().mean() + prediction.scene_flow.square().mean()
        return torch.autograd.grad(loss, list(network.parameters()))

    for actual, expected in zip(gradients(ops.triton_kernels), gradients(ops.plain_only), strict=True):
        assert (actual - expected).norm() <= 1e-2 * expected.norm()


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@needs_gpu
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(("precision", "flags"), [("fp32", {}), ("bf16", {"triton": True})], ids=["plain", "triton"])
def test_training_steps_on_the_gpu(recipe, precision, flags, tmp_path, cache):
    settings = *RECIPES[recipe], *SMALL_SIMULATION, *TWO_STEPS, f"precision={precision}"
    assert train(recipe, tmp_path, *settings, cache=cache, device=DEVICE, **flags) == 0
    saved = checkpoint(tmp_path)
    assert (saved["progress"]["step"], saved["progress"]["skipped"]) == (2, 0)
    assert any(each["exp_avg"].any() for each in saved["states"]["optimiser"]["state"].values())


def test_triton_is_refused_on_a_cpu(tmp_path, capsys):
    assert train("camliflow-sim", tmp_path / "run", triton=True) == 1
    assert "--triton needs a GPU" in capsys.readouterr().err and not (tmp_path / "run").exists()

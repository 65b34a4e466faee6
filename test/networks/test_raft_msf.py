"""RAFT-MSF++ against the parity vectors of the authors' network, and as a module to train."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from support.weights import recipe_state, write_recipe_checkpoint
from torch._subclasses import FakeTensorMode

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.networks.raft_msf import mirror
from sceneflow_perception.networks.raft_msf.network import RaftMsf, RaftMsfConfig
from sceneflow_perception.networks.weights.files import load_network


@pytest.fixture(scope="module")
def parity(specs):
    return dict(np.load(specs / "raft_msf" / "parity_small.npz"))


@pytest.fixture(scope="module")
def checkpoint(specs, tmp_path_factory):
    return write_recipe_checkpoint(tmp_path_factory.mktemp("weights") / "recipe.ckpt", specs, "raft-msf", gain=1.0)


@pytest.fixture(scope="module")
def inputs(parity):
    height, width = parity["network_size"].tolist()
    frames = torch.from_numpy(parity["frames"]).permute(0, 3, 1, 2) / 255
    images = torch.nn.functional.interpolate(frames, (height, width), mode="bilinear", align_corners=True)
    scale = np.array([width / frames.shape[3], height / frames.shape[2]] * 2)
    return images[None], torch.tensor(parity["K"][[0, 1, 0, 1], [0, 1, 2, 2]] * scale, dtype=torch.float32)[None]


@pytest.fixture(scope="module")
def traced(checkpoint, inputs):
    """One pass's prediction, the network, and the (arguments, result) of every call to each of its modules."""
    network, calls = load_network("raft-msf", checkpoint), defaultdict(list)
    hooks = [
        module.register_forward_hook(lambda _, arguments, result, name=name: calls[name].append((arguments, result)))
        for name, module in network.named_modules()
        if not isinstance(module, torch.nn.Conv2d | torch.nn.ReLU)
    ]
    with torch.no_grad():
        (prediction,) = network(*inputs, backward=True)
    for hook in hooks:
        hook.remove()
    return prediction, network, calls


def assert_intermediates(parity, found):
    for key, value in found.items():
        limit = 1e-4 * max(1, np.abs(parity[key]).max())
        np.testing.assert_allclose(value.detach(), parity[key], rtol=0, atol=limit, err_msg=key)


def test_one_pass_matches_the_authors(parity, traced):
    prediction = traced[0]
    np.testing.assert_allclose(prediction.disparity[0], parity["disp"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(prediction.scene_flow[0], parity["sceneflow"], rtol=0, atol=1e-5)


def test_the_mirrored_pass_matches_the_authors(parity, traced, inputs):
    images, intrinsics = inputs
    both = mirror.with_mirrored_images(images), mirror.with_mirrored_intrinsics(intrinsics, images.shape[-1])
    with torch.no_grad():
        merged = mirror.merge_mirrored(traced[1](*both)[-1])
    np.testing.assert_allclose(merged.disparity[0], parity["disp_merged"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(merged.scene_flow[0], parity["sceneflow_merged"], rtol=0, atol=1e-5)


def test_what_precedes_the_iterations_matches(parity, traced, inputs):
    _, network, calls = traced
    context = calls["context_encoder"][0][1]
    rows, columns = network.attention.factors(context[:, 128:])
    found = {
        "resized_centre": inputs[0][0, 1, :, ::4],
        "features": torch.cat([result for _, result in calls["feature_encoder"]])[:, ::8],
        "context_raw": context[0, ::4],
        "attention_rows": rows[0],
        "attention_cols": columns[0],
        "logit_0": calls["initial_logit"][0][1][0],
    }
    assert_intermediates(parity, found)


@pytest.mark.parametrize("index", [0, 1])
def test_an_iteration_matches(parity, traced, index):
    _, network, calls = traced
    (scores, flow, _, _, gmf), motion = calls["motion_encoder"][index]
    _, _, logit, scene_flow, _ = calls["motion_encoder"][index + 1][0]
    found = {
        "flow": flow,
        "corr": scores[:, ::7],
        "fused": network.motion_encoder.fusion.encode(gmf)[:, ::8],
        "motion": motion[:, 7::8],
        "motion_global": calls["attention"][index][1][:, 7::8],
        "hidden": calls["column_gru"][index][1][:, ::8],
        "gmf": calls["gmf_head"][index][1][:, ::8],
        "logit": logit[0],
        "sceneflow": scene_flow,
    }
    assert_intermediates(parity, {f"it{index + 1}_{key}": value for key, value in found.items()})


def test_the_final_state_matches(parity, traced):
    calls = traced[2]
    (forward, _), (backward, _) = (arguments for arguments, _ in calls["upsampler"])
    found = {
        "it10_logit": (forward[0, :1] / 0.3).logit(),
        "it10_sceneflow": torch.cat([forward[:, 1:], backward]),
        "it10_mask": calls["upsampler.logits"][0][1][0, ::13],
    }
    assert_intermediates(parity, found)


def test_the_differentiable_path_gives_the_same_iterations(traced, inputs):
    network = traced[1]
    first, second = network(*inputs, iterations=2, every_iteration=True, backward=True)
    assert second.scene_flow.requires_grad and second.backward_scene_flow.shape == second.scene_flow.shape
    with torch.no_grad():
        (alone,) = network(*inputs, iterations=1)
    torch.testing.assert_close(first[:2], alone[:2], rtol=0, atol=1e-5)


@pytest.mark.parametrize("prefix", ["_model.", ""])
def test_single_gpu_and_bare_checkpoints_load(specs, traced, tmp_path, prefix):
    state = {key.replace("_model.module.", prefix): value for key, value in recipe_state(specs, "raft-msf").items()}
    torch.save({"state_dict": state, "epoch": 36, "sf": 0.22}, tmp_path / "other.ckpt")
    torch.testing.assert_close(load_network("raft-msf", tmp_path / "other.ckpt").state_dict(), traced[1].state_dict())


def test_a_misshapen_tensor_that_we_would_split_is_named(specs, tmp_path):
    state = recipe_state(specs, "raft-msf")
    state["_model.module.update_block.encoder.convmhs1.weight"] = torch.zeros(128, 96, 7, 7)
    torch.save({"state_dict": state}, tmp_path / "other.ckpt")
    with pytest.raises(SceneFlowError, match=r"does not fit raft-msf: .*convmhs1\.weight"):
        load_network("raft-msf", tmp_path / "other.ckpt")


def random_batch(batch):
    torch.manual_seed(0)
    return torch.rand(batch, 3, 3, 128, 128), torch.tensor([[74.0, 90, 64, 60], [90, 74, 60, 64]])[:batch]


@pytest.mark.parametrize(
    "config", [RaftMsfConfig(), RaftMsfConfig(temporal_fusion=False), RaftMsfConfig(positional_attention=False)]
)
def test_every_trainable_parameter_gets_a_gradient(config):
    images, intrinsics = random_batch(1)
    network = RaftMsf(config)
    predictions = network(images, intrinsics, iterations=2, every_iteration=True, backward=True)
    sum(field.square().mean() for prediction in predictions for field in prediction).backward()
    for name, parameter in network.named_parameters():
        assert (parameter.grad is None) == name.startswith("initial_logit"), name
        assert parameter.grad is None or parameter.grad.isfinite().all(), name


def test_gradients_are_cut_between_iterations_and_before_the_upsampler():
    network, increments, hiddens = RaftMsf(), [], []
    for module in (network.logit_head, network.scene_flow_head):
        module.register_forward_hook(lambda _, __, result: increments.append(result))
    network.upsampler.register_forward_pre_hook(lambda _, arguments: hiddens.append(arguments[1]))
    (last,) = network(*random_batch(1), iterations=2)
    gradients = torch.autograd.grad(last.disparity.sum() + last.scene_flow.sum(), increments, allow_unused=True)
    assert [gradient is not None for gradient in gradients] == [False, False, True, True]
    assert not hiddens[0].requires_grad


def test_samples_of_a_batch_do_not_mix(traced):
    images, intrinsics = random_batch(2)
    with torch.no_grad():
        (together,) = traced[1](images, intrinsics, iterations=2, backward=True)
        (alone,) = traced[1](images[1:], intrinsics[1:], iterations=2, backward=True)
    torch.testing.assert_close([field[1:] for field in together], list(alone), rtol=0, atol=1e-5)


def test_geometry_stays_in_float32_under_autocast(traced):
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        (prediction,) = traced[1](*random_batch(1), iterations=2)
    assert prediction.disparity.dtype == prediction.scene_flow.dtype == torch.float32
    assert prediction.scene_flow.isfinite().all()


def test_a_pass_never_reads_a_value_back_from_the_device():
    with FakeTensorMode():  # its tensors have shapes but no values
        (prediction,) = RaftMsf().eval()(torch.empty(1, 3, 3, 256, 832), torch.empty(1, 4), iterations=2)
    assert prediction.scene_flow.shape == (1, 3, 256, 832)


@pytest.mark.parametrize("size", [(120, 256), (128, 260), (128, 1288)])
def test_sizes_that_the_network_cannot_take_are_refused(traced, size):
    with pytest.raises(SceneFlowError, match="multiples of 8 from 128 to 1280"):
        traced[1].encode(torch.empty(1, 3, *size))

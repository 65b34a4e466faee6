"""CamLiFlow against vectors recorded from the authors' model, at the limits that come with them."""

from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.weights import write_recipe_checkpoint

from sceneflow_perception import ops
from sceneflow_perception.networks.camliflow.checkpoint import published_key
from sceneflow_perception.networks.inference import inferring, optimise
from sceneflow_perception.networks.layers import join
from sceneflow_perception.networks.weights.files import load_network
from sceneflow_training.camliflow.loss import supervised_losses
from sceneflow_training.camliflow.settings import CamLiFlowLoss

LEVELS = [1, 2, 3, 4, 5]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(scope="module")
def vectors(specs):
    return dict(np.load(specs / "camliflow" / "parity_small.npz"))


@pytest.fixture(scope="module")
def checkpoint(specs, tmp_path_factory):
    return write_recipe_checkpoint(tmp_path_factory.mktemp("camliflow") / "kitti.pt", specs, gain=1.0)


def record(network, vectors, device="cpu"):
    """Run on the parity input, keeping every call's inputs and output by module name."""
    calls = defaultdict(list)
    for name, module in network.named_modules():
        module.register_forward_hook(lambda _, inputs, output, name=name: calls[name].append((inputs, output)))
    given = {key: torch.from_numpy(vectors[key])[None].to(device) for key in ("image1", "image2", "pc1", "pc2")}
    intrinsics = torch.from_numpy(vectors["intrinsics"][None, [0, 0, 1, 2]]).to(device)
    frames = [network.encode(given[f"image{t}"], given[f"pc{t}"], intrinsics) for t in (1, 2)]
    prediction = network.decode(*frames, side_outputs=True)
    return SimpleNamespace(network=network, frames=frames, prediction=prediction, calls=calls)


@pytest.fixture(scope="module", params=["plain", "fast", pytest.param("cuda", marks=needs_cuda)])
def run(request, checkpoint, vectors):
    network, device = load_network("camliflow", checkpoint), "cuda" if request.param == "cuda" else "cpu"
    with inferring(), ops.plain_only() if request.param == "plain" else nullcontext():
        return record(network if request.param == "plain" else optimise(network, device), vectors, device)


def array(tensor):
    return tensor[0].detach().cpu().numpy()


def assert_near(actual, expected, name):
    assert actual.shape == expected.shape, name
    assert np.abs(actual - expected).max() <= 1e-3 * np.sqrt(np.mean(expected**2)), name


def test_size(checkpoint):
    network = load_network("camliflow", checkpoint)
    assert sum(parameter.numel() for parameter in network.parameters()) == 7_682_379
    assert len(network.state_dict()) == 683


def test_outputs(run, vectors):
    for output, key, limits in (
        (run.prediction.optical_flow, "flow2d", (5e-5, 2e-4)),
        (run.prediction.scene_flow, "flow3d", (2e-5, 1e-4)),
    ):
        errors = np.percentile(np.linalg.norm(array(output) - vectors[key], axis=-1), [50, 99])
        assert (errors <= limits).all(), (key, errors)


@pytest.mark.parametrize("t", [1, 2])
def test_sampling_order(vectors, t):
    picks = ops.furthest_points(torch.from_numpy(vectors[f"ids{t}"])[None], 4096)
    np.testing.assert_array_equal(array(picks), vectors[f"fps{t}"])


@pytest.mark.parametrize("level", LEVELS)
def test_choices_of_points(run, vectors, level):
    chosen = [array(frame.levels[level - 1].indices) for frame in run.frames]
    for t, (frame, indices) in enumerate(zip(run.frames, chosen, strict=True), 1):
        np.testing.assert_allclose(array(frame.points), vectors[f"ids{t}"], atol=2e-5)
        assert set(indices) == set(vectors[f"fps{t}"][: len(indices)])
        nearest = array(frame.levels[level - 1].projection.nearest)
        np.testing.assert_array_equal(indices[nearest], vectors[f"l{level}_nearest_{t}"])
    (((_, _, candidates, patch), _),) = run.calls[f"decoder.matchers.{level - 1}.point_cost"]
    for near, indices, key in ((patch, chosen[0], "knn_self"), (candidates, chosen[1], "knn_cross")):
        np.testing.assert_array_equal(np.sort(indices[array(near.indices)[:64]]), vectors[f"l{level}_{key}"])


def intermediates(calls, level):
    """One level's tensors, under the names of the parity vectors."""
    found, coarse_first = {}, 5 - level
    for t, ((image, points, _), fused) in enumerate(calls[f"encoder.fusions.{level - 1}"], 1):
        names = (f"{name}_{t}" for name in ("pyr2d", "pyr3d", "fused2d", "fused3d"))
        found |= zip(names, (join(image), points, *fused), strict=True)
    stages = {"cost": calls[f"decoder.matchers.{level - 1}.fusion"][0], "dec": calls["decoder.fusion"][coarse_first]}
    for stage, ((image, points, *_), fused) in stages.items():
        names = (stage + name for name in ("2d", "3d", "2d_fused", "3d_fused"))
        found |= zip(names, (join(image), points, *fused), strict=True)
    found["warped2"] = calls[f"decoder.matchers.{level - 1}.point_cost"][0][0][2].points
    found["context"] = calls["decoder.context"][coarse_first][1]
    return found | ({"mask": calls["upsampler.logits"][0][1]} if level == 1 else {})


@pytest.mark.parametrize("level", LEVELS)
def test_intermediates(run, vectors, level):
    pixels = np.ix_(vectors[f"l{level}_rows"], vectors[f"l{level}_cols"])
    for name, tensor in intermediates(run.calls, level).items():
        excerpt = array(tensor)[pixels if tensor.ndim == 4 else slice(64)]
        assert_near(np.moveaxis(excerpt, -1, 0), vectors[f"l{level}_{name}"], name)

    motion, indices = run.calls["decoder"][0][1][level - 1], array(run.frames[0].levels[level - 1].indices)
    assert_near(np.moveaxis(array(motion.image_flow), -1, 0), vectors[f"l{level}_flow2d"], "flow2d")
    expected = vectors[f"l{level}_flow3d"].T[np.argsort(vectors["fps1"][: len(indices)])]
    assert_near(array(motion.point_flow)[np.argsort(indices)], expected, "flow3d")


@pytest.fixture(scope="module")
def differentiable(checkpoint, vectors):
    return record(load_network("camliflow", checkpoint), vectors)


@pytest.mark.parametrize("branch", ["2d", "3d"])
@pytest.mark.parametrize("penalty", ["l2", "robust"])
def test_losses_and_gradients(differentiable, vectors, branch, penalty):
    labels = [
        torch.from_numpy(np.where(vectors[f"valid{key}"][..., None], vectors[f"target{key}"], np.float32("nan")))[None]
        for key in ("2d", "3d")
    ]

    def branch_loss(settings):
        return supervised_losses(differentiable.prediction, *labels, settings)[branch == "3d"]

    terms = [branch_loss(CamLiFlowLoss(penalty, tuple(only_one))).item() for only_one in np.eye(len(LEVELS))]
    np.testing.assert_allclose(terms, vectors[f"loss_{penalty}_{branch}_terms"], rtol=1e-5)
    loss = branch_loss(CamLiFlowLoss(penalty))
    np.testing.assert_allclose(loss.item(), vectors[f"loss_{penalty}_{branch}"], rtol=1e-5)

    parameters = {f"pwc_fusion_core.{published_key(key)}": p for key, p in differentiable.network.named_parameters()}
    in_order = [parameters[name] for name in vectors["grad_names"]]
    gradients = torch.autograd.grad(loss, in_order, retain_graph=True, allow_unused=True)
    norms = np.array([0 if gradient is None else gradient.norm().item() for gradient in gradients])
    expected = vectors[f"gradnorm_{penalty}_{branch}"]
    assert not norms[expected == 0].any()  # among them, the whole of the other branch
    errors = np.abs(norms[expected > 0] / expected[expected > 0] - 1)
    assert np.median(errors) <= 2e-4
    assert errors.max() <= 1e-2


@pytest.mark.parametrize(("branch", "head"), [("2d", "image_head"), ("3d", "point_head")])
def test_gradient_probes(differentiable, vectors, branch, head):
    fused = intermediates(differentiable.calls, 4)[f"cost{branch}_fused"]
    bias = differentiable.network.get_parameter(f"decoder.{head}.linear.bias")
    (gradient,) = torch.autograd.grad(fused.mean(), bias, retain_graph=True)
    expected = vectors[f"probe_{branch}"]
    assert np.linalg.norm(gradient.numpy() - expected) <= 1e-3 * np.linalg.norm(expected)

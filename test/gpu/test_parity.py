"""Each path against the vectors recorded from the authors' networks. Without a GPU, half precision is emulated."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from support.gpu import DEVICE, ON_GPU, Float16OnCpu, needs_gpu
from support.weights import write_recipe_checkpoint
from torch.nn import functional

from sceneflow_perception.networks.camliflow import CamLiFlow
from sceneflow_perception.networks.half import halve
from sceneflow_perception.networks.inference import optimise
from sceneflow_perception.networks.raft_msf import projection
from sceneflow_perception.networks.raft_msf.network import RaftMsf
from sceneflow_perception.networks.runners import FastRunner, Runner
from sceneflow_perception.networks.weights.files import load_network

paths = pytest.mark.parametrize(
    "path", ["fast", *map(partial(pytest.param, marks=needs_gpu), ("plain", "fast-float32"))]
)


@pytest.fixture
def runner_for(specs, tmp_path, path):
    def build(name):
        network = load_network(name, write_recipe_checkpoint(tmp_path / "recipe.pt", specs, name, gain=1.0))
        if not ON_GPU:
            return Runner(halve(optimise(network, "cpu:0")), DEVICE)  # a name for which no CPU layers are chosen
        plain = Runner(optimise(network, DEVICE), DEVICE)
        return plain if path == "plain" else FastRunner(plain, path)

    with nullcontext() if ON_GPU else Float16OnCpu():
        yield build


def errors(name, actual, expected):
    median, tail = np.percentile(np.linalg.norm(actual - expected, axis=-1), [50, 99])
    print(f"{name}: {median:.2g} from the authors' in the median, {tail:.2g} at the 99th percentile")
    return np.array([median, tail])


@paths
def test_camliflow(specs, runner_for, path):
    vectors, runner = np.load(specs / "camliflow" / "parity_small.npz"), runner_for("camliflow")
    images, clouds = ([runner.upload(vectors[f"{key}{t}"][None]) for t in (1, 2)] for key in ("image", "pc"))
    result = runner.stage(CamLiFlow.forward, images, clouds, runner.upload(vectors["intrinsics"][None, [0, 0, 1, 2]]))
    flow, displacement = runner.download([result.optical_flow[0], result.scene_flow[0]])
    pixels, metres = errors("px", flow, vectors["flow2d"]), errors("m", displacement, vectors["flow3d"])
    if path == "fast":
        assert pixels[0] <= 0.05 and metres[0] <= 0.01
    else:
        assert (pixels <= (5e-5, 2e-4)).all() and (metres <= (2e-5, 1e-4)).all()


@paths
def test_raft_msf(specs, runner_for, path):
    vectors, runner = np.load(specs / "raft_msf" / "parity_small.npz"), runner_for("raft-msf")
    height, width = vectors["network_size"].tolist()
    frames = torch.from_numpy(vectors["frames"]).permute(0, 3, 1, 2) / 255
    images = functional.interpolate(frames, (height, width), mode="bilinear", align_corners=True)[None]
    scale = np.array([width / frames.shape[3], height / frames.shape[2]] * 2)
    intrinsics = (vectors["K"][[0, 1, 0, 1], [0, 1, 2, 2]] * scale).astype(np.float32)[None]
    (result,) = runner.stage(RaftMsf.forward, runner.upload(images.numpy()), runner.upload(intrinsics))
    actual, expected = runner.download(result[:2]), [vectors[key][None] for key in ("disp", "sceneflow")]

    def targets(fields):
        return projection.target_positions(*map(torch.from_numpy, (*fields, intrinsics))).movedim(1, -1).numpy()

    assert errors("px", targets(actual), targets(expected))[0] <= 0.05
    if path != "fast":
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)

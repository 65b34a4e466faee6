"""The estimators' fast path against the plain one on the CPU, and the check at start-up.

On a GPU the whole networks run at KITTI's size. Without one, small ones run with the kernels interpreted.
"""

import logging
import subprocess
import sys
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from importlib import import_module

import numpy as np
import pytest
import torch
from support.gpu import (
    ON_GPU,
    Float16OnCpu,
    capture_on_cpu,
    enlarge_tiles,
    needs_gpu,
    needs_triton,
    tiny_camliflow,
    write_seeded_weights,
)
from support.weights import write_small_camliflow

import sceneflow_perception as sf
from sceneflow_perception.estimators import choice
from sceneflow_perception.flow.self_check import Probed, compare, differences
from sceneflow_perception.flow.virtual_camera import KITTI
from sceneflow_perception.flow.warm_up import warm_up_frames
from sceneflow_perception.networks.graphs import Graph
from sceneflow_perception.ops import cuda_runtime
from sceneflow_perception.settings.specs import SPECS
from sceneflow_perception.stream.settings import Settings

pytestmark = needs_triton

SMALL_CAMERA = sf.Camera(64, 48, 40.0, 40.0, 31.5, 23.5)
CAMERA = KITTI if ON_GPU else SMALL_CAMERA
OPTIONS = {"camliflow": {}, "camliflow-s": {}, "raft-msf": {} if ON_GPU else {"size": (128, 128), "iterations": 2}}


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """Without a GPU, `cuda` becomes `cpu:0`: the CPU, under a name for which no CPU layers are chosen."""
    if not ON_GPU:
        monkeypatch.setattr(choice, "resolve_device", {"cpu": "cpu", "cuda": "cpu:0"}.get)
        monkeypatch.setattr(cuda_runtime, "capture", capture_on_cpu)
        monkeypatch.setattr(cuda_runtime, "upload", lambda array, device: torch.from_numpy(array.copy()))
        monkeypatch.setattr(cuda_runtime, "download", lambda tensors, device: [each.numpy() for each in tensors])
    enlarge_tiles(monkeypatch, 1 << 13)
    with nullcontext() if ON_GPU else Float16OnCpu():
        yield


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "small.safetensors"
    return write_small_camliflow(path, tiny_camliflow())


@pytest.fixture(scope="module")
def create(tmp_path_factory, small):
    @cache
    def weights(name):
        if name == "camliflow" and not ON_GPU:
            return small
        if name == "camliflow-s":
            return None if ON_GPU else write_small_camliflow(small.with_stem("prior"), tiny_camliflow(rigid_prior=True))
        return write_seeded_weights(tmp_path_factory.mktemp("weights") / "seeded.safetensors", name)

    def build(name, device, path="plain"):
        return sf.create_estimator(
            name, CAMERA, weights=weights(name), device=device, refine=False, gpu_path=path, **OPTIONS[name]
        )

    return build


def frames_for(name):
    """Two windows. The points are off their grid, where the order of neighbours would be arbitrary."""
    random, frames = np.random.default_rng(0), warm_up_frames(SPECS[name].window_size + 1, CAMERA)
    return [replace(frame, points=random.normal(frame.points, 0.01)) for frame in frames]


def stream(estimator):
    return [flow for flow in map(estimator.step, frames_for(estimator.name)) if flow]


@pytest.fixture(scope="module")
def on_cpu(create):
    return cache(lambda name: stream(create(name, "cpu")))


@pytest.mark.parametrize(
    ("name", "path"),
    [
        *((name, "fast") for name in OPTIONS),
        *(pytest.param(name, path, marks=needs_gpu) for name in OPTIONS for path in ("plain", "fast-float32")),
    ],
)
def test_a_stream_agrees_with_the_cpu(create, on_cpu, name, path, caplog, monkeypatch):
    if name == "raft-msf":
        enlarge_tiles(monkeypatch, 1 << 17)
    estimator = create(name, "cuda", path)
    assert estimator.gpu_path == path, caplog.text
    results = stream(estimator)  # all of them first: a later step must not change an earlier result
    assert len(results) == 2
    for actual, expected in zip(results, on_cpu(name), strict=True):
        pair = [Probed(flow.optical_flow, flow.displacement) for flow in (actual, expected)]
        pixels, metres = (np.median(differences(*fields)) for fields in zip(*pair, strict=True))
        print(f"{name}, {path}: {pixels:.2g} px and {metres:.2g} m from the CPU in the median")
        compare(*pair, "fast" if path == "fast" else "fast-float32")


@needs_gpu
@pytest.mark.parametrize("name", OPTIONS)
def test_a_step_waits_once_at_most_and_fits_the_memory(create, name):
    estimator, (*earlier, last) = create(name, "cuda", "fast"), frames_for(name)
    assert estimator.gpu_path == "fast"
    for frame in earlier:
        estimator.step(frame)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            estimator.step(last)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) <= 1
    del estimator
    torch.cuda.reset_peak_memory_stats()
    stream(create(name, "cuda", "fast"))  # with the captures, which is when a graph's memory counts
    assert torch.cuda.max_memory_allocated() <= 1.5e9


def test_a_graph_takes_nested_arguments_and_its_results_are_the_callers():
    device, one = "cuda" if ON_GPU else "cpu", torch.ones(2)
    graph = Graph(lambda pair, factor: [pair.optical_flow * factor + pair.displacement], _given(one, device), device)
    first, second = (graph(*_given(value * one, device)) for value in (2, 3))
    assert [first[0].tolist(), second[0].tolist()] == [[22, 22], [33, 33]]


def _given(values, device):
    return Probed(values.to(device), values.to(device)), 10


def without_triton(patch):
    patch.setitem(sys.modules, "sceneflow_perception.ops.gpu", None)


def with_a_wrong_kernel(patch):
    kernels = import_module("sceneflow_perception.ops.gpu")
    right = kernels.local_correlation
    patch.setattr(kernels, "local_correlation", lambda *arguments: right(*arguments) + 5)


def with_graphs_that_do_nothing(patch):
    patch.setattr(cuda_runtime, "capture", lambda work, device: (work(), lambda: None))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (without_triton, "ModuleNotFoundError"),
        (with_a_wrong_kernel, "optical_flow differs"),
        (with_graphs_that_do_nothing, "differs"),
    ],
)
def test_a_fault_gives_one_warning_and_the_plain_path(small, fault, cause, monkeypatch, caplog):
    fault(monkeypatch)
    checked, plain = (
        sf.create_estimator("camliflow", SMALL_CAMERA, weights=small, device="cuda", refine=False, gpu_path=path)
        for path in ("fast", "plain")
    )
    (warning,) = (record.getMessage() for record in caplog.records if record.levelno == logging.WARNING)
    assert checked.gpu_path == "plain" and cause in warning and "\n" not in warning
    frames = warm_up_frames(2, SMALL_CAMERA)
    np.testing.assert_allclose(checked.estimate(frames).optical_flow, plain.estimate(frames).optical_flow, atol=1e-6)


FAILING_CAPTURE = """
import sys
import sceneflow_perception as sf
from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA, warm_up_frames
from sceneflow_perception.ops import gpu

right = gpu.sample
gpu.sample = lambda *arguments: right(*arguments).cpu().cuda()
estimator = sf.create_estimator("camliflow", WARM_UP_CAMERA, weights=sys.argv[1], refine=False, gpu_path="fast")
print(estimator.gpu_path, estimator.estimate(warm_up_frames(2)).warnings)
"""


@needs_gpu
def test_the_plain_path_still_runs_after_a_capture_has_failed(small):
    # In a process of its own, as torch's random numbers on the GPU may not.
    assert subprocess.check_output([sys.executable, "-c", FAILING_CAPTURE, small], text=True) == "plain ()\n"


@pytest.mark.parametrize(("spoiled", "value"), [(slice(None), 0.06), (slice(10), 0.6), (slice(10), np.nan)])
def test_a_difference_in_all_or_in_a_tenth_fails_the_check(spoiled, value):
    expected, flow = Probed(np.zeros((100, 2)), np.zeros((100, 3))), np.zeros((100, 2))
    flow[spoiled, 0] = value
    with pytest.raises(sf.SceneFlowError, match="optical_flow differs"):
        compare(expected._replace(optical_flow=flow), expected, "fast")


def test_only_half_precision_may_be_off_in_proportion_to_long_vectors():
    expected, near, far = (Probed(np.full((9, 1), pixels), np.zeros((9, 3))) for pixels in (100, 100.2, 100.4))
    compare(near, expected, "fast")
    for actual, path in ((near, "fast-float32"), (far, "fast")):
        with pytest.raises(sf.SceneFlowError):
            compare(actual, expected, path)


def test_what_both_leave_unknown_is_no_difference_unless_that_is_everything():
    partly, wholly = (Probed(*[np.array([[np.nan], [value]])] * 2) for value in (1, np.nan))
    compare(partly, partly, "fast-float32")
    with pytest.raises(sf.SceneFlowError):
        compare(wholly, wholly, "fast-float32")


def test_the_setting_is_off_by_default_and_ignored_on_a_cpu(small, caplog):
    assert Settings().gpu_path == "plain"
    estimator = sf.create_estimator("camliflow", SMALL_CAMERA, weights=small, device="cpu", gpu_path="fast")
    assert estimator.gpu_path == "plain"
    assert "gpu_path fast is ignored" in caplog.text
    with pytest.raises(sf.SceneFlowError, match="gpu_path must be one of plain, fast"):
        sf.create_estimator("camliflow", SMALL_CAMERA, weights=small, gpu_path="half")

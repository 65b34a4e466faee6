"""Whole steps of the networks' estimators on the meta device, which stands in for a GPU.

Its tensors have shapes and types but no values, so reading a value, or a shape that depends on one, raises.
"""

from contextlib import nullcontext
from functools import cache
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.gpu import needs_triton, without_gpu
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from sceneflow_perception import Estimator, ops
from sceneflow_perception.estimators.choice import EstimatorChoice
from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA, warm_up_frames
from sceneflow_perception.frames import Frame
from sceneflow_perception.networks import runners
from sceneflow_perception.networks.graphs import tensors_in
from sceneflow_perception.networks.runners import FastRunner, Runner
from sceneflow_perception.networks.weights import store
from sceneflow_perception.networks.weights.architecture import architecture
from sceneflow_perception.networks.weights.files import load_network
from sceneflow_perception.ops import cuda_runtime
from sceneflow_perception.settings.specs import SPECS

pytestmark = [without_gpu, needs_triton]

OPTIONS = {
    "camliflow": {"quality": "low"},
    "camliflow-s": {},
    "raft-msf": {"iterations": 2, "mirror": True},
}
every_network = pytest.mark.parametrize("kind", OPTIONS)


class Trace(TorchDispatchMode):
    """Takes the place of Triton and of `cuda_runtime`, and notes each operation and kernel with its tensors."""

    def __init__(self):
        super().__init__()
        self.graphs, self.outside, self.events = [], [], []
        self._calls = self.outside

    def note(self, name, *values):
        self._calls.append(SimpleNamespace(name=name, tensors=tensors_in(values)))

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        self.note(operation.__name__.partition(".")[0], arguments, list((keywords or {}).values()), result)
        return result

    def launch(self, kernel, grid, *arguments, **constants):
        self.note(kernel.fn.__name__, arguments)

    def capture(self, work, device):
        self._calls = []
        self.graphs.append(self._calls)
        result, self._calls = work(), self.outside
        return result, lambda: self.events.append("replay")

    def side_by_side(self, urgent, other, device):
        self.note("fork")
        results = urgent(), other()
        self.note("join")
        return results

    def upload(self, array, device):
        self.events.append("upload")
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=device)

    def download(self, tensors, device=None):
        self.events.append("wait")
        self.note("download", tensors)
        return [np.ones(tensor.shape, np.float32) for tensor in tensors]


class HostData(TorchFunctionMode):
    """Notes tensors made from Python values. That is a blocking copy, which the meta device would hide."""

    def __init__(self, trace):
        super().__init__()
        self._trace = trace

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function in (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor):
            self._trace.note("host data", torch.empty(1))
        return function(*arguments, **(keywords or {}))


def stand_in(patch, trace, module, path):
    def build(name, weights):
        config = load_network(name, weights).config if weights else architecture(name).config()
        with torch.device("meta"):
            return architecture(name).build(config)

    patch.setattr(runners, "load_network", build)
    patch.setattr(module, "checked_runner", lambda plain, *_: plain if path == "plain" else FastRunner(plain, path))
    patch.setattr(torch, "autocast", lambda device, enabled: nullcontext())  # it is only ever turned off
    patch.setattr(import_module("sceneflow_perception.ops.gpu.tiles"), "launch", trace.launch)
    for name in ("capture", "side_by_side", "upload", "download"):
        patch.setattr(cuda_runtime, name, getattr(trace, name))
    if path == "plain":  # the two places where it reads from the device
        patch.setattr(Runner, "download", trace.download)
        patch.setattr(ops, "furthest_points", lambda points, count: points.new_empty(1, count, dtype=torch.int64))


@cache
def traced(kind, path):
    """The graphs, and the rest of the last step, of a stream whose sweeps differ in size."""
    spec = SPECS[kind]
    choice = EstimatorChoice(spec, "meta", store.SHIPPED if spec.shipped else None, {"refine": False, **OPTIONS[kind]})
    trace, frames = Trace(), warm_up_frames(spec.window_size + (path != "plain"))
    with pytest.MonkeyPatch.context() as patch:
        stand_in(patch, trace, import_module(f"sceneflow_perception.{spec.source.partition(':')[0]}"), path)
        estimator = Estimator(choice, WARM_UP_CAMERA)
        with trace, HostData(trace):
            for index, frame in enumerate(frames):
                trace.events.clear()
                trace.outside.clear()
                flow = estimator.step(Frame(frame.stamp_ns, frame.image, frame.points[100 * index :]))
    assert flow.optical_flow.shape == (WARM_UP_CAMERA.height, WARM_UP_CAMERA.width, 2)
    return trace


def on_the_host(calls):
    return [call for call in calls if any(tensor.is_cpu for tensor in call.tensors)]


def types_of(calls, *names):
    return {t.dtype for call in calls if call.name in names for t in call.tensors if t.is_floating_point()}


def test_the_trace_would_notice_a_wait_or_a_copy_from_the_host():
    values, trace = torch.empty(3, device="meta"), Trace()
    for wait in (lambda: bool(values.sum()), lambda: values[values > 0], values.tolist, values.cpu):
        with pytest.raises((RuntimeError, NotImplementedError)):
            wait()
    for copy in (lambda: values.new_tensor([1.0]), lambda: torch.ones(3).to("meta")):
        trace.outside.clear()
        with trace, HostData(trace):
            copy()
        assert on_the_host(trace.outside)


@every_network
def test_the_plain_path_keeps_all_work_on_the_device_in_float32(kind):
    calls = traced(kind, "plain").outside
    assert {call.name for call in on_the_host(calls)} <= {"lift_fresh", "to", "_to_copy"}  # the uploads
    assert types_of(calls, "conv2d", "linear", "download") == {torch.float32}


@every_network
def test_a_fast_step_replays_the_same_two_graphs_and_waits_once(kind):
    trace = traced(kind, "fast")
    assert len(trace.graphs) == 2
    assert [event for event in trace.events if event != "upload"] == ["replay", "replay", "wait"]
    assert not on_the_host([*trace.outside, *trace.graphs[0], *trace.graphs[1]])


@every_network
def test_convolutions_are_in_half_precision_and_geometry_is_not(kind):
    trace = traced(kind, "fast")
    in_graphs = [*trace.graphs[0], *trace.graphs[1]]
    wide = [call for call in in_graphs if call.name == "conv2d" and call.tensors[-1].shape[1] > 3]
    assert types_of(wide, "conv2d") == {torch.float16}
    geometry = "_furthest_points", "_nearest_neighbours", "_neighbour_sums", "_look_up", "exp", "log", "download"
    assert types_of([*in_graphs, *trace.outside], *geometry) == {torch.float32}


@pytest.mark.parametrize(
    ("kind", "kernels"),
    [
        ("camliflow", {"_nearest_neighbours", "_gather", "_sample", "_indexed_dot", "_correlate"}),
        ("raft-msf", {"_look_up"}),
    ],
)
def test_the_kernels_replace_the_definitions(kind, kernels):
    names = {call.name for call in traced(kind, "fast").graphs[1]}
    assert kernels <= names and not names & {"topk", "grid_sampler"}


def test_sampling_runs_beside_the_whole_image_pyramid():
    names = [call.name for call in traced("camliflow", "fast").graphs[0]]
    beside = names[names.index("fork") : names.index("join")]
    assert "_furthest_points" in beside and beside.count("conv2d") == names.count("conv2d") > 0

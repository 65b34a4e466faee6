"""The Triton kernels against the definitions, which run on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.gpu import DEVICE, needs_gpu, needs_triton, without_gpu

from sceneflow_perception import ops
from sceneflow_perception.networks.graphs import map_tensors, tensors_in
from sceneflow_perception.ops.window_lookup import window_lookup

pytestmark = [needs_triton, pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")]  # the interpreter's
types = pytest.mark.parametrize("dtype", [torch.float32, torch.float16])


def full_size(*values):
    return pytest.param(*values, marks=needs_gpu)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def kernel(operation, *arguments):
    with ops.triton_kernels():
        return operation(*map_tensors(lambda tensor: tensor.to(DEVICE), arguments)).cpu()


def agree(operation, *arguments, atol=1e-4):
    """In value, and in the gradient of each argument that asks for one. Returns the kernel's result."""
    with ops.plain_only():
        expected = operation(*map_tensors(lambda t: t.float() if t.is_floating_point() else t, arguments))
    actual = kernel(operation, *arguments)
    torch.testing.assert_close(actual, expected.to(actual.dtype), atol=atol, rtol=1e-5, equal_nan=True)
    if leaves := [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]:
        upstream = torch.randn_like(actual)
        gradients = (torch.autograd.grad(result, leaves, upstream.to(result.dtype)) for result in (actual, expected))
        torch.testing.assert_close(*gradients, atol=atol, rtol=2e-3 if leaves[0].dtype == torch.float16 else 1e-5)
    return actual


@pytest.mark.parametrize(
    ("batch", "size", "count"), [(1, 1, 3), (3, 100, 30), (1, 8192, 40), (1, 16385, 5), full_size(2, 8192, 4096)]
)
def test_furthest_points(batch, size, count):
    agree(ops.furthest_points, torch.randn(batch, size, 3), count, atol=0)


def test_furthest_points_start_at_zero_and_break_ties_downwards():
    line = torch.tensor([[[x, 0, 0] for x in (0, 1, 4, -4, 2.5, 4.0)]])
    assert kernel(ops.furthest_points, line, 6).tolist() == [[0, 2, 3, 4, 1, 0]]


@pytest.mark.parametrize(
    ("size", "asked", "count", "axes"),
    [
        *((16, 5, 16, 3), (300, 37, 16, 3), (8192, 3, 3, 3), (200, 70, 1, 2), (50, 0, 3, 3), (16385, 2, 3, 3)),
        *(full_size(8192, 4096, 16, 3), full_size(4096, 30720, 1, 2), full_size(256, 256, 16, 3)),
    ],
)
def test_nearest_neighbours(size, asked, count, axes):
    points, queries = 100 + torch.randn(2, size, axes), 100 + torch.randn(2, asked, axes)
    found = kernel(ops.nearest_neighbours, points, queries, count)
    with ops.plain_only():
        both = found, ops.nearest_neighbours(points, queries, count)
    # By distance, as the order of exact ties is not defined.
    actual, expected = ((ops.gather(points, each) - queries[:, :, None]).norm(dim=-1) for each in both)
    torch.testing.assert_close(actual, expected, atol=0, rtol=1e-6)
    assert found.sort().values.diff().all()


@pytest.mark.parametrize("bad", [torch.nan, -torch.nan, torch.inf, -3e38])
@pytest.mark.parametrize("spoiled", [slice(0, None, 3), slice(None)])
def test_searches_give_valid_indices_for_overflowed_points(bad, spoiled):
    points = torch.randn(1, 20, 3)
    points[0, spoiled] = bad
    for indices in (kernel(ops.nearest_neighbours, points, points, 16), kernel(ops.furthest_points, points, 8)):
        assert 0 <= indices.min() <= indices.max() < 20


@types
@pytest.mark.parametrize(("shape", "channels"), [((5, 3), 1), ((40,), 3), ((7, 4), 131), full_size((4096, 16), 32)])
def test_gather(shape, channels, dtype):
    values = torch.randn(2, 90, channels + 1, dtype=dtype, requires_grad=True)
    indices = torch.randint(90, (2, *shape))
    assert agree(lambda v, i: ops.gather(v[..., 1:], i), values, indices, atol=1e-3).dtype == dtype


@types
@pytest.mark.parametrize(("size", "channels"), [((2, 2), 1), ((5, 9), 2), ((6, 4), 81), full_size((96, 320), 32)])
def test_sample(size, channels, dtype):
    positions = (1.4 * torch.rand(2, *size, 2) - 0.2) * torch.tensor(size[::-1])
    positions[0, 0, 0, 0], positions[1, 0, 0] = 1e9, torch.tensor([size[1] - 1.0, 0])
    image = torch.randn(2, *size, channels, dtype=dtype)
    assert agree(ops.sample, image, positions, atol=1e-3).dtype == torch.float32  # the definition rescales positions


def test_sample_passes_on_a_position_that_is_nan():
    assert kernel(ops.sample, torch.ones(1, 3, 3, 2), torch.tensor([[[torch.nan, 1]]])).isnan().all()


def test_an_operation_without_a_backward_kernel_still_has_a_gradient():
    image, positions = torch.randn(1, 4, 5, 3, requires_grad=True), torch.rand(1, 6, 2, requires_grad=True)
    agree(ops.sample, image, positions)


@types
@pytest.mark.parametrize(("size", "channels"), [((3, 2), 1), ((5, 9), 81), full_size((96, 320), 128)])
def test_indexed_dot(size, channels, dtype):
    image, values = torch.randn(2, *size, channels, dtype=dtype), torch.randn(2, 11, channels)
    agree(ops.indexed_dot, image, values, torch.randint(11, (2, *size)))


@pytest.mark.parametrize(
    ("asked", "count", "bases", "channels"), [(5, 1, 1, 1), (9, 5, 3, 7), (3, 16, 16, 198), full_size(4096, 16, 16, 35)]
)
def test_neighbour_sums(asked, count, bases, channels):
    weights, values = torch.randn(2, asked, count, bases), torch.randn(2, 11, channels)
    agree(ops.neighbour_sums, weights, values, torch.randint(11, (2, asked, count)))


@pytest.mark.parametrize(
    ("size", "channels", "radius", "dtype"),
    [
        *(((2, 2), 1, 1, torch.float32), ((3, 5), 96, 1, torch.float16), ((6, 10), 5, 4, torch.float32)),
        *(full_size((96, 320), 32, 4, torch.float16), full_size((6, 20), 192, 4, torch.float32)),
    ],
)
def test_local_correlation(size, channels, radius, dtype):
    first = torch.randn(2, *size, channels, dtype=dtype, requires_grad=True)
    agree(ops.local_correlation, first, torch.randn(2, *size, channels, requires_grad=True), radius)


@pytest.mark.parametrize(
    ("cells", "size", "radius"), [((2, 3), (9, 17), 4), ((3, 3), (8, 8), 1), full_size((32, 104), (32, 104), 4)]
)
def test_window_lookup(cells, size, radius):
    levels = [torch.randn(2, cells[0] * cells[1], size[0] >> i, size[1] >> i, requires_grad=True) for i in range(4)]
    centres = (2 * torch.rand(2, 2, *cells) - 0.5) * torch.tensor(size[::-1])[:, None, None]
    centres[0, :, 0, 0], centres[1, :, 0, 0] = 1e9, 2
    agree(window_lookup, levels, centres, radius, atol=3e-4)


@without_gpu
def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
    program = Path(__file__).parents[1] / "support" / "compile_kernels.py"
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, program, "80", "90"], env=environment, text=True)
    compiled = {(name, target) for name, target, size in map(str.split, output.splitlines()) if int(size) > 0}
    modules = (sys.modules[operation.__module__] for operation in _operations())
    kernels = {name for module in modules for name, value in vars(module).items() if _is_launched(value)}
    assert compiled == {(name, target) for name in kernels for target in ("sm_80", "sm_90")}


def _operations():
    from sceneflow_perception.ops import gpu

    return [getattr(gpu, name) for name in gpu.__all__]


def _is_launched(value):
    """The other Triton functions are parts of kernels, and return values."""
    return hasattr(value, "fn") and value.fn.__annotations__["return"] is None

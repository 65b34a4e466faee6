"""The kernels against their definitions, and the definitions against the obvious."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sceneflow_perception import ops
from sceneflow_perception.ops import cpu, plain

batches, sides, widths = st.integers(1, 3), st.integers(2, 9), st.integers(1, 70)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def agree(name, *arguments):
    torch.testing.assert_close(getattr(cpu, name)(*arguments), getattr(plain, name)(*arguments), atol=5e-5, rtol=1e-5)


@given(batches, st.integers(1, 700), st.integers(1, 40))
def test_furthest_points_kernel(batch, size, count):
    agree("furthest_points", torch.randn(batch, size, 3), count)


@pytest.mark.parametrize("kind", [cpu, plain])
def test_furthest_points_start_at_zero_and_break_ties_downwards(kind):
    line = torch.tensor([[[x, 0, 0] for x in (0, 1, 4, -4, 2.5, 4.0)]])
    assert kind.furthest_points(line, 6).tolist() == [[0, 2, 3, 4, 1, 0]]


@given(batches, st.integers(16, 200), st.integers(1, 50), st.sampled_from([1, 3, 16]), st.sampled_from([2, 3]))
def test_nearest_neighbours_kernel(batch, size, queries, count, axes):
    agree("nearest_neighbours", torch.randn(batch, size, axes), torch.randn(batch, queries, axes), count)


@pytest.mark.parametrize("kind", [cpu, plain])
def test_neighbours_are_exact_far_from_the_origin(kind):
    points = 1000 + torch.arange(50.0)[None, :, None].expand(1, 50, 3) / 100
    assert kind.nearest_neighbours(points, points, 1).flatten().tolist() == list(range(50))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -3e38])
@pytest.mark.parametrize("spoiled", [slice(0, None, 3), slice(None)])
def test_searches_give_valid_indices_for_overflowed_points(bad, spoiled):
    points = torch.randn(1, 300, 3)
    points[0, spoiled] = bad
    for indices in (ops.nearest_neighbours(points, points, 16), ops.furthest_points(points, 50)):
        assert 0 <= indices.min() <= indices.max() < 300


@given(batches, sides, sides, widths)
def test_sample_kernel(batch, height, width, channels):
    agree("sample", torch.randn(batch, height, width, channels), torch.rand(batch, 7, 5, 2) * 13 - 2)


@pytest.mark.parametrize("kind", [cpu, plain])
def test_sample_fades_to_zero_outside(kind):
    image = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).view(1, 2, 2, 1)
    positions = torch.tensor([[[1, 0], [0.5, 0.5], [-0.5, 0], [1, 1.75], [1e9, 0]]])
    assert kind.sample(image, positions).flatten().tolist() == [2, 2.5, 0.5, 1, 0]


@given(batches, sides, sides, widths, st.integers(1, 4))
def test_local_correlation_kernel(batch, height, width, channels, radius):
    agree("local_correlation", *torch.randn(2, batch, height, width, channels), radius)


@given(batches, sides, sides, widths, st.integers(1, 4))
def test_local_correlation_gradient_kernel(batch, height, width, channels, radius):
    maps = [torch.randn(batch, height, width, channels, requires_grad=True) for _ in range(2)]
    costs = [kind.local_correlation(*maps, radius) for kind in (ops, plain)]
    weights = torch.randn_like(costs[0])
    torch.testing.assert_close(*(torch.autograd.grad(cost, maps, weights) for cost in costs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [cpu, plain])
def test_local_correlation_matches_the_parity_vector(kind, specs):
    vectors = np.load(specs / "camliflow" / "parity_small.npz")
    a, b, expected = (torch.from_numpy(vectors[f"op_cost2d_{key}"]).movedim(0, -1)[None] for key in ("a", "b", "out"))
    cost = torch.nn.functional.leaky_relu(kind.local_correlation(a, b, 4), 0.1)
    torch.testing.assert_close(cost, expected, atol=1e-5, rtol=0)


@given(batches, sides, sides, widths)
def test_indexed_dot_kernel(batch, height, width, channels):
    indices = torch.randint(11, (batch, height, width))
    agree("indexed_dot", torch.randn(batch, height, width, channels), torch.randn(batch, 11, channels), indices)


@given(batches, sides, sides, widths)
def test_neighbour_sums_kernel(batch, neighbours, sums, channels):
    indices = torch.randint(11, (batch, 5, neighbours))
    agree("neighbour_sums", torch.randn(batch, 5, neighbours, sums), torch.randn(batch, 11, channels), indices)


def test_an_input_that_needs_a_gradient_gets_the_definition():
    positions = torch.tensor([[[0.25, 0.5]]], requires_grad=True)
    ops.sample(torch.tensor([[1.0, 2.0], [3.0, 4.0]]).view(1, 2, 2, 1), positions).sum().backward()
    assert positions.grad.flatten().tolist() == [1, 2]

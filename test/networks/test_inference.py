"""The optimised layers compute what the plain ones do."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sceneflow_perception.networks import cpu_layers
from sceneflow_perception.networks.inference import inferring, optimise
from sceneflow_perception.networks.layers import LEAKY, LINEAR, RELU, Chain, Convolution, Pointwise

x86 = pytest.mark.skipif(not cpu_layers.is_supported(), reason="the packed layers need an x86 CPU with AVX2")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def optimised_alike(network, *inputs):
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            for values in (module.running_mean, module.running_var, module.weight, module.bias):
                values.data.uniform_(0.5, 1.5)
    fast = optimise(copy.deepcopy(network), "cpu")
    with inferring():
        torch.testing.assert_close(fast(*inputs), network.eval()(*inputs), atol=3e-5, rtol=1e-5)
    return fast


@x86
@given(
    batch=st.integers(1, 2),
    size=st.tuples(st.integers(1, 21), st.integers(1, 21)),
    widths=st.sampled_from([(64,), (2, 65), (130, 1, 64)]),
    outputs=st.sampled_from([32, 131]),
    dilation=st.sampled_from([1, 2, 16]),
    slope=st.sampled_from([LEAKY, RELU, LINEAR]),
)
def test_winograd_convolution(batch, size, widths, outputs, dilation, slope):
    layer = Convolution(sum(widths), outputs, dilation=dilation, norm=True, slope=slope)
    fast = optimised_alike(Chain([layer]), *(torch.randn(batch, *size, width) for width in widths))
    assert isinstance(fast[0], cpu_layers.WinogradConvolution)


@pytest.mark.parametrize("band", [cpu_layers._BAND, 5000])
@pytest.mark.parametrize("packed", [pytest.param(True, marks=x86), False])
def test_every_kind_of_layer(monkeypatch, band, packed):
    monkeypatch.setattr(cpu_layers, "_BAND", band)
    monkeypatch.setattr(cpu_layers, "is_supported", lambda: packed)
    layers = [
        Pointwise(7, 70, norm=True),
        Convolution(70, 32),
        Convolution(32, 8, stride=2, norm=True),
        Pointwise(8, 8, slope=RELU),
        Convolution(8, 2, slope=LINEAR),
    ]
    fast = optimised_alike(Chain(layers), torch.randn(2, 19, 23, 3), torch.randn(2, 19, 23, 4))
    assert not any(isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) for module in fast.modules())


def test_torch_modules_are_optimised_too():
    layers = nn.Conv2d(3, 64, 7, 2, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 48, 3, padding=1, bias=False)
    network = nn.Sequential(*layers, nn.Conv2d(48, 32, 3), nn.ReLU(), nn.BatchNorm2d(32))
    fast = optimised_alike(network, torch.randn(2, 3, 30, 41))
    assert isinstance(fast[1], nn.Identity)
    assert isinstance(fast[-1], nn.BatchNorm2d)  # it follows an activation, so it cannot be folded


@pytest.mark.skipif(torch.__version__ < "2.9", reason="this torch has only the older TF32 switches")
def test_inferring_turns_tf32_off_and_restores_it(request):
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    request.addfinalizer(lambda before=backends[1].fp32_precision: setattr(backends[1], "fp32_precision", before))
    backends[1].fp32_precision = "tf32"
    with inferring():
        assert [backend.fp32_precision for backend in backends] == ["ieee", "ieee"]
    assert [backend.fp32_precision for backend in backends] == ["tf32", "tf32"]

import pytest
import torch

from sceneflow_perception.networks import cpu_layers
from sceneflow_perception.networks.line_convolution import LineConvolution, suits_lines


@pytest.mark.skipif(not cpu_layers.is_supported(), reason="needs oneDNN on x86")
@pytest.mark.parametrize("size", [(16, 24), (17, 33), (3, 1)])
@pytest.mark.parametrize("kernel", [(1, 5), (5, 1), (7, 7)])
def test_it_equals_the_direct_convolution(kernel, size):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(64, 72, kernel, padding=(kernel[0] // 2, kernel[1] // 2))
    image = torch.randn(2, *size, 64)
    assert suits_lines(layer)
    with torch.no_grad():
        expected = layer(image.movedim(-1, 1)).movedim(1, -1)
        torch.testing.assert_close(LineConvolution(layer)(image), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("change", [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"in_channels": 3}])
def test_other_convolutions_are_left_alone(change):
    settings = {"in_channels": 64, "out_channels": 64, "kernel_size": 7, "padding": 3} | change
    assert not suits_lines(torch.nn.Conv2d(**settings))

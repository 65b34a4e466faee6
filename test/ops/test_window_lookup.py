import torch

from sceneflow_perception.ops.window_lookup import plain_window_lookup, window_lookup


def test_the_kernel_agrees_with_the_definition_inside_and_far_outside_the_maps():
    torch.manual_seed(0)
    levels = [torch.randn(2, 9 * 13, 9 >> level, 13 >> level) for level in range(3)]
    centres = torch.randn(2, 2, 9, 13) * 12 + 5
    centres[0, :, 0, :3] = torch.tensor([[1e9, -1e9, 0], [3, 3, 0]])
    expected = plain_window_lookup(levels, centres, 4)
    torch.testing.assert_close(window_lookup(levels, centres, 4), expected, rtol=0, atol=2e-5)


def test_a_position_that_is_not_a_number_spoils_only_its_own_window():
    centres = torch.zeros(1, 2, 4, 4)
    centres[0, 0, 1, 2] = torch.nan
    spoilt = window_lookup([torch.ones(1, 16, 4, 4)], centres, 1).isnan().all(1)
    assert spoilt.nonzero().tolist() == [[0, 1, 2]]

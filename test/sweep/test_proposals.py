import numpy as np
from support.boxes import Box, World, street


def test_a_proposal_that_near_walkers_bear_out_also_counts_on_a_far_ones_limbs():
    parts = [((0.3, 0.5, 0.9), 0, 1.3, 0.85), ((0.2, 0.2, 0.85), -0.15, 0.2, 0), ((0.2, 0.2, 0.85), 0.15, 2.4, 0)]
    ways = [((5, 0), (-1, 0)), ((6, 2), (-1, 0)), ((-14, 3), (0, -1))]
    walkers = [
        Box((x, y + side), size, tuple(np.multiply(way, speed)), lift)
        for (x, y), way in ways
        for size, side, speed, lift in parts
    ]
    world = World(walkers + street())
    alone, told = (world.run(np.arange(4) / 10, proposal=each)[-1] for each in (None, lambda flow: flow))
    assert told.error(7, 8) < 0.5 * alone.error(7, 8)

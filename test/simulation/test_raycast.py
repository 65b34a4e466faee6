import numpy as np
import pytest
import torch

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation.parts import PLANES, QUADRICS, Model, Shape
from sceneflow_perception.simulation.raycast import Caster
from sceneflow_perception.simulation.textures import band, stripes

CPU = torch.device("cpu")


def clutter(seed):
    rng, model = np.random.default_rng(seed), Model()
    for number in range(30):
        direction = rng.standard_normal(3)
        at = rigid.from_vectors(rng.normal(0, 2, 3), direction / np.linalg.norm(direction) * rng.uniform(4, 8))
        model.add(Shape(number % len(Shape)), at, rng.uniform(0.5, 4, 3), 0.5)
    return model.parts()


def inside(parts, row, points):
    unit = rigid.apply(rigid.invert(parts.pose[row]), points) / parts.half_size[row]
    planes, weights = PLANES[parts.shape[row]], QUADRICS[parts.shape[row]]
    return (unit @ planes[:, :3].T <= planes[:, 3]).all(-1) & (np.linalg.norm(unit * weights, axis=-1) <= 1)


def all_round(rows, columns):
    up, around = np.meshgrid(np.linspace(-1.4, 1.4, rows), np.linspace(-3.1, 3.1, columns), indexing="ij")
    return np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1).astype(np.float32)


@pytest.mark.parametrize("seed", [0, 1])
def test_hits_agree_with_marching_along_the_rays(seed):
    parts, rays, steps = clutter(seed), all_round(10, 20), np.arange(0, 12, 0.02)
    samples = rays.reshape(-1, 1, 3) * steps[:, None]
    solid = np.any([inside(parts, row, samples) for row in range(len(parts.shape))], 0)
    marched = np.where(solid.any(1), steps[solid.argmax(1)], np.inf)
    cast = Caster(parts, np.eye(4), CPU).cast_grid(torch.as_tensor(rays)).distance.numpy()
    assert np.isfinite(marched).sum() > 30
    assert np.isclose(cast, marched, atol=0.021).mean() > 0.99  # marching steps over the odd grazed corner


def test_culling_by_bundle_loses_no_hit():
    caster, rays = Caster(clutter(2), np.eye(4), CPU), torch.as_tensor(all_round(99, 205))
    shuffle = torch.as_tensor(np.random.default_rng(0).permutation(99 * 205))
    culled = caster.cast_grid(rays).take(shuffle)
    unculled = caster.cast(rays.view(-1, 3)[shuffle], 256)  # every bundle points everywhere
    torch.testing.assert_close(culled.distance, unculled.distance)


def test_a_thin_far_pole_is_hit_at_its_surface():
    model = Model()
    model.add(Shape.CYLINDER, (150, 0, 0), (0.06, 0.06, 5), 0.5)
    hits = Caster(model.parts(), np.eye(4), CPU).cast(torch.tensor([[1, 0, 0], [1, 0.00021, 0], [-1, 0, 0.0]]), 4)
    assert hits.distance.tolist() == pytest.approx([149.97, np.inf, np.inf], abs=1e-3)


def test_patterns_give_their_mean_over_a_footprint():
    x, width = torch.linspace(-3, 3, 61), torch.tensor(0.7)
    dense = x[:, None] + torch.linspace(-0.35, 0.35, 4001)
    in_band, in_stripe = (dense > -1) & (dense < 0.2), (dense / 0.5 - (dense / 0.5).round()).abs() < 0.15
    torch.testing.assert_close(band(x, -1, 0.2, width), in_band.float().mean(1), atol=2e-3, rtol=0)
    torch.testing.assert_close(stripes(x, 0.5, 0.3, width), in_stripe.float().mean(1), atol=2e-3, rtol=0)

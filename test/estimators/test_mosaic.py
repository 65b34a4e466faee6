import numpy as np
import pytest

from sceneflow_perception import Camera
from sceneflow_perception.flow.mosaic import Mosaic
from sceneflow_perception.flow.network_cloud import thinned
from sceneflow_perception.imaging import at_pixels


@pytest.mark.parametrize("seed", range(20))
def test_points_pixels_and_flow_stay_together(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(64, 700, 2)
    camera, count = Camera(width, height, 400, 400, width / 2, height / 3), random.choice([1, 3, 30])
    pixels = random.uniform(0, (width - 3, height - 3), (count, 2))
    points = camera.lift(pixels, random.uniform(1, 80, count))
    mosaic = Mosaic.around(camera, points, (224, 96), 0.7)
    tiles = mosaic.tile_of(points)
    shown, canvas = mosaic.to_canvas(points, tiles), mosaic.image(camera.pixel_grid())
    assert canvas.shape[:2] == (96, 224) and (tiles >= 0).all() and (mosaic.tile_at(shown) == tiles).all()
    np.testing.assert_allclose(at_pixels(canvas, mosaic.canvas.project(shown)), pixels, atol=4)
    np.testing.assert_allclose(mosaic.from_canvas(shown, tiles), points, atol=1e-3)
    ends = mosaic.canvas.lift(mosaic.canvas.project(shown) + np.array([2, -1]), shown[:, 2])
    flow = mosaic.flow(np.tile(np.float32([2, -1]), (96, 224, 1)))
    np.testing.assert_allclose(
        at_pixels(flow, pixels), camera.project(mosaic.from_canvas(ends, tiles)) - pixels, atol=0.01
    )


def test_thinning_is_even_on_a_wall_and_ignores_the_order():
    wall = np.stack([*np.meshgrid(np.linspace(-5, 5, 200), np.linspace(-2, 2, 50)), np.full((50, 200), 9)], -1)
    kept = thinned(wall.reshape(-1, 3), 1000)
    assert (np.abs(np.histogram(kept[:, 0], 5)[0] - 200) < 50).all()
    np.testing.assert_array_equal(thinned(wall.reshape(-1, 3)[::-1], 1000)[::-1], kept)

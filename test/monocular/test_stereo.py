"""Motion stereo in a textured corridor, whose depth and flow are known exactly."""

import cv2
import numpy as np
import pytest

from sceneflow_perception import Camera
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.static_flow import static_flow
from sceneflow_perception.imaging import dense_flow
from sceneflow_perception.monocular.lines import EpipolarLines
from sceneflow_perception.monocular.photometry import Comparison, detail
from sceneflow_perception.monocular.stereo.matching import match
from sceneflow_perception.monocular.stereo.views import PosedImage
from sceneflow_perception.monocular.view import Sizes, View

CAMERA = Camera(288, 144, 200, 200, 143.5, 71.5)
PIXELS = CAMERA.pixel_grid()
GROUND = np.array([0, 1 / 1.5, 0])
WALLS = np.array([GROUND, [1 / 4, 0, 0], [-1 / 5, 0, 0], [0, 0, 1 / 16]])
NOISE = np.random.default_rng(0).standard_normal((256, 256), np.float32)
TEXTURE = 128 + 90 * cv2.GaussianBlur(NOISE, (0, 0), 1) + 200 * cv2.GaussianBlur(NOISE, (0, 0), 4)
FORWARD = rigid.from_vectors(np.array([0, 0.01, 0]), np.array([0, 0, -0.8]))


def render(motion):
    """The image and depth of a camera that `motion` takes the corridor's points to."""
    pose = rigid.invert(motion)
    rays = CAMERA.lift(PIXELS, np.ones(PIXELS.shape[:2])) @ pose[:3, :3].T
    depth = 1 / (rays @ WALLS.T / (1 - WALLS @ pose[:3, 3])).max(-1)
    x, y, z = (rays * depth[..., None] + pose[:3, 3]).astype(np.float32).transpose(2, 0, 1)
    image = cv2.remap(TEXTURE, 16 * (x + y), 8 * z + 16 * y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return image.clip(0, 255).astype(np.uint8), depth


def viewed(grey):
    return View(Sizes(CAMERA, CAMERA), grey)


def matched(motion, roll=0.0, earlier=None, paint=lambda image, index: image):
    """The result, each pixel's distance from its static flow, its true inverse depth, and whether it stays in view."""
    mount = rigid.from_vectors(np.array([0, 0, roll]), np.zeros(3))
    (image, depth), (next_image, _) = render(mount), render(mount @ motion)
    greys = paint(image, 0), paint(next_image, 1)
    motion, distance = mount @ motion @ mount.T, np.linalg.norm(motion[:3, 3]) or 1
    lines = EpipolarLines(CAMERA, rigid.compose(motion[:3, :3], motion[:3, 3] / distance))
    free = (PIXELS + dense_flow(*greys, rough=True)).transpose(2, 0, 1).copy()
    result = match(
        lines,
        tuple(map(viewed, greys)),
        Comparison(*map(detail, greys)),
        free,
        mount[:3, :3] @ GROUND * distance,
        earlier,
    )
    ends = PIXELS + static_flow(CAMERA, depth, motion)[0]
    return (
        result,
        np.linalg.norm(result.ends.transpose(1, 2, 0) - ends, axis=-1),
        distance / depth,
        CAMERA.contains(ends),
    )


@pytest.mark.parametrize(
    ("translation", "roll"),
    [
        ((0, 0, -0.8), 0),
        ((0, 0, -0.8), 1.57),
        ((0, 0, -0.8), 2.5),
        ((0, 0, 0.8), 0),
        ((0.4, 0, 0), 0),
        ((0, 0, -0.15), 0),
    ],
)
def test_flow_and_depth_are_right_in_any_direction_and_at_any_roll(translation, roll):
    result, error, inverse_depth, _ = matched(rigid.compose(FORWARD[:3, :3], np.array(translation)), roll)
    assert np.mean(error < 1) > 0.93
    assert result.measured.mean() > 0.35
    assert np.quantile(np.abs(result.inverse_depth / inverse_depth - 1)[result.measured], 0.9) < 0.1


def test_surfaces_continue_out_of_the_image_but_do_not_count_as_measured():
    result, error, _, stays = matched(FORWARD)
    assert np.median(error[~stays]) < 0.7
    assert result.measured[~stays].mean() < 0.05


@pytest.mark.parametrize("length", [1, 1.15])
def test_the_earlier_image_tells_what_the_next_one_hides_also_with_a_wrong_distance(length):
    def hide(image, index):
        return np.where((PIXELS[..., 0] > 170) & (index == 1), 128, image).astype(np.uint8)

    back = rigid.invert(FORWARD)
    earlier = PosedImage(viewed(render(back)[0]), rigid.compose(back[:3, :3], back[:3, 3] / 0.8 * length))
    with_it, without = (np.mean(matched(FORWARD, 0, view, hide)[1][:, 180:] < 1) for view in (earlier, None))
    assert with_it > 0.85 > without


def test_an_unrelated_earlier_image_changes_nothing():
    earlier = PosedImage(viewed(render(FORWARD)[0][::-1].copy()), rigid.compose(np.eye(3), np.array([0, 0, 1.0])))
    assert np.allclose(matched(FORWARD, earlier=earlier)[0].ends, matched(FORWARD)[0].ends, atol=1e-3)


@pytest.mark.parametrize("across", [5, -42])  # the free flow loses the fast one
@pytest.mark.parametrize("motion", [FORWARD, np.eye(4), rigid.compose(FORWARD[:3, :3], np.zeros(3))])
def test_a_mover_keeps_its_own_flow_whether_the_camera_drives_stands_or_turns(motion, across):
    def add_mover(image, index):
        image[40 + 3 * index :, 50 + across * index :][:40, :60] = (TEXTURE[:40, :60] / 2 - 20).clip(0, 255)
        return image

    result, error, _, _ = matched(motion, paint=add_mover)
    flow = (result.ends.transpose(1, 2, 0) - PIXELS)[44:76, 54:106]
    assert np.mean(np.linalg.norm(flow - (across, 3), axis=-1) < 1) > 0.9
    assert np.mean(error[:, 130:] < 1) > 0.93
    assert result.measured[44:76, 54:106].mean() < 0.15
    assert result.measured.any() == motion[:3, 3].any()

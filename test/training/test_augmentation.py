"""Scenes whose colours say what each pixel shows, so that any disagreement after an augmentation can be seen."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_training.camliflow import augmentation as camliflow
from sceneflow_training.camliflow.pair import Pair
from sceneflow_training.camliflow.prior import with_prior_flow
from sceneflow_training.raft_msf import augmentation as raft_msf
from sceneflow_training.raft_msf.clip import StereoClip
from sceneflow_training.task import Randomness

seeds = st.integers(0, 2**32 - 1)
cameras = st.builds(
    Camera, st.integers(50, 60), st.integers(36, 44), *[st.floats(45, 70)] * 2, st.floats(20, 35), st.floats(15, 25)
)
WALL, TRAVEL = 5.0, np.array([0.2, -0.1, -0.3], np.float32)


def wall_colours(camera, offset):
    """Of a wall that has moved by `offset`. Red and green rise by 20 a metre along it."""
    on_wall = camera.lift(camera.pixel_grid(), np.full((camera.height, camera.width), WALL + offset[2])) - offset
    return 128 + 20 * on_wall * (1, 1, 0)


def wall_image(camera, offset):
    return np.rint(wall_colours(camera, offset)).astype(np.uint8)


def wall_pair(camera):
    pixels = camera.pixel_grid()
    points = camera.lift(pixels, np.full(pixels.shape[:2], WALL, np.float32))
    flow = camera.project(points + TRAVEL) - pixels
    points = points.reshape(-1, 3)
    images = wall_image(camera, np.zeros(3)), wall_image(camera, TRAVEL)
    labels = flow, np.tile(TRAVEL, (len(points), 1))
    return Pair(camera, *images, points, points + TRAVEL, *labels, ego_motion=rigid.compose(np.eye(3), TRAVEL))


def colours(image, pixels):
    return cv2.remap(np.float32(image), np.float32(pixels)[None], None, cv2.INTER_LINEAR)[0]


def within(camera, pixels):
    return ((pixels > 1) & (pixels < (camera.width - 2, camera.height - 2))).all(-1)


@pytest.mark.parametrize(
    "changes",
    [
        {"flip_horizontal": 1.0},
        {"flip_vertical": 1.0},
        {"crop": (30, 40)},
        {"zoom": 1.0},
        {"flip_horizontal": 0.5, "flip_vertical": 0.5, "crop": (30, 40), "zoom": 0.5},
    ],
    ids=str,
)
@given(camera=cameras, seed=seeds)
def test_camliflow_geometry_stays_consistent(changes, camera, seed):
    augment = camliflow.PairAugmentation(**{"flip_horizontal": 0.0} | changes)
    pair = augment(wall_pair(camera), np.random.default_rng(seed))
    camera = pair.camera
    assert pair.image.shape[:2] == pair.next_image.shape[:2] == pair.flow.shape[:2] == (camera.height, camera.width)
    assert camera.sees(pair.points).all()
    starts, ends = camera.project(pair.points), camera.project(pair.points + pair.displacement)
    columns, rows = np.rint(starts).astype(int).T
    labelled = np.isfinite(pair.flow[rows, columns, 0])  # a point exactly between two pixels may round either way
    assert labelled.mean() > 0.8
    np.testing.assert_allclose(pair.flow[rows, columns][labelled], (ends - starts)[labelled], atol=0.07)
    kept = within(camera, starts) & within(camera, ends)
    np.testing.assert_allclose(colours(pair.image, starts[kept]), colours(pair.next_image, ends[kept]), atol=1.5)
    moved = (pair.points + pair.displacement)[kept][::20]
    assert np.linalg.norm(moved[:, None] - pair.next_points, axis=-1).min(1).max() < 1e-4
    prior = with_prior_flow(pair).arrays()  # the wall is static, so the prior is the truth
    np.testing.assert_allclose(prior.prior_ends, pair.points + pair.displacement, atol=1e-4)
    assert np.nanmax(np.abs(prior.prior_flow - pair.flow)) < 0.07 + 1 / 128  # it is rounded to 64ths


@given(camera=cameras, seed=seeds)
def test_flicker_holes_and_a_wrong_prior_leave_the_labels_true(camera, seed):
    before = wall_pair(camera)
    augment = camliflow.PairAugmentation(flip_horizontal=0.0, flicker=0.2, holes=1.0, prior_error=0.5)
    pair = augment(before, np.random.default_rng(seed))
    assert 0.5 * len(before.points) < len(pair.points) == len(pair.displacement) < len(before.points)
    assert pair.flow is before.flow and (pair.displacement == TRAVEL).all()
    assert 0 < np.abs(pair.ego_motion - before.ego_motion).max() < 2.5
    for image, original in ((pair.image, before.image), (pair.next_image, before.next_image)):
        assert (np.diff(image.ravel()[np.argsort(original, None)].astype(int)) >= 0).all()


@given(camera=cameras, axis=st.integers(0, 1), width=st.integers(61, 90), height=st.integers(45, 66))
def test_points_stay_on_what_they_showed(camera, axis, width, height):
    before = wall_pair(camera)
    for after in (camliflow.flip(before, axis), camliflow.enlarge(before, width, height)):
        pixels = after.camera.project(after.points)
        kept = within(after.camera, pixels)
        np.testing.assert_allclose(colours(after.image, pixels[kept]), before.image.reshape(-1, 3)[kept], atol=1.1)
        np.testing.assert_array_equal(after.points[:, 2], before.points[:, 2])


@given(camera=cameras, seed=seeds)
def test_jitter_treats_both_frames_alike(camera, seed):
    pair = wall_pair(camera)
    pair.next_image[:] = pair.image[::-1]
    changed = camliflow.jitter_colours(pair, (0.4, 0.4, 0.2, 0.127), np.random.default_rng(seed))
    np.testing.assert_allclose(changed.next_image[::-1].astype(int), changed.image, atol=1)
    assert not np.array_equal(changed.image, pair.image) and changed.flow is pair.flow
    unchanged = camliflow.jitter_colours(pair, (0, 0, 0, 0), np.random.default_rng(seed))
    np.testing.assert_array_equal(unchanged.image, pair.image)


@given(camera=cameras, seed=seeds, column=st.integers(0, 49), row=st.integers(0, 35))
def test_a_crop_on_movers_shows_one(camera, seed, column, row):
    pair = Pair(**vars(wall_pair(camera)) | {"movers": np.array([[column, row]])})
    pair.image[row, column, 2] = 255
    augment = camliflow.PairAugmentation(flip_vertical=0.5, crop=(8, 8), on_movers=1.0)
    assert augment(pair, np.random.default_rng(seed)).image[..., 2].max() == 255


def test_a_sweep_is_filled_in_and_unlabelled_points_stay_so():
    pair = wall_pair(Camera(60, 40, 300, 300, 30, 20))
    pair.displacement[pair.points[:, 0] > 0] = np.nan
    sparse = Pair(**vars(pair.subset(slice(0, None, 7), slice(0, None, 7))) | {"scanned": True})
    filled = sparse.with_points(1000, np.random.RandomState(0))
    assert len(np.unique(filled.points, axis=0)) == len(filled.next_points) == 1000
    np.testing.assert_allclose(filled.displacement[filled.points[:, 0] < -0.1] - TRAVEL, 0, atol=1e-6)
    assert np.isnan(filled.displacement[filled.points[:, 0] > 0.1]).all()


def wall_clip(camera, labelled=False):
    images = np.array(
        [[wall_image(camera, time * TRAVEL - (0.54 * side, 0, 0)) for time in range(4)] for side in (0, 1)]
    )
    segments = (images[:, 1:3, ..., 0] > 128).astype(np.uint8) * 7
    labels = np.dstack([images[0, 1], images[0, 1, ..., 0]]).astype(np.float32) if labelled else None
    return StereoClip(camera, images, segments, labels=labels)


def randomness(seed, shared=None):
    return Randomness(np.random.default_rng(seed), np.random.default_rng(seed if shared is None else shared))


@pytest.mark.parametrize("mirror", [0.0, 1.0])
@pytest.mark.parametrize("with_labels", [False, True])
@given(camera=cameras, seed=seeds)
def test_raft_msf_views_match_their_intrinsics(mirror, with_labels, camera, seed):
    augment = raft_msf.ClipAugmentation(crop=(32, 48), mirror=mirror, min_window=0.7, colour=0.0)
    batch = augment(wall_clip(camera), (24, 40), randomness(seed), with_labels)
    camera, images = Camera(40, 24, *batch.intrinsics.tolist()), np.moveaxis(255 * batch.images, 2, -1)
    for side, time in np.ndindex(2, 4):
        # Mirrored, the wall runs and moves the other way, and the left camera stands where the right one stood.
        offset = time * TRAVEL * (1 - 2 * mirror, 1, 1) - (0.54 * (side - mirror), 0, 0)
        expected = wall_colours(camera, offset)
        expected[..., 0] = 256 - expected[..., 0] if mirror else expected[..., 0]
        error = (images[side, time] - expected)[1:-1, 1:-1, :2]
        assert np.abs(error).max() < 1.1  # two roundings; a pixel is 1.3 or more
    red = images[0, 1:3, ..., 0]
    assert (batch.segments[red > 131] == 7).all() and (batch.segments[red < 126] == 0).all()
    assert set(np.unique(batch.segments)) <= {0, 7}


@given(camera=cameras, seed=seeds)
def test_labels_are_cropped_but_never_mirrored_or_resized(camera, seed):
    augment = raft_msf.ClipAugmentation(crop=(32, 48), mirror=1.0, min_window=0.7)
    batch = augment(wall_clip(camera, labelled=True), (24, 40), randomness(seed), with_labels=True)
    window = Camera(*batch.labels.shape[:0:-1], *batch.label_intrinsics.tolist())
    np.testing.assert_allclose(np.moveaxis(batch.labels[:3], 0, -1), wall_image(window, TRAVEL), atol=1)
    other = augment(wall_clip(camera), (24, 40), randomness(seed + 1, shared=seed), with_labels=True)
    assert other.labels.shape == batch.labels.shape and np.isnan(other.labels).all()


@given(seed=seeds)
def test_colours_change_alike_in_all_views(seed):
    images = np.broadcast_to(np.random.default_rng(seed).random((3, 4, 5), np.float32), (2, 4, 3, 4, 5))
    changed = raft_msf.change_colours(images, np.random.default_rng(seed))
    np.testing.assert_allclose(changed - changed[0, 0], 0, atol=1e-6)
    assert changed.min() >= 0 and changed.max() <= 1 and not np.allclose(changed, images)


def test_a_crop_larger_than_the_image_is_named():
    camera = Camera(50, 40, 50, 50, 25, 20)
    with pytest.raises(SceneFlowError, match=r"40,50 pixels is smaller than augment\.crop"):
        camliflow.PairAugmentation(crop=(41, 10))(wall_pair(camera), np.random.default_rng(0))
    with pytest.raises(SceneFlowError, match=r"40,50 pixels is smaller than augment\.crop"):
        raft_msf.ClipAugmentation()(wall_clip(camera), (24, 40), randomness(0))

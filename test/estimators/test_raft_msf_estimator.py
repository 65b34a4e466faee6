"""The streaming estimator around RAFT-MSF++, on the recipe's generated weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.weights import write_recipe_checkpoint

import sceneflow_perception as sf
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.flow import raft_msf, virtual_camera
from sceneflow_perception.flow.virtual_camera import KITTI, VirtualCamera
from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA, warm_up_frames
from sceneflow_perception.monocular import results
from sceneflow_perception.monocular.depth_scene import CONTRADICTS_NETWORK
from sceneflow_perception.networks.raft_msf import projection
from sceneflow_perception.networks.weights.files import load_network
from sceneflow_perception.simulation.drive import Drive
from sceneflow_perception.simulation.rig import Rig

SIZE = 128, 136


@pytest.fixture(scope="module")
def weights(specs, tmp_path_factory):
    return write_recipe_checkpoint(tmp_path_factory.mktemp("weights") / "recipe.ckpt", specs, "raft-msf", gain=1.0)


def create(weights, camera=WARM_UP_CAMERA, **options):
    options = {"refine": False, "iterations": 2, "size": SIZE} | options
    return sf.create_estimator("raft-msf", camera, weights=weights, device="cpu", **options)


@pytest.fixture(scope="module")
def bare(weights):
    return create(weights)


def test_the_published_inference_matches_the_authors(weights, specs, monkeypatch):
    parity = np.load(specs / "raft_msf" / "parity_small.npz")
    (fx, _, cx), (_, fy, cy), _ = parity["K"].tolist()
    monkeypatch.setattr(virtual_camera, "FIELD_OF_VIEW_TOLERANCE", np.inf)  # the vectors were made by a plain resize
    size = tuple(parity["network_size"].tolist())
    estimator = create(weights, sf.Camera(344, 160, fx, fy, cx, cy), iterations=10, mirror=True, stride=1, size=size)
    *early, flow = (estimator.step(sf.Frame(index * 10**8, image)) for index, image in enumerate(parity["frames"]))

    assert early == [None, None] and (flow.stamp_ns, flow.dt, flow.scale_source) == (10**8, 0.1, "learned prior")
    next_depth = (flow.points + flow.displacement)[:, 2].reshape(160, 344)
    np.testing.assert_allclose(0.54 * fx / flow.depth, parity["out_disp0"][0], rtol=0, atol=3e-3)
    np.testing.assert_allclose(0.54 * fx / next_depth, parity["out_disp1"][0], rtol=0, atol=3e-3)
    np.testing.assert_allclose(flow.optical_flow.transpose(2, 0, 1), parity["out_flow"], rtol=0, atol=3e-3)


def test_a_stream_does_each_frames_work_once_and_equals_separate_triplets(bare, monkeypatch):
    frames, calls = warm_up_frames(5), []
    encode, correlate = bare._runner.network.encode, raft_msf.correlate
    monkeypatch.setattr(bare._runner.network, "encode", lambda image: calls.append("encode") or encode(image))
    monkeypatch.setattr(raft_msf, "correlate", lambda *pair: calls.append("correlate") or correlate(*pair))
    bare.reset()
    *_, streamed = (bare.step(frame) for frame in frames)
    assert (calls.count("encode"), calls.count("correlate")) == (5, 4)

    bare.reset()
    alone = bare.estimate(frames[2:])
    for field in ("optical_flow", "depth", "displacement"):
        np.testing.assert_array_equal(getattr(streamed, field), getattr(alone, field))


def test_a_window_that_skips_a_frame_reuses_no_stale_correlation(bare):
    first, second, third, fourth = map(bare.keyframe, warm_up_frames(4))
    bare.register([first, second, third])
    skipping = bare.register([first, third, fourth])
    np.testing.assert_array_equal(skipping.depth, bare.estimate([each.frame for each in (first, third, fourth)]).depth)


def test_the_estimator_computes_what_the_trainable_network_does(bare, weights):
    frames, virtual = warm_up_frames(3), VirtualCamera(WARM_UP_CAMERA, SIZE)
    images = torch.stack([virtual.to_network(frame.image, "cpu") for frame in frames], 1)
    with torch.no_grad():
        (prediction,) = load_network("raft-msf", weights)(images, torch.tensor([virtual.intrinsics]), iterations=2)
    disparity = projection.BASELINE * virtual.crop.fx / virtual.cut(bare.estimate(frames).depth) / virtual.crop.width
    np.testing.assert_allclose(disparity, virtual.to_crop(prediction.disparity)[0, 0], rtol=0, atol=1e-5)


def test_past_80_m_the_bare_depth_goes_on_and_the_points_stop(weights):
    flow = create(weights, replace(WARM_UP_CAMERA, fx=4e4, fy=4e4)).estimate(warm_up_frames(3))
    assert np.nanmax(flow.depth) > 100 and np.nanmax(flow.points[:, 2]) == 80


def test_a_fast_camera_is_thinned_and_a_gap_starts_afresh(bare):
    images = [frame.image for frame in warm_up_frames(3)]
    stamps = [index * 50_000_000 for index in (*range(5), *range(40, 45))]
    bare.reset()
    flows = [bare.step(sf.Frame(stamp, images[index % 3])) for index, stamp in enumerate(stamps)]
    assert [(flow.stamp_ns, flow.dt) for flow in flows if flow] == [(100_000_000, 0.1), (2_100_000_000, 0.1)]


def test_the_bare_network_is_unknown_where_it_did_not_look(weights):
    camera = sf.Camera(320, 240, 150, 150, 160, 120)
    images = np.random.default_rng(0).integers(0, 256, (3, 240, 320, 3), np.uint8)
    flow = create(weights, camera).estimate([sf.Frame(index * 10**8, image) for index, image in enumerate(images)])
    seen = np.isfinite(flow.depth)
    assert (seen.any(1).sum(), seen.any(0).sum()) == (78, 258)  # 29° by 81°
    assert np.isnan(flow.optical_flow[~seen]).all() and np.isfinite(flow.optical_flow[seen]).mean() > 0.99
    assert len(flow.points) == 160 * 120 and np.array_equal(np.isnan(flow.points), np.isnan(flow.displacement))


def test_with_generated_weights_a_4_by_3_camera_gets_the_geometric_result(weights):
    drive = Drive(0, Rig(sf.Camera(320, 240, 200, 200, 159.5, 119.5), beams=16, columns=64))
    frames = [sf.Frame(drive.stamp_ns(index), drive.image(index)) for index in range(3)]
    flow = create(weights, drive.camera, refine=True, camera_height=1.65).estimate(frames)
    geometric = sf.create_estimator("geometric-mono", drive.camera, camera_height=1.65)
    *_, expected = (geometric.step(frame) for frame in frames)
    assert flow.problems == (CONTRADICTS_NETWORK,) and np.isfinite(flow.depth).mean() > 0.2
    for field in ("optical_flow", "depth", "moving_mask", "ego_motion"):
        np.testing.assert_allclose(getattr(flow, field), getattr(expected, field), atol=1e-3)


def test_blank_and_frozen_images_give_no_depth(weights):
    estimator, (first, second, third) = create(weights, refine=True), warm_up_frames(3)
    black = estimator.estimate([first, second, replace(third, image=np.zeros_like(third.image))])
    assert black.problems == (results.BLANK,) and np.isnan(black.optical_flow).all() and np.isnan(black.depth).all()
    frozen = estimator.estimate([first, second, replace(third, image=second.image)])
    assert frozen.problems == (results.FROZEN,) and np.isnan(frozen.depth).all() and np.isnan(frozen.velocity).all()


def test_an_overflow_in_the_network_is_reported(weights):
    estimator = create(weights, refine=True, camera_height=1.6)
    estimator._runner.network.attention.gain.fill_(torch.inf)
    flow = estimator.estimate(warm_up_frames(3))
    assert raft_msf.NOT_FINITE in flow.problems
    assert np.isfinite(flow.optical_flow).all()  # triangulation's


@pytest.mark.parametrize(
    "option", [{"iterations": 0}, {"stride": 1.5}, {"camera_height": -1}, {"size": (100, 832)}, {"size": 256}]
)
def test_bad_options_are_refused(weights, option):
    with pytest.raises(SceneFlowError, match="got"):
        create(weights, **option)


@pytest.mark.parametrize(
    "camera",
    [
        sf.Camera(640, 480, 525, 525, 319.5, 239.5),
        sf.Camera(1920, 1080, 700, 690, 1000, 500),
        sf.Camera(1280, 720, 2000, 2000, 640, 30),
        sf.Camera(480, 640, 400, 400, 240, 320),
    ],
)
def test_the_virtual_camera_keeps_geometry_and_proportions(camera):
    virtual = VirtualCamera(camera, (256, 832))
    fx, fy, cx, cy = virtual.intrinsics
    assert fy / fx == pytest.approx(493 / 483, abs=0.01) and fx > 481

    point = np.array([0.5, 0.3, 10])
    offsets = camera.pixel_grid() - camera.project(point)
    spot = 255 * np.exp(-(offsets**2).sum(-1) / 50)
    seen = virtual.to_network(np.repeat(spot[..., None], 3, -1).round().astype(np.uint8), "cpu")
    centre = (projection.pixel_grid(seen) * seen[:, :1]).sum((0, 2, 3)) / seen[:, :1].sum()
    np.testing.assert_allclose(centre, [fx * 0.05 + cx, fy * 0.03 + cy], atol=0.05)
    back = virtual.to_image(virtual.to_crop(seen)[0, 0].numpy())
    assert np.nanmax(np.abs(back - spot / 255)) < 0.06


def test_a_camera_like_kittis_is_resized_whole():
    camera = sf.Camera(1224, 370, 707.0493, 707.0493, 604.0814, 180.5066)
    virtual = VirtualCamera(camera, (256, 832))
    assert virtual.crop == camera and VirtualCamera(KITTI.resized(621, 188), (256, 832)).crop.width == 621
    assert virtual.intrinsics[2:] == pytest.approx((604.0814 * 832 / 1224, 180.5066 * 256 / 370))

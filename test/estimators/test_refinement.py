"""The refinement of a monocular network's result. A known motion with known faults stands in for the network's."""

from dataclasses import replace

import numpy as np
import pytest
from support.boards import CAMERA, Board, render, street

from sceneflow_perception import SceneFlow
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.monocular.depth_scene import make_rigid
from sceneflow_perception.problems import NO_EGO_MOTION

STATIC_SHIFT = np.array([0, 0, -0.8])


def rough_result(velocity):
    """Frames, a noisy result for every pixel, and which pixels are on the mover."""
    frames = [render([*street(), Board((-1.5, 0.1, 12), (1.5, 1.5, 12), velocity)], index, rows=1) for index in (0, 1)]
    depth = np.full((CAMERA.height, CAMERA.width), 60, np.float32)
    columns, rows = CAMERA.project(frames[0].points).round().astype(int).T
    depth[rows, columns] = depth[rows, columns + 1] = frames[0].points[:, 2]
    points = CAMERA.lift(CAMERA.pixel_grid(), depth)
    mover = (np.abs(depth - 12) < 0.05) & (np.abs(points[..., 0]) < 1.55) & (points[..., 1] < 1.52)
    shift = STATIC_SHIFT + mover[..., None] * np.array(velocity) / 10
    shift = (shift + np.random.default_rng(0).normal(0, 0.0008, shift.shape) * depth[..., None]).astype(np.float32)
    flow = CAMERA.project(points + shift) - CAMERA.pixel_grid()
    raw = SceneFlow.unrefined(*frames, flow, frames[0].points, shift[rows, columns])
    return frames, replace(raw, depth=depth), mover[rows, columns]


@pytest.mark.parametrize("velocity", [(5, 0, 0), (0, 0, 8)], ids=["crossing", "ahead at our speed"])
def test_static_flow_becomes_rigid_and_movers_keep_theirs(velocity):
    _, raw, mover = rough_result(velocity)
    flow = make_rigid(CAMERA, raw)
    assert flow.moving[mover].mean() > 0.9 and flow.moving[~mover].mean() < 0.01
    np.testing.assert_allclose(flow.displacement[flow.moving], raw.displacement[flow.moving], atol=1e-5)
    before, after = (
        np.linalg.norm(result.displacement[~mover] - STATIC_SHIFT, axis=1).mean() for result in (raw, flow)
    )
    assert after < before / 3
    assert (flow.moving_mask[110, 305], flow.moving_mask[170, 450]) == (MOVING, STATIC)
    np.testing.assert_array_equal(flow.optical_flow[110, 305], raw.optical_flow[110, 305])


def test_unknown_depth_stays_unknown():
    _, raw, _ = rough_result((5, 0, 0))
    raw.depth[:20], raw.optical_flow[:20] = np.nan, np.nan
    flow = make_rigid(CAMERA, raw)
    assert (flow.moving_mask[:20] == UNKNOWN).all() and np.isnan(flow.optical_flow[:20]).all()
    nothing = make_rigid(CAMERA, replace(raw, displacement=raw.displacement * np.nan))
    assert nothing.problems == (NO_EGO_MOTION,)

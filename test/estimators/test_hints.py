"""A rough network's part in the refinement. A known motion stands in for the network's."""

from dataclasses import replace

import numpy as np
import pytest
from support.boards import CAMERA, Board, render, street

from sceneflow_perception import SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.rigid_scene.piecewise.bodies import Bodies
from sceneflow_perception.rigid_scene.piecewise.dense import better_cells, per_cell
from sceneflow_perception.rigid_scene.piecewise.hints import follow_hints
from sceneflow_perception.rigid_scene.piecewise.rigid_flow import static_surface_flow
from sceneflow_perception.rigid_scene.piecewise.view import build_view

EGO, MOVER = (rigid.compose(np.eye(3), np.array([across, 0, -0.8])) for across in (0, 0.5))
FRAMES = [render([*street(), Board((-2, 0, 12), (2, 1.4, 12), (5, 0, 0))], index) for index in (0, 1)]
VIEWS = [build_view(CAMERA, frame) for frame in FRAMES]


def hints(in_image, in_space):
    """Every point goes these shares of the mover's way."""
    points = VIEWS[0].points
    flow = static_surface_flow(CAMERA, points, EGO + in_image * (MOVER - EGO))
    return SceneFlow.unrefined(*FRAMES, flow, points, rigid.apply(EGO + in_space * (MOVER - EGO), points) - points)


def followed(suggested):
    """The surface's points, those of them that were a mover before, and those that are afterwards."""
    points, bodies = VIEWS[0].surface.points, Bodies(*VIEWS, EGO, VIEWS[0].layout.above_ground)
    found = (np.abs(points[:, 2] - 12) < 0.1) & (np.abs(points[:, 0]) < 0.5) & (points[:, 1] < 1.4)
    bodies.add(np.flatnonzero(found), MOVER)
    follow_hints(bodies, VIEWS[0], suggested.optical_flow, suggested.displacement)
    return points, found, bodies.moving


def test_a_mover_takes_what_both_flows_give_it_but_only_nearby():
    points, _, moving = followed(hints(0.6, 0.6))
    on_board = (np.abs(points[:, 2] - 12) < 0.1) & (points[:, 1] < 1.3)
    assert moving[on_board & (np.abs(points[:, 0]) < 1.4)].all()
    assert not moving[np.abs(points[:, 0]) > 1.6].any()


@pytest.mark.parametrize("shares", [(1, 0), (0, 1), (-1, -1)])
def test_one_flow_alone_is_not_enough(shares):
    _, found, moving = followed(hints(*shares))
    np.testing.assert_array_equal(moving, found)


def test_unknown_hints_change_nothing():
    known = hints(1, 1)
    _, found, moving = followed(replace(known, displacement=np.full_like(known.displacement, np.nan)))
    np.testing.assert_array_equal(moving, found)


def test_each_part_of_the_image_gets_the_flow_that_fits_it():
    true = static_surface_flow(CAMERA, VIEWS[0].points, EGO)
    left_wrong, right_wrong = true.copy(), true.copy()
    left_wrong[:, :310] += 6
    right_wrong[:, 310:] += 6
    better = better_cells(*VIEWS, per_cell(left_wrong), per_cell(right_wrong))
    assert (better == (np.arange(310) >= 155)).mean() > 0.85
    left_wrong[:, :310] = left_wrong[:40] = np.nan
    better = better_cells(*VIEWS, per_cell(left_wrong), per_cell(right_wrong))
    assert not (better[:20].any() or better[:, :155].any()) and better[20:, 155:].mean() > 0.8

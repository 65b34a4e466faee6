from dataclasses import replace

import numpy as np
import pytest

from sceneflow_perception import MovingObject, SceneFlow
from sceneflow_perception.drawing import top_view
from sceneflow_perception.drawing.boxes import object_color
from sceneflow_perception.drawing.top_view import TopView, velocity_colors
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL

SIZE, NO_TURN = (400, 400), np.eye(4)  # 5 pixels a metre, at a reach of 40 m
CAR = MovingObject(1, np.array([20.0, 10, 0]), np.array([0, 10.0, 0]), np.eye(3), np.array([4.0, 3, 2]))


def scene(to_result=NO_TURN):
    """A wall 30 m behind, unknown points 25 m to the right, and a car at (20, 10) that drives left at 10 m/s."""
    block = np.random.default_rng(0).uniform(-1, 1, (2000, 3))
    points = np.concatenate(
        [block * [0.05, 2, 1] + [-30.1, 0, 0], np.add(block, [0, -25, 0]), np.add(block, [20, 10, 0])]
    )
    steps = np.repeat([[0, 0, 0], [np.nan] * 3, [0, 1, 0]], len(block), 0)
    points, turned = (rigid.apply(to_result, each).astype(np.float32) for each in (points, steps))
    return SceneFlow(
        0, 0.1, None, points, turned, steps[:, 1] > 0, None, np.eye(4), objects=(CAR.transformed(to_result),)
    )


def has_arrow(picture, row, column):
    return (picture[row - 1 : row + 2, column] > 200).all(-1).any()


def test_each_kind_of_point_has_its_place_and_colour_and_a_mover_an_arrow():
    picture = TopView().draw(scene(), NO_TURN, SIZE)
    assert tuple(picture[350, 200]) == top_view.UPRIGHT_COLOR and tuple(picture[200, 325]) == top_view.UNKNOWN_COLOR
    assert (picture[104, 153] == velocity_colors(np.array([[0, 10, 0]]))[0]).all()
    assert has_arrow(picture, 100, 138) and not has_arrow(picture, 100, 162)


def test_an_object_has_its_box_and_trail():
    picture = TopView().draw(scene(), NO_TURN, SIZE, {CAR.id: np.array([[20.0, 0, 0], [20, 10, 0]])})
    for row, column in ((110, 150), (100, 190)):
        np.testing.assert_allclose(picture[row, column], object_color(CAR), atol=40)


@pytest.mark.parametrize(
    ("to_cloud", "to_camera"),
    [
        (rigid.from_vectors([0, 0, np.pi], [0, 0, 0]), BODY_TO_OPTICAL),  # the LiDAR's x points backwards
        (NO_TURN, rigid.from_vectors([0, 0, np.pi], [0, 0, 0]) @ BODY_TO_OPTICAL),  # the camera is upside down
        (BODY_TO_OPTICAL, BODY_TO_OPTICAL),  # a depth camera's cloud
    ],
)
def test_forward_is_where_the_camera_looks_also_in_results_without_it(to_cloud, to_camera):
    view, expected = TopView(), TopView().draw(scene(), NO_TURN, SIZE)
    camera_to_cloud = to_cloud @ rigid.invert(to_camera)
    view.orient(camera_to_cloud[:3, 2])
    view.orient(None)
    for picture in (view.draw(scene(to_camera), camera_to_cloud, SIZE), view.draw(scene(to_cloud), NO_TURN, SIZE)):
        assert (picture != expected).any(-1).sum() < 20


def test_an_upside_down_lidar_is_not_mirrored():
    view = TopView()
    view.orient(None, up=np.array([0, 0, -1.0]))
    picture = view.draw(scene(np.diag([1.0, -1, -1, 1])), NO_TURN, SIZE)
    assert (picture == TopView().draw(scene(), NO_TURN, SIZE)).all()


def test_it_zooms_to_a_room_and_never_back_in():
    street, view = scene(), TopView()
    room = replace(street, points=street.points / 8)
    assert tuple(view.draw(room, NO_TURN, SIZE)[200, 325]) == top_view.UNKNOWN_COLOR
    view.draw(street, NO_TURN, SIZE)
    assert tuple(view.draw(room, NO_TURN, SIZE)[200, 215]) == top_view.UNKNOWN_COLOR


def test_a_sweep_without_points_is_drawn():
    nothing = np.zeros((0, 3), np.float32)
    flow = replace(scene(), points=nothing, displacement=nothing, moving=np.zeros(0, bool))
    assert tuple(TopView().draw(flow, NO_TURN, SIZE)[200, 185]) == top_view.BACKGROUND

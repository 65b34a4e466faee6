import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.streams import drive, write_bag

from sceneflow_perception import Camera, Frame, SceneFlow
from sceneflow_perception.cli import main
from sceneflow_perception.drawing import overlays
from sceneflow_perception.drawing.boxes import object_color
from sceneflow_perception.drawing.flow_colors import flow_to_rgb
from sceneflow_perception.frames import MovingObject
from sceneflow_perception.io.flow_files import read_image

CAMERA = Camera(321, 241, 300, 300, 160, 120)
GREY = np.full((241, 321, 3), 100, np.uint8)


def test_flow_has_middleburys_colours_and_unknown_is_black():
    flow = np.array([[[0, 0], [10, 0], [5, 0], [1e6, 0], [-10, 0], [0, 10], [np.nan, 0], [0, np.nan]]], np.float32)
    expected = [
        (255, 255, 255),
        (255, 0, 0),
        (255, 127, 127),
        (255, 0, 0),
        (0, 197, 255),
        (255, 234, 0),
        *[(0, 0, 0)] * 2,
    ]
    np.testing.assert_allclose(flow_to_rgb(flow, 10)[0], expected, atol=2)


def test_a_pixels_colour_does_not_depend_on_the_others():
    flow = np.ones((20, 100, 2), np.float32)
    before = flow_to_rgb(flow)[0, 0]
    flow[1:] *= 50
    assert (flow_to_rgb(flow)[0, 0] == before).all()


def test_points_land_on_their_pixels_and_the_nearer_wins():
    points = np.array([[0.1, 0, 3], [2, 0, 60], [0, 0, -5], [np.nan] * 3, [90, 0, 1]], np.float32)
    picture = overlays.draw_points(GREY, CAMERA, points, size=1)
    assert np.argwhere((picture != GREY).any(-1)).tolist() == [[120, 170]]
    assert (picture[120, 170] == overlays.depth_colors(points[:1, 2])[0]).all()


def test_a_mover_is_tinted_and_boxed_and_its_arrow_points_its_way():
    mask = np.zeros((241, 321), np.uint8)
    mask[110:130, 150:170], mask[:20] = 1, 255
    mover = MovingObject(1, np.array([0, 0, 10]), np.array([6, 0, 0]), np.eye(3), np.array([2, 2, 0]))
    picture = overlays.draw_movers(GREY, CAMERA, mask, [mover])
    assert picture[128, 152, 0] > 150 > picture[128, 152, 2]
    assert (picture[120, 220] > 200).all()
    np.testing.assert_allclose(picture[140, 130], object_color(mover), atol=30)
    assert (picture[:20] == 100).all() and (picture[120, :125] == 100).all()


def test_a_box_that_reaches_behind_the_camera_stays_on_its_side():
    passing = MovingObject(1, np.array([2, 0, 2]), np.array([0, 0, -9]), np.eye(3), np.array([1, 1, 12]))
    changed = (overlays.draw_movers(GREY, CAMERA, np.zeros((241, 321), np.uint8), [passing]) != GREY).any(-1)
    assert changed[:, 300:].any() and not changed[:, :160].any()


def test_a_result_that_knows_nothing_still_gives_a_video_frame():
    nothing, flow = np.zeros((0, 3), np.float32), np.full((241, 321, 2), np.nan, np.float32)
    result = SceneFlow.unrefined(Frame(0, GREY), Frame(10**8, GREY), flow, nothing, nothing)
    panel = overlays.result_panel(GREY, CAMERA, result)
    assert panel.shape == (360, 320, 3) and (panel[330:, :150] == 0).all()


def test_view_without_a_display_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    write_bag(tmp_path / "bag", drive(2))
    assert main(["view", str(tmp_path / "bag")]) == 1
    assert "no display" in capsys.readouterr().err


def test_view_draws_the_cloud(tmp_path):
    pytest.importorskip("open3d", exc_type=ImportError)
    if not (os.environ.get("DISPLAY") or shutil.which("xvfb-run")):
        pytest.skip("needs a display or xvfb-run")
    write_bag(tmp_path / "bag", drive(2))
    command = [
        sys.executable,
        "-m",
        "sceneflow_perception",
        "view",
        tmp_path / "bag",
        "--screenshot",
        tmp_path / "v.png",
    ]
    subprocess.run(command if os.environ.get("DISPLAY") else ["xvfb-run", "-a", *command], check=True, timeout=120)
    assert (read_image(tmp_path / "v.png") == overlays.STATIC_COLOR).all(-1).sum() > 1000

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.streams import build

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.stream.calibration import Rectifier, from_camera_info

CAMERA = Camera(320, 240, 250.0, 252.0, 161.0, 118.0)
RAW = Camera(320, 240, 280.0, 279.0, 155.0, 123.0).matrix
ROTATION = rigid.from_vectors([0.02, -0.03, 0.01], np.zeros(3))[:3, :3]
INFO = build.camera_info(build.header(1, "/camera"), CAMERA, ROTATION, np.array([-0.12, 0, 0]))


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [
        ("plumb_bob", [-0.3, 0.1, 0.001, -0.002, 0.0]),
        ("rational_polynomial", [0.4, -0.1, 0.001, 0.0, 0.01, 0.7, -0.05, 0.0]),
        ("equidistant", [-0.05, 0.02, 0.0, 0.0]),
        ("equidistant", [0.0, 0.0, 0.0, 0.0, 0.0]),
        ("", []),
    ],
)
def test_a_point_lands_on_its_own_picture_after_rectification(model, coefficients):
    point, d = np.array([[[1.4, -0.9, 3.0]]]), np.array(coefficients)
    if model == "equidistant":
        raw_pixel = cv2.fisheye.projectPoints(point, np.zeros(3), np.zeros(3), RAW, d[:4])[0].ravel()
    else:
        raw_pixel = cv2.projectPoints(point, np.zeros(3), np.zeros(3), RAW, d if len(d) else None)[0].ravel()
    spot = np.exp(-((CAMERA.pixel_grid() - raw_pixel) ** 2).sum(-1) / 8).astype(np.float32)
    info = replace(INFO, k=RAW.ravel(), d=d, distortion_model=model)
    rectifier = Rectifier(from_camera_info(info, "/camera/image_raw"), 320, 240)
    rectified = rectifier(spot)
    centre = (CAMERA.pixel_grid() * rectified[..., None]).sum((0, 1)) / rectified.sum()
    assert rectifier.camera == CAMERA
    np.testing.assert_allclose(centre, CAMERA.project(ROTATION @ point.ravel()), atol=0.15)


@pytest.mark.parametrize(
    ("topic", "rectify", "raw"),
    [
        ("/camera/image_raw", "auto", True),
        ("/camera/image_rect_color/compressed", "auto", False),
        ("/zed/rect/image", "auto", False),
        ("/camera/infra1/image_rect_raw", "auto", False),
        ("/left_rectified/image/ffmpeg", "auto", False),
        ("/cam/imageUndistorted", "auto", False),
        ("/rectangle_bot/camera/image_raw", "auto", True),
        ("/rect_bot/camera/image", "auto", True),
        ("/rect_bot/image_raw", "auto", True),
        ("/camera/image_not_rectified", "auto", True),
        ("/directional/unrectified", "auto", True),
        ("/camera/image", "never", False),
        ("/camera/image_rect", "always", True),
    ],
)
def test_rectified_images_are_left_alone_and_points_still_get_r_and_p(topic, rectify, raw):
    calibration = from_camera_info(replace(INFO, k=RAW.ravel(), d=np.full(5, 0.01)), topic, rectify)
    assert (calibration.raw_matrix is not None, calibration.frame) == (raw, "camera")
    np.testing.assert_allclose(calibration.rectification, rigid.compose(ROTATION, [-0.12, 0, 0]), atol=1e-12)


def test_binning_and_region_of_interest():
    roi = replace(INFO.roi, x_offset=40, y_offset=20, width=200, height=120)
    calibration = from_camera_info(replace(INFO, binning_x=2, binning_y=2, roi=roi), "image_rect")
    assert Rectifier(calibration, 100, 60).camera == Camera(100, 60, 125.0, 126.0, 60.5, 49.0)
    assert calibration.rectification[0, 3] == pytest.approx(-0.12)


def test_either_of_k_and_p_is_enough():
    for missing in {"k": np.zeros(9)}, {"p": np.zeros(12)}:
        assert Rectifier(from_camera_info(replace(INFO, r=np.zeros(9), **missing)), 320, 240).camera == CAMERA


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": np.zeros(9), "p": np.zeros(12)}, "empty"),
        ({"d": np.array([np.nan])}, "finite"),
        ({"d": np.ones(5), "distortion_model": "omni"}, "'omni'"),
        ({"r": np.ones(9)}, "not a rotation"),
        ({"width": 640}, "320x240 but the calibration is for 640x240"),
    ],
)
def test_a_bad_camera_info_names_its_fault(change, cause):
    with pytest.raises(SceneFlowError, match=cause):
        Rectifier(from_camera_info(replace(INFO, **change)), 320, 240)

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.streams import LIDAR_TO_CAMERA, build

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.stream.calibration import Rectifier, from_camera_info
from sceneflow_perception.stream.calibration_files import parse_lidar_to_camera, read_calibration

CAMERA = Camera(320, 240, 250.0, 252.0, 161.0, 118.0)
RAW = Camera(320, 240, 280.0, 279.0, 155.0, 123.0).matrix
ROTATION = rigid.from_vectors([0.02, -0.03, 0.01], np.zeros(3))[:3, :3]
INFO = build.camera_info(build.header(1, "/camera"), CAMERA, ROTATION, np.array([-0.12, 0, 0]))
YAML = """\
image_width: 320
image_height: 240
camera_name: front
camera_matrix:
  rows: 3
  cols: 3
  data: [280, 0, 155, 0, 279, 123, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.3, 0.1, 1e-03, 0, 0]
rectification_matrix:
  rows: 3
  cols: 3
  data: [1, 0, 0, 0, 1, 0, 0, 0, 1]
projection_matrix:
  rows: 3
  cols: 4
  data: [250, 0, 161, 0, 0, 252, 118, 0, 0, 0, 1, 0]
"""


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


@pytest.mark.parametrize(
    "content",
    [
        YAML.encode(),
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        ("# Kalibrierung für vorn\n" + YAML).encode("latin-1"),
        YAML.replace("  ", "\t").encode(),
        YAML.replace(", ", " ").encode(),
        YAML.replace("[280, 0, 155, 0, 279, 123, 0, 0, 1]", "[[280, 0, 155], [0, 279, 123], [0, 0, 1]]").encode(),
        ("%YAML:1.0\n---\n" + YAML.replace("matrix:", "matrix: !!opencv-matrix")).encode(),
        b"height: 240\nwidth: 320\nD: [-0.3, 0.1, 0.001]\nK: [280, 0, 155, 0, 279, 123, 0, 0, 1]\n"
        b"P: [250, 0, 161, 0, 0, 252, 118, 0, 0, 0, 1, 0]\n---\n",
    ],
    ids=["clean", "Notepad", "PowerShell", "Latin-1", "tabs", "no commas", "rows", "OpenCV", "topic echo"],
)
def test_yaml_as_people_save_it(tmp_path, content):
    (tmp_path / "camera.yaml").write_bytes(content)
    calibration, extrinsics = read_calibration(tmp_path / "camera.yaml", rectified=False)
    assert (calibration.size, calibration.distortion[:4], extrinsics) == ((320, 240), (-0.3, 0.1, 0.001, 0), None)
    np.testing.assert_array_equal([calibration.raw_matrix, calibration.matrix], [RAW, CAMERA.matrix])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (YAML.replace("distortion_coefficients", "distortion_coeficients"), "did you mean distortion_coefficients"),
        (YAML.replace("280, 0,", "280,"), "camera_matrix needs 9 numbers, got 8"),
        (YAML.replace("280", "2B0"), "must be numbers"),
        (YAML.replace("1]", "1", 1), "not valid YAML"),
        ("", "no camera_matrix"),
    ],
)
def test_a_bad_yaml_file_names_its_fault(tmp_path, content, cause):
    (tmp_path / "camera.yaml").write_text(content)
    with pytest.raises(SceneFlowError, match=f"camera.yaml: .*{cause}"):
        read_calibration(tmp_path / "camera.yaml", rectified=False)


def test_a_kitti_file_also_gives_the_extrinsics(data):
    calibration, extrinsics = read_calibration(data / "kitti_raw/2011_09_26/calib_cam_to_cam.txt", rectified=False)
    assert (calibration.size, calibration.raw_matrix) == ((1242, 375), None)
    np.testing.assert_allclose(rigid.apply(extrinsics, np.array([10.0, 0, 0])), [0.06, 0.03, 9.73], atol=0.01)


@pytest.mark.parametrize(
    "value",
    [
        LIDAR_TO_CAMERA.ravel().tolist(),
        LIDAR_TO_CAMERA[:3].ravel().tolist(),
        str(LIDAR_TO_CAMERA),
        str(LIDAR_TO_CAMERA.round(3).tolist()),
        "; ".join(" ".join(map(str, row)) for row in LIDAR_TO_CAMERA),
    ],
)
def test_lidar_to_camera_as_people_type_it(value):
    np.testing.assert_allclose(parse_lidar_to_camera(value), LIDAR_TO_CAMERA, atol=1e-3)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (LIDAR_TO_CAMERA.T, "row by row"),
        (LIDAR_TO_CAMERA[:3, :3], "got 9"),
        (LIDAR_TO_CAMERA * [1, 1, 1, 1000] / [[1], [1], [1], [1000]], "millimetres"),
        (np.diag([1, 1, -1, 1]), "not a rotation"),
        (np.diag([2, 2, 2, 1]), "not a rotation"),
    ],
)
def test_a_bad_lidar_to_camera_names_its_fault(matrix, cause):
    with pytest.raises(SceneFlowError, match=cause):
        parse_lidar_to_camera(matrix.ravel().tolist())

"""Each tool's file, in the layout and the direction that its source writes."""

import json

import cv2
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation
from support.streams import build

from sceneflow_perception import Camera, SceneFlowError
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL
from sceneflow_perception.stream.calibration import Rectifier
from sceneflow_perception.stream.calibration_files import parse_lidar_to_camera, read_rig
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings

CAMERA = Camera(320, 240, 280, 279, 155, 123)
INTRINSICS, RADTAN = [280.0, 279.0, 155.0, 123.0], [-0.3, 0.1, 0.004, -0.003]
HOUSING = rigid.compose(
    Rotation.from_euler("xyz", [0.02, 0.1, 0.5]).as_matrix(), [0.3, 0.1, -0.2]
)  # in the LiDAR's frame
CAMERA_POSE = HOUSING @ BODY_TO_OPTICAL.T
LIDAR_TO_CAMERA = rigid.invert(CAMERA_POSE)
STEP = rigid.from_vectors([0, 0.4, 0], [-0.3, 0, 0.05])
KIT = {"x": 0.3, "y": 0.1, "z": -0.2, "roll": 0.02, "pitch": 0.1, "yaw": 0.5}
ORIGIN = dict.fromkeys(KIT, 0.0)
CAM = {"camera_model": "pinhole", "intrinsics": INTRINSICS, "distortion_model": "radtan", "distortion_coeffs": RADTAN}
CAM |= {"resolution": [320, 240], "rostopic": "/cam0/image_raw", "cam_overlaps": [1]}
CHAIN = {
    "cam0": CAM,
    "cam1": CAM | {"rostopic": "/cam1/image_raw", "intrinsics": [301.0, 300, 160, 120], "T_cn_cnm1": STEP.tolist()},
    "cam2": CAM | {"rostopic": "/cam2/image_raw", "intrinsics": [302.0, 300, 160, 120], "T_cn_cnm1": STEP.tolist()},
}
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


def seven(pose):
    return [*pose[:3, 3].tolist(), *Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()]


def direct_visual(model="plumb_bob", intrinsics=INTRINSICS, coefficients=RADTAN):
    camera = {"camera_model": model, "intrinsics": intrinsics, "distortion_coeffs": coefficients}
    return {
        "camera": camera,
        "results": {"init_T_lidar_camera": seven(np.eye(4)), "T_lidar_camera": seven(CAMERA_POSE)},
    }


def autoware_ai(**matrices):
    storage = cv2.FileStorage(".yaml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for name, matrix in matrices.items():
        storage.write(name, np.array(matrix, float, ndmin=2))
    body = storage.releaseAndGetString().partition("\n")[2]
    return f"%YAML:1.0\n{body}ImageSize: [ 320, 240 ]\nReprojectionError: 0\nDistModel: plumb_bob\n"


@pytest.fixture
def geometry(tmp_path):
    def make(content, topic="/cam0/image_raw", *, suffix="", tf=(), **settings):
        (file := tmp_path / "rig.yaml").write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        made = SensorGeometry(Settings(calibration=f"{file}{suffix}", **settings), topic)
        links = [build.transform(build.header(0, parent), child, pose) for parent, child, pose in tf]
        made.add("tf_static", build.new("tf2_msgs/msg/TFMessage", transforms=links))
        return made

    return make


@pytest.mark.parametrize(
    "content",
    [
        autoware_ai(CameraExtrinsicMat=CAMERA_POSE, CameraMat=CAMERA.matrix, DistCoeff=RADTAN),
        json.dumps(direct_visual(), indent="\t"),
    ],
    ids=["Autoware.AI", "direct_visual_lidar_calibration"],
)
def test_a_file_with_both_replaces_camera_info_and_tf(geometry, content):
    rig = geometry(content, tf=[("lidar", "camera", np.eye(4))])
    np.testing.assert_allclose(rig.lidar_to_camera("camera", "lidar", 0), LIDAR_TO_CAMERA, atol=1e-9)
    np.testing.assert_array_equal(rig.calibration(0).raw_matrix, CAMERA.matrix)
    assert list(rig.calibration(0).distortion[:4]) == RADTAN


def test_autoware_s_identity_leaves_the_extrinsics_to_tf(geometry):
    rig = geometry(
        autoware_ai(CameraExtrinsicMat=np.eye(4), CameraMat=CAMERA.matrix), tf=[("lidar", "camera", CAMERA_POSE)]
    )
    np.testing.assert_allclose(rig.lidar_to_camera("camera", "lidar", 0), LIDAR_TO_CAMERA, atol=1e-9)


OPTICAL, BODY = "camera0/camera_optical_link", "camera0/camera_link"
RAISED = rigid.compose(np.eye(3), [0, 0, 0.07])
TF_JSON = {
    "header": {"frame_id": OPTICAL},
    "child_frame_id": "top",
    "transform": {
        "translation": dict(zip("xyz", seven(LIDAR_TO_CAMERA), strict=False)),
        "rotation": dict(zip("xyzw", seven(LIDAR_TO_CAMERA)[3:], strict=True)),
    },
}


@pytest.mark.parametrize(
    ("content", "tf"),
    [
        (autoware_ai(CameraExtrinsicMat=CAMERA_POSE), []),
        ({"results": direct_visual()["results"]}, []),
        ({"kit": {BODY: KIT, "top_base_link": ORIGIN}}, []),
        ({"top": {OPTICAL: dict(zip(["x", "y", "z", "qx", "qy", "qz", "qw"], seven(CAMERA_POSE), strict=True))}}, []),
        (
            {"kit": {BODY: KIT | {"z": -0.13}}},
            [("kit", "top", RAISED), ("kit", BODY, np.eye(4)), (BODY, OPTICAL, BODY_TO_OPTICAL.T)],
        ),
        (TF_JSON, [("base_link", "top", RAISED), ("base_link", OPTICAL, np.eye(4))]),
    ],
    ids=["Autoware.AI", "direct visual", "sensor kit", "quaternion", "one link over a stale TF", "tf.json"],
)
def test_a_file_with_only_extrinsics_combines_with_camera_info(geometry, content, tf):
    rig = geometry(content, tf=tf)
    rig.add("camera_info", build.camera_info(build.header(1, OPTICAL), CAMERA))
    np.testing.assert_array_equal(rig.calibration(1).matrix, CAMERA.matrix)
    np.testing.assert_allclose(rig.lidar_to_camera(OPTICAL, "top", 1), LIDAR_TO_CAMERA, atol=1e-9)
    assert rig.is_housed("top") == ("top_base_link" in str(content))


def test_links_that_miss_the_sensors_are_not_passed_over(geometry):
    rig = geometry({"kit": {BODY: KIT}}, tf=[("lidar", "camera", CAMERA_POSE)])
    with pytest.raises(SceneFlowError, match=f"rig.yaml .*{BODY}"):
        rig.lidar_to_camera("camera", "lidar", 0)


@pytest.mark.parametrize(
    ("topic", "suffix", "fx", "raw"),
    [
        ("/cam1/image_raw", "", 301, True),
        ("cam2/image_raw/compressed", "", 302, True),
        ("/cam1/image_rect", "", 301, False),
        ("/renamed", ":cam2", 302, True),
    ],
)
def test_kalibr_s_camera_is_chosen_by_topic_or_by_name(geometry, topic, suffix, fx, raw):
    calibration = geometry(CHAIN, topic, suffix=suffix).calibration(0)
    assert (calibration.matrix[0, 0], calibration.raw_matrix is not None, calibration.size) == (fx, raw, (320, 240))


def test_the_topic_that_was_calibrated_on_is_undistorted_whatever_its_name(geometry):
    topic = "/infra1/image_rect_raw"
    assert geometry({"cam0": CAM | {"rostopic": topic}}, topic).calibration(0).raw_matrix is not None


def test_kalibr_s_chain_describes_and_places_further_cameras(geometry):
    others = "/cam0/image_raw /cam2/image_raw"
    rig = geometry(CHAIN, "/cam1/image_raw", other_images=others, tf=[("lidar", "one", CAMERA_POSE)])
    rig.lidar_to_camera("one", "lidar", 0)
    assert [rig.calibration(0, name).matrix[0, 0] for name in ("cam0", "cam2")] == [280, 302]
    for name, step in (("cam0", rigid.invert(STEP)), ("cam2", STEP)):
        np.testing.assert_allclose(rig.lidar_to_camera(name, "lidar", 0, name), step @ LIDAR_TO_CAMERA, atol=1e-9)


def test_a_file_s_only_camera_may_be_renamed_but_is_not_taken_for_its_twin(geometry):
    with pytest.raises(SceneFlowError, match=r"is for the camera on /cam0/image_raw, not /cam1/image_raw.*yaml:cam0"):
        geometry({"cam0": CAM}, "/cam1/image_raw")
    for topic, suffix in ("/cam1/image_raw", ":cam0"), ("/usb_cam/image_raw", ""), ("/cam0/image_color/compressed", ""):
        assert geometry({"cam0": CAM}, topic, suffix=suffix).calibration(0).size == (320, 240)


def test_a_file_s_extrinsics_go_to_the_camera_that_it_names(geometry):
    content = json.dumps(direct_visual() | {"meta": {"image_topic": "/side/image_raw"}})
    rig = geometry(content, other_images="/side/image_raw", tf=[("lidar", "front", np.eye(4))])
    np.testing.assert_allclose(rig.lidar_to_camera("front", "lidar", 0), np.eye(4))
    np.testing.assert_allclose(rig.lidar_to_camera("side", "lidar", 0, "side"), LIDAR_TO_CAMERA, atol=1e-9)


def test_a_file_s_only_camera_may_be_a_further_one(geometry):
    rig = geometry({"cam0": CAM}, "/front/image_raw", other_images="/cam0/image_raw")
    assert (rig.calibration(0), rig.calibration(0, "cam0").size) == (None, (320, 240))


def kalibr(model, own, distortion, coefficients):
    lens = {"camera_model": model, "distortion_model": distortion, "distortion_coeffs": coefficients}
    return {"cam0": CAM | lens | {"intrinsics": [*own, *INTRINSICS]}}


@pytest.mark.parametrize(
    ("content", "pixel"),
    [
        (kalibr("pinhole", [], "none", []), (267, 48.6)),
        (kalibr("pinhole", [], "equidistant", [-0.05, 0.02, 0, 0]), (258.44, 54.29)),
        (kalibr("pinhole", [], "fov", [0.9]), (267.55, 48.23)),
        (kalibr("omni", [0.8], "radtan", RADTAN), (213.01, 84.5)),
        (kalibr("eucm", [0.6, 1.1], "none", []), (259.48, 53.59)),
        (kalibr("ds", [-0.2, 0.6], "none", []), (285.23, 36.49)),
        (direct_visual("fisheye", coefficients=[-0.05, 0.02, 0, 0]), (258.44, 54.29)),
        (direct_visual("atan", coefficients=[0.9]), (267.55, 48.23)),
        (direct_visual("omnidir", [*INTRINSICS, 0.8]), (213.01, 84.5)),
    ],
)
def test_a_point_lands_on_its_own_picture_through_every_lens(geometry, content, pixel):
    """`pixel` is where the tool's own formula puts the point."""
    rectifier = Rectifier(geometry(content).calibration(0), 320, 240)
    rectified = rectifier(np.exp(-((CAMERA.pixel_grid() - pixel) ** 2).sum(-1) / 8).astype(np.float32))
    centre = (CAMERA.pixel_grid() * rectified[..., None]).sum((0, 1)) / rectified.sum()
    np.testing.assert_allclose(centre, rectifier.camera.project(np.array([1.2, -0.8, 3])), atol=0.1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CHAIN | {"cam0": CAM | {"rostopic": "/other"}}, r"cam1 \(/cam1/image_raw\).*rig.yaml:cam0"),
        (kalibr("omni", [], "radtan", RADTAN), "cam0.intrinsics needs 5 numbers, got 4"),
        (kalibr("ds", [0, 0.5], "radtan", RADTAN), "none of Kalibr's"),
        (direct_visual("equirectangular"), "'equirectangular' is not supported"),
        ({"results": {"init_T_lidar_camera": seven(CAMERA_POSE)}}, "`calibrate` step"),
        (autoware_ai(CameraMat=CAMERA.matrix, DistCoef=RADTAN), "did you mean DistCoeff"),
        (autoware_ai(CameraMat=CAMERA.matrix.T), "row by row"),
        ({"kit": {BODY: KIT | {"yaw": 90}}}, "radians"),
        ({"kit": {BODY: KIT | {"x": 300}}}, "millimetres"),
        ("k: [1]\nk: [2]", "given twice"),
    ],
)
def test_a_bad_file_names_its_fault(geometry, content, cause):
    with pytest.raises(SceneFlowError, match=cause):
        geometry(content)


def test_lidar_to_camera_as_a_translation_and_a_quaternion():
    text = " ".join(f"{value:.4f}" for value in seven(LIDAR_TO_CAMERA))
    np.testing.assert_allclose(parse_lidar_to_camera(text), LIDAR_TO_CAMERA, atol=1e-3)
    with pytest.raises(SceneFlowError, match="x y z qx qy qz qw"):
        parse_lidar_to_camera("0.5 -0.5 0.5 0.5 0 0.1 0")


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
    rig = read_rig(tmp_path / "camera.yaml")
    calibration, extrinsics = rig.camera("").raw, rig.lidar_to_camera
    assert (calibration.size, calibration.distortion[:4], extrinsics) == ((320, 240), (-0.3, 0.1, 0.001, 0), None)
    np.testing.assert_array_equal(
        [calibration.raw_matrix, calibration.matrix], [CAMERA.matrix, [[250, 0, 161], [0, 252, 118], [0, 0, 1]]]
    )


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
        read_rig(tmp_path / "camera.yaml")


def test_a_kitti_file_also_gives_the_extrinsics(data):
    rig = read_rig(data / "kitti_raw/2011_09_26/calib_cam_to_cam.txt")
    calibration, extrinsics = rig.camera("").raw, rig.lidar_to_camera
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

import importlib.util
from dataclasses import fields, replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.streams import CAMERA, LIDAR_TO_CAMERA, MS, START, build, frames

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid
from sceneflow_perception.io.bag import TYPESTORE
from sceneflow_perception.io.result_bag import chosen_outputs
from sceneflow_perception.stream.clouds import read_fields
from sceneflow_perception.stream.decoding import decode_objects, decode_result, decode_scene_flow, decode_twist, vectors
from sceneflow_perception.stream.foreign_objects import detections, tracked_objects
from sceneflow_perception.stream.messages import rclpy_messages, stamp_ns, time_ns, xyz
from sceneflow_perception.stream.outputs import NEUTRAL_COLOR, UNKNOWN_VARIANCE, encode, output_types, outputs_of
from sceneflow_perception.stream.result import Result

LIDAR_VELOCITY = np.array([10.0, 0, 0, 0, 0, 0.4])  # forward, turning left
RECTIFICATION = rigid.from_vectors([0.01, 0.02, 0], [-0.5, 0, 0])
TO_CAMERA = RECTIFICATION @ LIDAR_TO_CAMERA
IN_LIDAR = np.array([[10, 1, 0], [12, -2, 0.5], [8, 0, -1]], np.float32)  # parked, crossing at 3 m/s, unknown
VELOCITIES = np.array([[0, 0, 0], [0, 3, 0], [np.nan] * 3], np.float32)
LEFTWARD = rigid.from_vectors([0, 0, np.pi / 2], [0, 0, 0])[:3, :3]
WALKER = MovingObject(
    7, IN_LIDAR[1], VELOCITIES[1], np.diag([0.01, 0.04, 0.0025]), np.array([0.8, 0.5, 1.7]), LEFTWARD, 2.0, 4.0
)
TO_ODOM = rigid.from_vectors([0, 0, np.pi / 2], [100, 0, 2])


@pytest.fixture
def result():
    ego_motion = TO_CAMERA @ rigid.invert(rigid.from_twist(LIDAR_VELOCITY, 0.1)) @ rigid.invert(TO_CAMERA)
    points = rigid.apply(TO_CAMERA, IN_LIDAR)
    random = np.random.default_rng(0).normal(size=(CAMERA.height, CAMERA.width, 2)).astype(np.float32)
    flow = SceneFlow(
        stamp_ns=START,
        dt=0.1,
        optical_flow=random,
        points=points,
        displacement=rigid.apply(ego_motion @ TO_CAMERA, IN_LIDAR + 0.1 * VELOCITIES) - points,
        moving=np.array([False, True, False]),
        moving_mask=(random[..., 0] > 0).astype(np.uint8),
        ego_motion=ego_motion,
        ego_covariance=np.diag([1e-6, 1e-6, 1e-4, 0, 0, 0]),
        depth=random[..., 1],
        object_id=np.array([0, 7, 0], np.uint32),
        objects=(WALKER.transformed(TO_CAMERA),),
    )
    placed = Result(flow, frames(1)[0].image, CAMERA, "camera", "lidar", rigid.invert(TO_CAMERA), RECTIFICATION)
    return replace(placed, objects_frame="lidar")


def encoded(result, messages=build):
    return {name: encode(name, result, messages) for name in output_types("mono")}


def test_the_cloud_is_in_the_lidars_frame_with_its_vectors_turned(result):
    message = encode("scene_flow", result, build)
    points = decode_scene_flow(message)
    assert message.header.frame_id == "lidar"
    assert " ".join(field.name for field in message.fields) == "x y z dx dy dz vx vy vz speed dt rgb moving id"
    np.testing.assert_allclose([vectors(points), vectors(points, "v")], [IN_LIDAR, VELOCITIES], atol=1e-4)
    np.testing.assert_allclose([points["speed"], points["dt"]], [[0, 3, np.nan], [0.1] * 3], atol=1e-4)
    assert points["dx"][0] == pytest.approx(-1, abs=0.05)
    assert points["moving"].tolist() == [0, 1, 255]
    column, row = np.rint(CAMERA.project(result.flow.points[0])).astype(int)
    assert points["rgb"][:1].tobytes() == bytes([*result.image[row, column, ::-1], 0])


def test_objects_are_published_in_the_target_frame_and_read_back_among_the_points(result):
    messages = encoded(replace(result, objects_frame="odom", cloud_to_objects=TO_ODOM))
    row = {name: values.item() for name, values in read_fields(messages["objects"]).items()}
    expected = {"x": 102, "y": 12, "z": 2.5, "length": 0.8, "width": 0.5, "height": 1.7, "vx": -3, "vy": 0, "vz": 0}
    expected |= {"var_vx": 0.04, "var_vy": 0.01, "cov_vxy": 0, "age": 2, "time_to_collision": 4, "id": 7}
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert (messages["objects"].header.frame_id, abs(row["yaw"])) == ("odom", pytest.approx(np.pi))
    (read,) = decode_result(messages, LIDAR_TO_CAMERA, TO_ODOM).flow.objects
    for field in fields(MovingObject):
        np.testing.assert_allclose(getattr(read, field.name), getattr(result.flow.objects[0], field.name), atol=1e-5)
    assert decode_result(messages, LIDAR_TO_CAMERA).objects_frame is None
    assert encode("objects", replace(result, objects_frame=None), build) is None


@pytest.mark.parametrize(("origin", "kind"), [([81_377.1, 49_916.9, 41], "f4"), ([456_114.6, 5_427_629.2, 115], "f8")])
def test_objects_keep_their_centimetres_in_mgrs_and_utm(result, origin, kind):
    far = replace(result, objects_frame="utm", cloud_to_objects=rigid.compose(np.eye(3), origin))
    message, empty = (
        encode("objects", each, build) for each in (far, replace(far, flow=replace(far.flow, objects=())))
    )
    assert (read_fields(message)["y"].dtype, message.fields) == (kind, empty.fields)
    np.testing.assert_allclose(decode_objects(message)[0].centre, IN_LIDAR[1] + np.array(origin), rtol=0, atol=0.005)


def test_a_cloud_that_was_stored_without_ids_is_read(result):
    message = encode("scene_flow", result, build)
    message.fields = message.fields[:-1]
    decoded = decode_result({"scene_flow": message})
    assert (decoded.flow.object_id.tolist(), decoded.objects_frame) == ([0, 0, 0], None)


@pytest.mark.parametrize("order", "<>")
def test_split_clouds_are_the_inputs_own_rows_and_header(result, order):
    kinds = {
        "names": ["ring", "x", "y", "z", "t"],
        "formats": [order + kind for kind in ("u2", "f4", "f4", "f8", "u4")],
    }
    rows = np.random.default_rng(0).integers(0, 64, (6, 25), np.uint8).view(kinds | {"itemsize": 25})[:, 0]
    padded = np.pad(rows.view(np.uint8).reshape(2, -1), ((0, 0), (0, 5))).ravel()
    cloud = build.cloud(build.header(START - 30 * MS, "os_sensor"), rows)
    cloud = replace(cloud, height=2, width=3, row_step=80, data=padded, is_bigendian=order == ">")
    result = replace(result, cloud=cloud, flow=replace(result.flow, indices=np.array([4, 1, 5])))
    for name, row in (("static_points", 4), ("moving_points", 1)):
        part = encode(name, result, build)
        assert (part.header, part.fields, part.is_bigendian) == (cloud.header, cloud.fields, cloud.is_bigendian)
        assert (part.height, part.width, part.row_step) == (1, 1, 25)
        assert part.data.tobytes() == rows.view(np.uint8).reshape(6, 25)[row].tobytes()
        lost = replace(result, flow=replace(result.flow, ego_motion=np.full((4, 4), np.nan)))
        assert encode(name, lost, build).width == 0


def test_markers_show_the_box_arrow_and_label_in_the_clouds_frame(result):
    message = encode("object_markers", result, build)
    clear, box, arrow, label = TYPESTORE.deserialize_cdr(message, message.__msgtype__).markers
    assert (stamp_ns(label), label.pose.orientation.w, label.color.a) == (START, 1, 1)
    np.testing.assert_allclose(xyz(label.pose.position), [12, -2, 0.5 + 0.85 + label.scale.z], atol=1e-6)
    assert (clear.action, box.header.frame_id, box.id, label.text) == (clear.DELETEALL, "lidar", 7, "#7: 3.0 m/s")
    assert (box.type, arrow.type, label.type) == (box.LINE_LIST, box.ARROW, box.TEXT_VIEW_FACING)
    np.testing.assert_allclose(np.ptp([xyz(each) for each in box.points], axis=0), [0.5, 0.8, 1.7], atol=1e-6)
    np.testing.assert_allclose([xyz(each) for each in arrow.points], [[12, -2, 0.5], [12, -0.5, 0.5]], atol=1e-6)


@pytest.mark.parametrize("to_frame", [TO_ODOM, TO_CAMERA])
def test_autoware_gets_the_twist_in_the_objects_frame_and_vision_msgs_the_box(to_frame):
    installed = all(map(importlib.util.find_spec, ("autoware_perception_msgs", "vision_msgs")))
    messages = rclpy_messages() if installed else replace(build, message_class=lambda _: SimpleNamespace)
    walker, header = WALKER.transformed(to_frame), messages.header(START, "frame")
    (tracked,) = tracked_objects([walker], header, messages, 0.5).objects
    (detection,) = detections([walker], header, messages).detections
    twist = tracked.kinematics.twist_with_covariance
    np.testing.assert_allclose(
        [xyz(twist.twist.linear), twist.covariance[:15:7]], [[3, 0, 0], [0.04, 0.01, 0.0025]], atol=1e-6
    )
    assert (bytes(tracked.object_id.uuid)[:4], detection.id, tracked.kinematics.is_stationary) == (
        b"\0\0\0\7",
        "7",
        False,
    )
    boxes = (
        (tracked.kinematics.pose_with_covariance.pose, tracked.shape.dimensions),
        (detection.bbox.center, detection.bbox.size),
    )
    for pose, size in boxes:
        ahead, _, up = Rotation.from_quat([*xyz(pose.orientation), pose.orientation.w]).as_matrix().T
        np.testing.assert_allclose([xyz(pose.position), xyz(size)], [walker.centre, WALKER.size], atol=1e-6)
        np.testing.assert_allclose([3 * ahead, up], [walker.velocity, to_frame[:3, 2]], atol=1e-6)


def test_the_twist_is_the_lidars_own_with_its_covariance(result):
    message = encode("ego_motion", result, build)
    assert message.header.frame_id == "lidar"
    np.testing.assert_allclose(decode_twist(message), LIDAR_VELOCITY, atol=1e-9)
    np.testing.assert_allclose(message.twist.covariance[:15:7], [1e-2, 1e-4, 1e-4], rtol=0.1)
    unsure = encode("ego_motion", replace(result, flow=replace(result.flow, ego_covariance=None)), build)
    assert unsure.twist.covariance[0] == UNKNOWN_VARIANCE


def test_what_is_unknown_is_not_published(result):
    flow = replace(result.flow, ego_motion=np.full((4, 4), np.nan), depth=None)
    messages = encoded(replace(result, flow=flow))
    assert {name for name, message in messages.items() if message is None} == {"ego_motion", "depth"}
    assert (decode_scene_flow(messages["scene_flow"])["moving"] == 255).all()
    assert encode("scene_flow", replace(result, cloud_frame=None), build) is None


def test_a_result_survives_its_messages(result):
    messages = encoded(result)
    assert {stamp_ns(message) for name, message in messages.items() if name != "object_markers"} == {START}
    assert time_ns(messages["interval"].time_ref) == START + 100 * MS
    decoded = decode_result(messages, LIDAR_TO_CAMERA)
    assert (decoded.camera, decoded.camera_frame, decoded.cloud_frame) == (CAMERA, "camera", "lidar")
    np.testing.assert_array_equal(decoded.image, result.image)
    unpublished = {"scale_source", "problems", "objects", "indices", "image_flows"}
    for name in {field.name for field in fields(SceneFlow)} - unpublished:
        np.testing.assert_allclose(getattr(decoded.flow, name), getattr(result.flow, name), atol=1e-5, err_msg=name)


def test_points_that_the_image_does_not_show_are_grey(result):
    behind = replace(result, flow=replace(result.flow, points=result.flow.points * np.float32([1, 1, -1])))
    for each in (behind, replace(result, image=None)):
        assert (decode_scene_flow(encode("scene_flow", each, build))["rgb"].view("u4") == NEUTRAL_COLOR).all()


def test_a_result_without_an_image_survives_its_messages(result):
    bare = replace(result, image=None, flow=replace(result.flow, optical_flow=None, moving_mask=None, depth=None))
    messages = {name: message() for name, message in outputs_of(bare, build)}
    assert list(messages) == ["ego_motion", "objects", "object_markers", "scene_flow", "interval"]
    decoded = decode_result(messages)
    assert (decoded.camera, decoded.image, decoded.flow.optical_flow, decoded.flow.dt) == (None, None, None, 0.1)
    np.testing.assert_allclose([decoded.flow.points, decoded.flow.velocity], [IN_LIDAR, VELOCITIES], atol=1e-3)
    np.testing.assert_allclose(decoded.twist, LIDAR_VELOCITY, atol=1e-6)


def test_images_with_a_longer_interval_than_the_clouds_are_read_as_a_companion(result):
    messages = encoded(result)
    messages["interval"].time_ref = build.time(START + 200 * MS)
    decoded = decode_result(messages, LIDAR_TO_CAMERA)
    assert (decoded.flow.dt, decoded.flow.optical_flow, decoded.companions[0].flow.dt) == (
        pytest.approx(0.1),
        None,
        0.2,
    )
    np.testing.assert_array_equal(decoded.companions[0].flow.optical_flow, result.flow.optical_flow)
    np.testing.assert_allclose(decoded.twist, LIDAR_VELOCITY, atol=1e-6)


def test_rclpy_and_rosbags_carry_the_same_values(result):
    serialization = pytest.importorskip("rclpy.serialization")
    ours, theirs = encoded(result), encoded(result, rclpy_messages())
    for name, kind in output_types("mono").items():
        if isinstance(ours[name], bytes):  # the middleware must take it too
            theirs[name] = serialization.deserialize_message(ours[name], rclpy_messages().message_class(kind))
            ours[name] = TYPESTORE.deserialize_cdr(ours[name], kind)
        received = TYPESTORE.deserialize_cdr(serialization.serialize_message(theirs[name]), kind)
        assert bytes(TYPESTORE.serialize_cdr(received, kind)) == bytes(TYPESTORE.serialize_cdr(ours[name], kind))
    np.testing.assert_array_equal(decode_result(theirs, LIDAR_TO_CAMERA).flow.optical_flow, result.flow.optical_flow)


def test_a_bags_outputs_may_be_named_as_topics_but_not_left_empty():
    chosen = chosen_outputs("lidar", ["/lidar_flow/objects", " ~/static_points"])
    assert chosen == {"objects", "static_points", "ego_motion", "interval"}
    with pytest.raises(SceneFlowError, match="choose from"):
        chosen_outputs("lidar", [])

"""Bags of Livox's, Velodyne's, ffmpeg_image_transport's and Foxglove's messages, and of types that cannot be read."""

import importlib
import sys

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import vendors
from support.drivers import grey
from support.streams import CAMERA, LIDAR_TO_CAMERA, MS, SPEED, START, build, drive, frames

from sceneflow_perception import errors
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.discovery import find_topics, implied_mode
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.stream.clouds import decode_cloud, read_fields
from sceneflow_perception.stream.formats import velodyne
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.stream.settings import Settings

POINTS = np.random.default_rng(0).uniform(1, 9, (7, 3)).astype(np.float32)
STAMPS = [START + index * 100 * MS for index in range(3)]


def first_cloud(tmp_path, message, encoding="cdr"):
    with open_recording(vendors.write_mcap(tmp_path / "bag.mcap", [("points", START, message)], encoding)) as bag:
        return bag.first(find_topics(bag, Settings("lidar"))["points"])


def rows_of(*roles):
    return [(role, stamp_ns(getattr(m, "transforms", [m])[0]), m) for role, m in drive(3) if role in roles]


def assert_like_the_drive(path):
    with open_recording(path) as recording:
        results = list(Replay(recording, Settings(estimator="geometric")).results())
    assert [result.flow.stamp_ns for result in results] == STAMPS[:2]
    for result, frame in zip(results, frames(3), strict=False):
        assert np.abs(grey(result.image).astype(int) - grey(frame.image)).mean() < 4
        assert result.twist[0] == pytest.approx(SPEED, rel=0.03)
        np.testing.assert_allclose(result.flow.points, frame.points, atol=1e-3)
        assert np.isfinite(result.flow.optical_flow).all()


@pytest.mark.parametrize("frame", ["", "abc", "livox", "livox_frame"])  # each moves CDR's padding
@pytest.mark.parametrize(
    ("package", "encoding"), [("livox_ros_driver2", "cdr"), ("livox_interfaces", "cdr"), ("livox_ros_driver", "ros1")]
)
def test_livox(tmp_path, package, encoding, frame):
    message = vendors.livox(build.header(START, frame), POINTS, np.arange(7) * 15 * MS, START - 5 * MS, package)
    cloud = first_cloud(tmp_path, message, encoding)
    assert (stamp_ns(cloud), cloud.header.frame_id) == (START, frame)
    np.testing.assert_array_equal(decode_cloud(cloud).points, POINTS)
    np.testing.assert_allclose(decode_cloud(cloud).times, np.arange(7) * 0.015 - 0.005, atol=1e-6)
    assert (read_fields(cloud)["intensity"] == 77).all() and (read_fields(cloud)["ring"] == np.arange(7) % 4).all()


def test_an_empty_livox_message_is_an_empty_cloud(tmp_path):
    assert first_cloud(tmp_path, vendors.livox(build.header(START, "livox"), POINTS[:0], [], 0)).width == 0


@pytest.mark.parametrize("encoding", ["cdr", "ros1"])
def test_velodyne_packets(tmp_path, encoding):
    pytest.importorskip("velodyne_decoder")

    def to_room(rays, times):
        """The walls of a 20×12×6 m room, from a LiDAR that drives at 5 m/s."""
        starts = np.outer(times, [5, 0, 0])
        return ((np.sign(rays) * [10, 6, 3] - starts) / np.where(rays == 0, np.nan, rays)).min(
            1, where=rays != 0, initial=99
        )

    cloud = first_cloud(tmp_path, vendors.vlp16(START, to_room), encoding)
    sweep = decode_cloud(cloud)
    assert len(sweep.points) == 75 * 384 and sweep.times.min() == pytest.approx(-0.0982, abs=1e-4)
    walls = np.abs(sweep.points + np.outer(sweep.times, [5, 0, 0])) - [10, 6, 3]
    assert np.abs(walls.max(1)).max() < 0.02
    assert set(read_fields(cloud)["ring"].ravel()) == set(range(16)) and (read_fields(cloud)["intensity"] == 77).all()


def test_what_keeps_a_vendors_cloud_from_being_read_is_said(tmp_path, monkeypatch):
    pytest.importorskip("velodyne_decoder")
    livox = vendors.livox(build.header(START, "livox"), POINTS, np.zeros(7), START)
    scan, unknown = (vendors.vlp16(START, lambda _, t: 5 + t, 2, model) for model in (0x22, 0x99))
    name, encoding, data = vendors.serialized(livox)
    with pytest.raises(SceneFlowError, match="not a valid livox_ros_driver2/msg/CustomMsg"):
        first_cloud(tmp_path, (name, encoding, data[:-9]))
    with pytest.raises(SceneFlowError, match=r"unsupported Velodyne model.*velodyne_pointcloud"):
        first_cloud(tmp_path, unknown)
    monkeypatch.setitem(sys.modules, "velodyne_decoder", None)
    velodyne._decoder.cache_clear()
    with pytest.raises(SceneFlowError, match="pip install velodyne-decoder"):
        first_cloud(tmp_path, scan)
    monkeypatch.setattr(errors, "MAX_POINTS", 5)
    for message in livox, scan:
        with pytest.raises(SceneFlowError, match="over the limit"):
            first_cloud(tmp_path, message)


@pytest.mark.parametrize(("kind", "encoding"), [("ffmpeg", "cdr"), ("foxglove", "ros1"), ("compressed", "cdr")])
def test_video(tmp_path, kind, encoding):
    ffmpeg = vendors.define(
        "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
        "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, uint8 flags, "
        "bool is_bigendian, uint8[] data",
    )
    foxglove = vendors.define(
        "foxglove_msgs/msg/CompressedVideo",
        "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format",
    )
    rows = rows_of("tf_static", "camera_info", "points")
    for index, data in vendors.encoded(
        [each.image for each in frames(3)], "libx265" if kind == "ffmpeg" else "libx264"
    ):
        header = build.header(STAMPS[index], "camera")
        message = {
            "ffmpeg": ffmpeg(header, CAMERA.width, CAMERA.height, "libx265", index, 0, False, data),
            "foxglove": foxglove(header.stamp, "camera", data, "h264"),
            "compressed": build.new("sensor_msgs/msg/CompressedImage", header=header, format="h264", data=data),
        }[kind]
        rows.append((f"/camera/image_raw/{kind}", STAMPS[index], message))
    assert_like_the_drive(vendors.write_mcap(tmp_path / "bag.mcap", rows, encoding))


@pytest.mark.parametrize("schema", ["CompressedImage", "RawImage"])
def test_a_whole_recording_in_foxgloves_protobuf(tmp_path, schema):
    pytest.importorskip("foxglove_schemas_protobuf")

    def row(topic, stamp, name, **fields):
        message = getattr(importlib.import_module(f"foxglove_schemas_protobuf.{name}_pb2"), name)(**fields)
        if name != "RawImage":  # which takes the time of recording
            message.timestamp.FromNanoseconds(stamp)
        return topic, stamp, message

    rotation = dict(zip("xyzw", Rotation.from_matrix(LIDAR_TO_CAMERA[:3, :3]).as_quat(), strict=True))
    link = {"translation": dict(zip("xyz", LIDAR_TO_CAMERA[:3, 3], strict=True)), "rotation": rotation}
    size = {"frame_id": "camera", "width": CAMERA.width, "height": CAMERA.height}
    rows = [
        row("/transforms", START, "FrameTransform", parent_frame_id="camera", child_frame_id="lidar", **link),
        row("/front/calibration", START, "CameraCalibration", K=CAMERA.matrix.ravel(), **size),
    ]
    fields = [{"name": axis, "offset": 4 * index, "type": "FLOAT32"} for index, axis in enumerate("xyz")]
    layout = {"frame_id": "lidar", "pose": {"position": {"z": 2}}, "point_stride": 12, "fields": fields}
    for stamp, frame, (*_, cloud) in zip(STAMPS, frames(3), rows_of("points"), strict=True):
        image = {"encoding": "rgb8", "step": 3 * CAMERA.width, "data": frame.image.tobytes(), **size}
        if schema == "CompressedImage":
            data = cv2.imencode(".jpg", frame.image[..., ::-1])[1].tobytes()
            image = {"frame_id": "camera", "format": "jpeg", "data": data}
        points = decode_cloud(cloud).points - np.float32([0, 0, 2])
        rows += [row("/front/image", stamp, schema, **image)]
        rows += [row("/lidar", stamp, "PointCloud", data=points.tobytes(), **layout)]
    assert_like_the_drive(vendors.write_mcap(tmp_path / "bag.mcap", rows))


@pytest.mark.parametrize(
    ("role", "kind", "remedy"),
    [
        ("points", "pandar_msgs/msg/PandarScan", "through the LiDAR's driver"),
        ("points", "ouster_sensor_msgs/msg/PacketMsg", "through the LiDAR's driver"),
        ("points", "sensor_msgs/msg/LaserScan", "3D LiDAR"),
        ("image", "theora_image_transport/msg/Packet", "republish"),
    ],
)
def test_a_sensors_type_that_cannot_be_read_is_named(tmp_path, role, kind, remedy):
    rows = [*rows_of(*{"image", "points", "camera_info"} - {role}), ("/odd", START, (kind, "cdr", b"x"))]
    with open_recording(vendors.write_mcap(tmp_path / "bag.mcap", rows)) as recording:
        for chosen in {}, {role: "/odd"}:
            with pytest.raises(SceneFlowError, match=f"/odd holds {kind}, which cannot be read: .*{remedy}"):
                find_topics(recording, Settings(), chosen)
        assert implied_mode(recording) == ("mono" if role == "points" else "lidar") and kind in recording.notes[0]


def test_so_is_an_encoding(tmp_path):
    with pytest.raises(SceneFlowError, match=r"foxglove\.PointCloud as flatbuffer cannot be read; record it as"):
        first_cloud(tmp_path, ("foxglove.PointCloud", "flatbuffer", b"x"))


@pytest.mark.parametrize("names", [("a_0", "a_1", "a_10"), [f"2024-05-06-07-0{i}-00_{i}" for i in range(3)]])
def test_a_later_part_takes_what_was_said_once_from_the_first(tmp_path, names):
    once, stream = rows_of("tf_static", "camera_info")[:2], rows_of("image", "points")
    paths = [tmp_path / f"{name}.mcap" for name in names]
    for path, rows in zip(paths, (once, stream[:1], stream), strict=True):
        vendors.write_mcap(path, rows)
    vendors.write_mcap(tmp_path / "0_other_0.mcap", stream[:1])
    assert_like_the_drive(paths[-1])
    with open_recording(paths[-1]) as recording:
        assert paths[0] in recording.sources

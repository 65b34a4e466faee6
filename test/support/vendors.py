"""Vendors' messages, written from their own definitions and manuals, and bags of them."""

import functools
import struct
from fractions import Fraction

import av
import numpy as np
from mcap.writer import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support.streams import TOPICS, build

STORE = get_typestore(Stores.ROS2_JAZZY)
VLP16_ELEVATIONS = np.radians([-15, 1, -13, 3, -11, 5, -9, 7, -7, 9, -5, 11, -3, 13, -1, 15])


def define(name, fields):
    STORE.register(get_types_from_msg(fields.replace(", ", "\n"), name))
    return STORE.types[name]


def serialized(message, encoding="cdr"):
    """(type, encoding, bytes)"""
    if hasattr(message, "SerializeToString"):
        return message.DESCRIPTOR.full_name, "protobuf", message.SerializeToString()
    name = message.__msgtype__
    data = STORE.serialize_cdr(message, name)
    if encoding == "ros1":
        return name.replace("/msg/", "/"), encoding, bytes(STORE.cdr_to_ros1(data, name))
    return name, encoding, bytes(data)


def write_mcap(path, rows, encoding="cdr"):
    """`rows` hold a role or a topic, a time, and a message or what `serialized` gives."""
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()

        @functools.cache
        def channel(topic, name, coding):
            return writer.register_channel(TOPICS.get(topic, topic), coding, writer.register_schema(name, "", b""))

        for topic, time, message in rows:
            name, coding, data = message if isinstance(message, tuple) else serialized(message, encoding)
            writer.add_message(channel(topic, name, coding), time, data, time)
        writer.finish()
    return path


def livox(header, points, offsets_ns, timebase, package="livox_ros_driver2"):
    point = define(
        f"{package}/msg/CustomPoint",
        "uint32 offset_time, float32 x, float32 y, float32 z, uint8 reflectivity, uint8 tag, uint8 line",
    )
    message = define(
        f"{package}/msg/CustomMsg",
        "std_msgs/Header header, uint64 timebase, uint32 point_num, uint8 lidar_id, uint8[3] rsvd, "
        "CustomPoint[] points",
    )
    rows = [
        point(int(t), *xyz, 77, 16, i % 4) for i, (t, xyz) in enumerate(zip(offsets_ns, points.tolist(), strict=True))
    ]
    return message(header, timebase, len(rows), 1, np.zeros(3, np.uint8), rows)


def vlp16(end_ns, ranges_at, packets=75, model=0x22):
    """A VelodyneScan, stamped at its last packet. `ranges_at` takes N×3 directions and N seconds from that stamp."""
    packet = define("velodyne_msgs/msg/VelodynePacket", "builtin_interfaces/Time stamp, uint8[1206] data")
    scan = define("velodyne_msgs/msg/VelodyneScan", "std_msgs/Header header, VelodynePacket[] packets")
    firing = np.arange(packets * 24)[:, None] * 55.296e-6 + np.arange(16) * 2.304e-6
    clockwise, times = firing * 20 * np.pi, firing - firing[-24, 0]
    level, height = np.cos(VLP16_ELEVATIONS), np.sin(VLP16_ELEVATIONS) + 0 * firing
    rays = np.stack([level * np.cos(clockwise), -level * np.sin(clockwise), height], -1)
    blocks = np.zeros(packets * 12, [("flag", "<u2"), ("azimuth", "<u2"), ("returns", "<u2,u1", 32)])
    blocks["flag"], blocks["azimuth"] = 0xEEFF, np.round(np.degrees(clockwise[::2, 0]) * 100) % 36000
    blocks["returns"]["f0"] = np.round(ranges_at(rays.reshape(-1, 3), times.ravel()) / 0.002).reshape(-1, 32)
    blocks["returns"]["f1"] = 77
    rows = []
    for some, time in zip(blocks.reshape(-1, 12), times[::24, 0], strict=True):
        stamp = end_ns + round(time * 1e9)
        data = some.tobytes() + struct.pack("<IBB", stamp // 1000 % 3_600_000_000, 0x37, model)
        rows.append(packet(build.time(stamp), np.frombuffer(data, np.uint8)))
    return scan(build.header(end_ns, "lidar"), rows)


def encoded(images, encoder="libx264", reorder=False, **options):
    """(the image's index, bytes) for each packet. `reorder` asks for B-frames."""
    codec = av.CodecContext.create(encoder, "w")
    codec.height, codec.width = images[0].shape[:2]
    codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, 10)
    tuning = "scenecut=0:" + "bframes=2:b-adapt=0:" * reorder + "log-level=none" * (encoder == "libx265")
    codec.options = {"crf": "10", "preset": "veryfast", f"{encoder[3:]}-params": tuning.strip(":"), **options}
    codec.options |= {} if reorder else {"tune": "zerolatency"}
    packets = []
    for index, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
        frame.pts = index
        packets += codec.encode(frame)
    return [(packet.pts, np.frombuffer(bytes(packet), np.uint8)) for packet in packets + codec.encode(None)]

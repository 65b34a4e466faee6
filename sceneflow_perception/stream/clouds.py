"""PointCloud2 messages to arrays, and several to one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_point_count
from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.messages import POINT_FIELD_TYPES, Message, rosbags_messages, stamp_ns

# Velodyne, Ouster, Hesai and RoboSense and Livox, Autoware, Livox's converters, and rarer spellings.
TIME_FIELDS = ("time", "t", "timestamp", "time_stamp", "offset_time", "time_offset", "timestamps", "stamps", "stamp")
_TIME_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
_LONGEST_SWEEP = 0.6  # seconds; units are 1000 apart, so only one of them makes a sweep shorter than this, but not tiny


@dataclass(frozen=True, eq=False)
class DecodedCloud:
    points: np.ndarray
    """N×3 float32 in the cloud's frame and order, without its holes."""
    times: np.ndarray | None
    """N float32 seconds from the cloud's stamp, if the points carry times."""
    rows: np.ndarray | None = None
    """N: each point's place in the message, if that has holes."""
    own_clock: bool = False
    """Whether the times are absolute, and so hold whatever the stamp says."""


class CloudPart(NamedTuple):
    stamp: int
    cloud: Message
    pose: np.ndarray | None = None
    """4×4 from its frame to the first part's."""


def read_fields(message: Message) -> dict[str, np.ndarray]:
    """A height×width view of each field. It checks the layout and size, and touches no point."""
    height, width, point_step = int(message.height), int(message.width), int(message.point_step)
    check_point_count(height * width)
    data, row_bytes = np.frombuffer(message.data, np.uint8), width * point_step
    # Drivers that filter a cloud often leave row_step stale or zero; it means nothing where the rows are packed.
    row_step = row_bytes if height == 1 or len(data) == height * row_bytes else int(message.row_step)
    if height * width and (row_step < row_bytes or len(data) < row_step * (height - 1) + row_bytes):
        raise SceneFlowError(
            f"a {width}x{height} cloud of {point_step}-byte points does not fit its {len(data)} bytes;"
            " check the LiDAR driver"
        )
    columns = {}
    for field in message.fields:
        if field.datatype not in POINT_FIELD_TYPES:
            continue
        kind = np.dtype(POINT_FIELD_TYPES[field.datatype]).newbyteorder(">" if message.is_bigendian else "<")
        if height * width == 0:
            columns[field.name.lower()] = np.empty((0, 0), kind)
        elif field.offset + kind.itemsize <= point_step:
            columns[field.name.lower()] = np.ndarray((height, width), kind, data, field.offset, (row_step, point_step))
    if height * width and not columns.keys() >= set("xyz"):
        raise SceneFlowError(f"a cloud needs the fields x, y and z, and has {', '.join(columns) or 'none'}")
    return columns


def decode_cloud(message: Message, sample: int | None = None, pose: np.ndarray | None = None) -> DecodedCloud:
    """All of it, or about `sample` points. A 4×4 `pose` moves them, before they are rounded to float32."""
    columns = read_fields(message)
    count = int(message.height) * int(message.width)
    if count == 0:
        return DecodedCloud(np.empty((0, 3), np.float32), None)
    if sample:  # an odd stride visits every beam
        needed = columns.keys() & {*"xyz", *TIME_FIELDS}
        columns = {name: columns[name].flat[:: count // sample | 1] for name in needed}
    points = np.empty((columns["x"].size, 3), np.float32 if pose is None else np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        for axis, name in enumerate("xyz"):
            points.reshape(*columns[name].shape, 3)[..., axis] = columns[name]
    reach = cv2.transform(np.abs(points)[None], np.ones((1, 3))).ravel()
    valid = (reach > 0) & (reach < np.finfo(np.float32).max)
    rows = None if valid.all() else np.flatnonzero(valid)
    points, keep = (points, slice(None)) if rows is None else (points.take(rows, 0), rows)
    raw_times = next((columns[name].ravel()[keep] for name in TIME_FIELDS if name in columns), None)
    times, own_clock = (None, False) if raw_times is None else _relative_seconds(raw_times, stamp_ns(message) / 1e9)
    return DecodedCloud(
        points if pose is None else rigid.apply(pose, points).astype(np.float32), times, rows, own_clock
    )


def join_clouds(parts: Sequence[CloudPart]) -> Message:
    """One PointCloud2 in the first part's frame, without holes. A field that a part lacks is zero there.

    `time` holds seconds from the stamp, which is the earliest of the parts that have no `pose`.
    """
    check_point_count(sum(int(part.cloud.width) * int(part.cloud.height) for part in parts))
    lead = min(parts, key=lambda part: (part.pose is not None, part.stamp))
    tables = [_placed_fields(part, lead.stamp) for part in parts]
    names = dict.fromkeys([*"xyz", *(name for table in tables for name in table)])
    kinds = {
        name: np.result_type(
            *[table[name].dtype for table in tables if name in table] or [np.dtype("f4")]
        ).newbyteorder("<")
        for name in names
    }
    counts = [len(table.get("x", ())) for table in tables]
    joined = np.zeros(sum(counts), np.dtype(list(kinds.items()), align=True))
    for table, rows in zip(tables, np.split(joined, np.cumsum(counts)[:-1]), strict=True):
        for name, values in table.items():
            rows[name] = values
    messages = rosbags_messages()
    return messages.cloud(messages.header(stamp_ns(lead.cloud), lead.cloud.header.frame_id), joined)


def _placed_fields(part: CloudPart, stamp: int) -> dict[str, np.ndarray]:
    decoded, delay = decode_cloud(part.cloud, pose=part.pose), np.float32((part.stamp - stamp) / 1e9)
    keep = slice(None) if decoded.rows is None else decoded.rows
    table = {name: values.ravel()[keep] for name, values in read_fields(part.cloud).items() if name not in TIME_FIELDS}
    if part.pose is not None:
        table |= dict(zip("xyz", decoded.points.T, strict=True))
    if delay or decoded.times is not None:
        table["time"] = np.full(len(decoded.points), delay) if decoded.times is None else decoded.times + delay
    return table


def facing_time(sweep: DecodedCloud, axis: np.ndarray) -> float:
    """Seconds from a timed sweep's stamp until the LiDAR looked along an axis."""
    assert sweep.times is not None
    cosines = (sweep.points * axis).sum(1) / np.linalg.norm(sweep.points, axis=1)
    times = np.sort(sweep.times[np.argsort(cosines)[-len(cosines) // 20 :]])
    # Where the sweep both starts and ends there, the end that is nearer to the stamp counts.
    return float(np.clip(0, times[len(times) // 3], times[len(times) * 2 // 3]))


def _relative_seconds(raw: np.ndarray, stamp: float) -> tuple[np.ndarray | None, bool]:
    """Point times of any unit as seconds from the stamp, unless they cannot be a sweep's; and if they were absolute."""
    with np.errstate(invalid="ignore", over="ignore"):
        values = raw.astype(np.float64)
        first, last = (values.min(), values.max()) if len(values) else (0.0, 0.0)
        span = last - first
    unit = next((unit for unit in _TIME_UNITS if 0 < span * unit <= _LONGEST_SWEEP), None)
    coarse = raw.dtype.kind == "f" and np.spacing(raw.dtype.type(abs(last))) > span / 20  # float32 since 1970
    if unit is None or coarse:
        return None, False
    absolute = abs(first * unit - stamp) < min(abs(first * unit), _LONGEST_SWEEP)
    start = first * unit - stamp * absolute
    if abs(start) > _LONGEST_SWEEP:
        start = 0.0  # on another clock than the stamp's, so assume what most drivers do: they stamp the sweep's start
    return ((values - first) * unit + start).astype(np.float32), bool(absolute)

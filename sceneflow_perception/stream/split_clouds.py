"""`~/static_points` and `~/moving_points`: rows of the input cloud, byte for byte."""

import numpy as np

from sceneflow_perception.stream.clouds import read_fields
from sceneflow_perception.stream.messages import Message, Messages, stamp_ns
from sceneflow_perception.stream.result import Result


def split_cloud(result: Result, messages: Messages, *, moving: bool) -> Message:
    """It keeps the input's header, since the points' times count from that stamp, and nothing is deskewed."""
    flow, cloud = result.flow, result.cloud
    assert flow.indices is not None
    known = np.isfinite(flow.displacement[:, 0]) & bool(np.isfinite(flow.ego_motion).all())
    rows, point = flow.indices[known & (flow.moving == moving)], np.dtype((np.void, max(int(cloud.point_step), 1)))
    points = np.empty(0, point)
    if len(rows):
        x = read_fields(cloud)["x"]  # its strides skip the padding between an organised cloud's rows
        points = np.ndarray(x.shape, point, np.frombuffer(cloud.data, np.uint8), 0, x.strides).reshape(-1).take(rows)
    fields = [(each.name, int(each.offset), int(each.datatype), int(each.count)) for each in cloud.fields]
    header = messages.header(stamp_ns(cloud), cloud.header.frame_id.lstrip("/"))
    return messages.raw_cloud(header, points, fields, is_bigendian=bool(cloud.is_bigendian), is_dense=True)

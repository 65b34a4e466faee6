"""Overload with faults. SCENEFLOW_SOAK_FRAMES=10000 and `pytest -s` make it a long run, and print its figures."""

import itertools
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from support.ros_robot import as_text, values
from support.ros_sensors import batches
from support.streams import LIDAR_TO_CAMERA, MS, START

from sceneflow_perception.isolation import NodeProcess
from sceneflow_perception.stream.messages import rclpy_messages, stamp_ns, time_ns
from sceneflow_perception.stream.outputs import output_types

FRAMES = int(os.environ.get("SCENEFLOW_SOAK_FRAMES", 300))
FATES = ("results published", "frames dropped", "frames failed", "images not needed", "images late or repeated")


def with_faults(index, batch):
    info, (_, image), points = batch
    if index % 97 == 50:
        return [info, ("image", replace(image, data=image.data[:100])), points]
    if index % 89 == 40:
        return [info, ("image", replace(image, data=np.zeros_like(image.data))), points]
    if index % 79 == 20:
        return [info, ("image", image), ("points", replace(points[1], width=0, data=points[1].data[:0]))]
    if index % 83 == 30:
        return [*batch, ("image", image)]
    return batch[:2] if 100 <= index % 500 < 120 else batch


def is_near(results, index):
    """A sender that ran on while the node was starved of CPU would overflow DDS's queues, where nothing counts."""
    return index - ((stamp_ns(results[-1]) - START) // (100 * MS) if results else 0) < 20


def delivered(robot):
    """A stamp for each result. One without a sweep has only an interval, which ends with no cloud's."""
    clouds = {stamp_ns(each) for each in list(robot.heard["scene_flow"])}
    intervals = list(robot.heard["interval"])
    return clouds | {stamp_ns(each) for each in intervals if time_ns(each.time_ref) - 100 * MS not in clouds}


def latencies(robot, name):
    """Milliseconds in each of the diagnostics so far."""
    reports = [values(each.status[0]) for each in list(robot.heard["diagnostics"])]
    return [int(report[name]) for report in reports if name in report]


def resident_megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def test_every_frame_is_published_or_counted(robot):
    node = robot.run(NodeProcess.flow_node("camlidar", {"lidar_to_camera": as_text(LIDAR_TO_CAMERA)}))
    robot.listen("interval", output_types("camlidar")["interval"], "/camlidar_flow/interval")
    robot.listen("scene_flow", output_types("camlidar")["scene_flow"], "/camlidar_flow/scene_flow")
    for name, kind in output_types("camlidar").items():  # outputs are built only for a listener
        robot.node.create_subscription(
            rclpy_messages().message_class(kind), f"/camlidar_flow/{name}", lambda _: None, 1, raw=True
        )
    sensors = batches()
    robot.connect(next(sensors))
    images, memory = 0, []
    for index, batch in enumerate(itertools.islice(sensors, FRAMES)):
        robot.send(batch := with_faults(index, batch))
        images += sum(topic == "image" for topic, _ in batch)
        if index % 3 == 2:  # three frames for each that the node gets through
            known, deadline = len(robot.heard["interval"]), time.monotonic() + 0.1
            while len(robot.heard["interval"]) == known and time.monotonic() < deadline:
                time.sleep(0.001)
        robot.wait(partial(is_near, robot.heard["interval"], index), "to catch up")
        if index % (FRAMES // 10) == FRAMES // 10 - 1 and Path("/proc").exists():
            memory.append(round(resident_megabytes(node.process)))

    def settled(status):
        return values(status)["images received"] == str(images) and values(status)["frames in progress"] == "0"

    counts = values(robot.next_status(settled))
    typical = [int(np.median(part)) for part in np.array_split(latencies(robot, "latency (ms)"), 10) if len(part)]
    print(f"\n{counts}\nat each tenth, resident MB: {memory}, median latency in ms: {typical}")
    print(f"worst latency: {max(latencies(robot, 'worst latency (ms)'))} ms")
    frames = images + int(counts["sweeps without an image"])
    assert 0 <= frames - sum(int(counts[name]) for name in (*FATES, "bad messages")) <= 1  # one may await its sweep
    assert int(counts["frames dropped"]) > 0 and int(counts["bad messages"]) > 0
    robot.wait(lambda: len(delivered(robot)) == int(counts["results published"]) > 0, "to deliver")
    if FRAMES >= 5000 and memory:
        assert max(memory) < 1.05 * memory[0]
        assert typical[-1] < 3 * max(typical[:3])  # a queue that grew would make it many times as long

from dataclasses import replace

import numpy as np
import pytest
from support.streams import CAMERA, MS, START, build, cloud, pipeline_for

from sceneflow_perception.stream.health import BAD, ERROR, OK, WARN
from sceneflow_perception.stream.pairing import LATE, UNUSED

PIXELS, POINTS = np.zeros((2, 2, 3), np.uint8), np.ones((1, 3))


class Robot:
    """Feeds an intake on a clock of its own, and asks for a report every second as a node does."""

    def __init__(self, **settings):
        self.now, self.tick, self.windows, self.logged = 0.0, 0, 0, []
        self.pipeline = pipeline_for(clock=lambda: self.now, **settings)
        self.pipeline.health.report()

    def run(
        self, seconds, without=(), publishers=None, slowdown=1, image=int, points=int, info=lambda message: message
    ):
        """`image` and `points` turn the true time into the sensor's stamp."""
        for _ in range(seconds):
            for _ in range(10):
                self.tick += 1
                self.now += 0.1 * slowdown
                time = START + self.tick * 100 * MS
                header = build.header(image(time), "camera")
                messages = {
                    "camera_info": info(build.camera_info(header, CAMERA)),
                    "points": cloud(points(time), POINTS),
                    "image": build.image(header, PIXELS, "rgb8"),
                }
                for role in [role for role in messages if role not in without]:
                    self.windows += len(self.pipeline.intake.add(role, messages[role]))
            report = self.pipeline.health.report(publishers)
            self.logged += report.fresh
        return report


@pytest.mark.parametrize("slowdown", [0.3, 1, 5])
def test_a_sound_robot_has_figures_and_no_problem_at_any_playback_rate(slowdown):
    robot = Robot()
    report = robot.run(9, slowdown=slowdown, points=lambda time: time + 10 * MS)
    assert (report.level, robot.logged) == (OK, [])
    assert (report.values["estimator"], report.values["device"]) == ("geometric", "cpu")
    assert float(report.values["image rate (Hz)"]) == pytest.approx(10 / slowdown, abs=0.1)
    assert report.values["stamp gap (ms)"] == "10.0"
    assert robot.windows + sum(int(report.values[name]) for name in (UNUSED, LATE, BAD)) == 90


@pytest.mark.parametrize(
    ("fault", "explanation"),
    [
        ({"without": ["image"], "publishers": {"image": 0}}, "no publisher on /camera/image_raw; start the driver"),
        ({"without": ["image"], "publishers": {"image": 1}}, "no message on /camera/image_raw; check"),
        ({"without": ["camera_info"]}, "no CameraInfo"),
        ({"info": lambda info: replace(info, k=np.zeros(9), p=np.zeros(12))}, "calibration is empty"),
        ({"image": lambda _: 0}, "/camera/image_raw: its stamps are zero"),
        ({"points": lambda _: 0}, "/lidar/points: its stamps are zero"),
        ({"image": lambda _: START, "points": lambda _: START}, "repeats the stamp"),
        ({"points": lambda time: time + 37_000 * MS}, "37.00 s ahead of the camera's"),
        ({"points": lambda time: time - 3_600_000 * MS}, "`time_offset` to about 3600.00"),
        ({"image": lambda time: time * 7 - 6 * START, "without": ["points"]}, "images are 0.7 s apart"),
    ],
)
def test_silence_is_explained_within_five_seconds_and_logged_once(fault, explanation):
    robot = Robot()
    report = robot.run(4, **fault)
    assert report.level == ERROR
    assert explanation in report.problems[0]
    robot.run(4, **fault)
    assert any(explanation in line for line in robot.logged)
    assert len(robot.logged) == len(set(robot.logged)) <= 2


def test_stamps_that_never_match_are_explained():
    report = Robot(max_stamp_gap=0.01).run(4, points=lambda time: time + 30 * MS)
    assert (report.level, "+0.030 s off" in report.message) == (ERROR, True)


def test_a_lidar_that_stops_and_returns():
    robot = Robot()
    robot.run(2)
    report = robot.run(3, without=["points"])
    assert report.level == WARN
    assert "/lidar/points stopped 3 s ago" in report.message
    assert robot.run(1).level == OK
    assert robot.windows == 59


def test_a_camera_that_stalls_for_a_moment_is_not_taken_for_a_wrong_clock():
    robot = Robot()
    robot.run(3)
    robot.run(1, without=["image"])
    assert abs(robot.pipeline.health.skew) < 0.1


def test_drops_and_latency_are_reported():
    health = pipeline_for().health
    health.dropped(2)
    health.published(0.08)
    values = health.report().values
    assert (values["frames dropped"], values["results published"], values["latency (ms)"]) == ("2", "1", "80")

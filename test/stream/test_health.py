from dataclasses import replace

import numpy as np
import pytest
from support.streams import CAMERA, MS, START, build, cloud, drive, outcomes_of, pipeline_for

from sceneflow_perception.problems import ERROR, WARN
from sceneflow_perception.stream.arrivals import BAD, IMAGELESS, LATE, UNUSED
from sceneflow_perception.stream.health import Health
from sceneflow_perception.stream.input_check import DDS_PROFILE, Link

PIXELS, POINTS = np.zeros((2, 2, 3), np.uint8), np.ones((1, 3))


class Robot:
    """Feeds a synchroniser on a clock of its own, and asks for a report every second as a node does."""

    def __init__(self, **settings):
        self.now, self.tick, self.windows, self.codes = 0.0, 0, 0, set()
        self.pipeline = pipeline_for(clock=lambda: self.now, **settings)
        self.health = Health(self.pipeline)
        self.health.report()

    def run(
        self,
        seconds,
        without=(),
        links=None,
        slowdown=1,
        image=int,
        points=int,
        info=lambda message: message,
        back=None,
        image_every=1,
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
                if back:
                    messages["image/back"] = build.image(build.header(back(time), "back"), PIXELS, "rgb8")
                if self.tick % image_every:
                    del messages["image"]
                for role in [role for role in messages if role not in without]:
                    self.windows += len(self.pipeline.synchroniser.add(role, messages[role]))
            report = self.health.report(links)
            self.codes |= {problem.code for problem in report.problems}
        return report


@pytest.mark.parametrize("slowdown", [0.3, 1, 5])
def test_a_sound_robot_has_figures_and_no_problem_at_any_playback_rate(slowdown):
    robot = Robot()
    report = robot.run(9, slowdown=slowdown, points=lambda time: time + 10 * MS)
    assert robot.codes == set()
    assert (report.values["estimator"], report.values["device"]) == ("geometric", "cpu")
    assert float(report.values["image rate (Hz)"]) == pytest.approx(10 / slowdown, abs=0.1)
    assert report.values["stamp gap (ms)"] == "10.0"
    assert robot.windows + sum(int(report.values[name]) for name in (UNUSED, LATE, BAD)) == 90


@pytest.mark.parametrize(
    ("fault", "explanation"),
    [
        ({"without": ["image"], "links": {"image": Link(0)}}, "no publisher on /camera/image_raw; start the driver"),
        ({"without": ["image"], "links": {"image": Link(1)}}, "no message on /camera/image_raw; check"),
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
def test_silence_is_explained_within_five_seconds_under_a_steady_code(fault, explanation):
    robot = Robot(coverage="camera")
    report = robot.run(4, **fault)
    assert report.problems[0].level == ERROR
    assert explanation in report.problems[0].text
    assert robot.run(4, **fault).problems[0].code == report.problems[0].code
    assert len(robot.codes) <= 2


def test_stamps_that_never_match_are_explained():
    report = Robot(max_stamp_gap=0.01).run(4, points=lambda time: time + 30 * MS)
    assert (report.problems[0].level, "+0.030 s off" in report.problems[0].text) == (ERROR, True)


@pytest.mark.parametrize(
    "fault",
    [
        {"without": ["image"], "links": {"image": Link(1, best_effort=True)}},
        {"without": ["points"], "links": {"points": Link(1, best_effort=True)}},
        {"links": {"points": Link(1, best_effort=True, losing=True)}},
    ],
)
def test_lost_best_effort_messages_are_named_with_the_dds_profile(fault):
    (problem,) = Robot().run(4, **fault).problems
    assert (
        "best-effort messages" in problem.text
        and "being lost" in problem.text
        and "check its driver" not in problem.text
    )
    assert str(DDS_PROFILE) in problem.text and DDS_PROFILE.is_file()


def test_a_sound_best_effort_link_is_no_problem():
    assert Robot().run(4, links=dict.fromkeys(("image", "points"), Link(1, best_effort=True))).problems == []


def test_a_lidar_that_stops_and_returns():
    robot = Robot()
    robot.run(2)
    (problem,) = robot.run(3, without=["points"]).problems
    assert problem.level == WARN
    assert "/lidar/points stopped 3 s ago" in problem.text
    assert robot.run(1).problems == []
    assert robot.windows == 59


def test_a_camera_that_stops_is_a_warning_and_its_sweeps_are_counted():
    robot = Robot()
    robot.run(2)
    report = robot.run(3, without=["image"])
    assert [(problem.code, problem.level) for problem in report.problems] == [("silent_image", WARN)]
    assert (robot.windows, report.values[IMAGELESS], report.values["sweeps received"]) == (49, "30", "50")


def test_a_throttled_camera_is_slow_and_is_not_said_to_be_lost():
    robot, links = Robot(), {"image": Link(1, best_effort=True)}
    (problem,) = robot.run(5, links=links, image_every=10).problems
    assert problem.code == "slow_camera" and "If that is higher already" in problem.text
    assert robot.codes == {"slow_camera"} and robot.windows == 49


def test_a_further_camera_that_is_silent_or_on_another_clock_is_named():
    robot = Robot(other_images="/back/image_raw")
    assert {problem.code for problem in robot.run(3).problems} == {"silent_image/back", "silent_camera_info/back"}
    robot.pipeline.synchroniser.add("camera_info/back", build.camera_info(build.header(0, "back"), CAMERA))
    assert [problem.code for problem in robot.run(4, back=lambda time: time + 9000 * MS).problems] == ["unpaired/back"]
    assert robot.run(2, back=int).problems == []


def test_a_lidar_alone_misses_neither_a_camera_nor_odometry():
    robot = Robot(mode="lidar")
    report = robot.run(4, without=["image", "camera_info"], links={"odom": Link(0)})
    assert (robot.codes, robot.windows, "images received" in report.values) == (set(), 39, False)


def test_a_camera_that_stalls_for_a_moment_is_not_taken_for_a_wrong_clock():
    robot = Robot()
    robot.run(3)
    robot.run(1, without=["image"])
    assert abs(robot.pipeline.synchroniser.arrivals.clock_offset) < 0.1


def test_drops_and_latency_are_reported():
    health = Health(pipeline := pipeline_for())
    health.dropped()
    health.dropped()
    health.processed(*outcomes_of(drive(2), pipeline), latency=0.08)
    values = health.report().values
    assert (values["frames dropped"], values["results published"], values["latency (ms)"]) == ("2", "1", "80")

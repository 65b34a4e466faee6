"""What is wrong with the messages as they arrive: the cause and the remedy of silence."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sceneflow_perception.problems import ERROR, WARN, Problem
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.arrivals import SILENCE, Arrivals
from sceneflow_perception.stream.calibration_files.given import GivenCalibration
from sceneflow_perception.stream.settings import Settings, role_of, split_role
from sceneflow_perception.timeline import MAX_DELAY_NS, MAX_INTERVAL_NS

DDS_PROFILE = Path(__file__).parents[1] / "ros" / "fastdds.xml"
MEMORY = 5.0  # seconds for which a passing fault stays in the report
_LARGE = ("image", "points")
_LEAST_RATE = 1e9 / MAX_INTERVAL_NS
_DDS_REMEDY = (
    f"publish them reliable, or start the driver with the DDS profile FASTRTPS_DEFAULT_PROFILES_FILE={DDS_PROFILE}"
    " (between machines, or with Cyclone DDS, raise net.core.rmem_max)"
)


class Link(NamedTuple):
    """What the middleware knows of a live input."""

    publishers: int
    best_effort: bool = False
    losing: bool = False
    """Whether it has lately reported messages as lost."""


class InputCheck:
    """It only reads `arrivals`. Call it on the thread that adds to them."""

    def __init__(self, arrivals: Arrivals, settings: Settings, topics: Mapping[str, str]) -> None:
        self._arrivals, self._inputs, self._settings, self._topics = arrivals, arrivals.inputs, settings, topics
        self._described = GivenCalibration(settings, topics.get("image", "")).cameras  # they need no CameraInfo
        self._started: float | None = None

    def problems(self, links: Mapping[str, Link] | None = None) -> list[Problem]:
        """Those that stand now."""
        now = self._arrivals.clock()
        self._started = now if self._started is None else self._started
        if now - self._started < SILENCE:
            return list(self._faults(now))
        links = links or {}
        found = {
            role: self._loss(role, links.get(role), now) or self._silence(role, links.get(role), now)
            for role in self._needed()
        }
        others = [role for role in found if role != "image" and split_role(role)[0] in _LARGE and not found[role]]
        slow = [self._slow(role, links.get(role), now) or self._unpaired_other(role, now) for role in others]
        timing = () if found.get("image") else self._timing(links, now)
        return [*filter(None, [*found.values(), *slow]), *timing, *self._faults(now)]

    def unpaired(self, camera: str = FIRST_CAMERA) -> Problem:
        if camera != FIRST_CAMERA:
            topic = self._topic(role_of("image", camera))
            return Problem(
                role_of("unpaired", camera), f"no image on {topic} has a sweep near its stamp; check its clock"
            )
        gap, settings = self._arrivals.nearest_gap, self._settings
        text = f"no image and sweep have matching stamps (the LiDAR's are about {gap:+.3f} s off)"
        other = "raise `max_stamp_gap`" if abs(gap) > settings.max_stamp_gap else "`sync` to nearest"
        return Problem("unpaired", f"{text}; set `time_offset` to {settings.time_offset - gap:.3f}, or {other}", ERROR)

    def _topic(self, role: str) -> str:
        return self._topics.get(role, role)

    def _needed(self) -> list[str]:
        """The sensors, and the CameraInfo that has not come yet. Odometry is optional."""
        cameras = self._settings.cameras
        infos = [role_of("camera_info", name) for name in cameras if name not in self._described]
        sensors = [role_of("image", name) for name in cameras] + ["points"] * ("points" in self._settings.inputs)
        sensors += [role for role in self._topics if role.startswith("points/")]
        return sensors + [role for role in infos if not self._inputs[role].count]

    def _meanwhile(self, role: str, now: float) -> str:
        """What goes on without an input, if anything does."""
        other = self._inputs["image" if role == "points" else "points"]
        lidars = [each for name, each in self._inputs.items() if name != role and split_role(name)[0] == "points"]
        others_run = any(each.quiet_for(now) < SILENCE and not each.faulty for each in lidars)
        if split_role(role)[0] == "points" and others_run and self._inputs["points"].count:
            return " (the other LiDARs go on)"
        if role.startswith("points/"):
            return ""
        if other.quiet_for(now) >= SILENCE or (role in ("image", "camera_info") and self._settings.needs_images):
            return ""
        return " (meanwhile there is optical flow only)" if role == "points" else " (the LiDAR goes on without it)"

    def _loss(self, role: str, link: Link | None, now: float) -> Problem | None:
        if not (split_role(role)[0] in _LARGE and link and link.best_effort and link.publishers and link.losing):
            return None
        text = f"large best-effort messages on {self._topic(role)} are being lost on their way; {_DDS_REMEDY}"
        return Problem(f"lost_{role}", text, ERROR if self._inputs[role].rate(now) < _LEAST_RATE else WARN)

    def _faults(self, now: float) -> Iterator[Problem]:
        for role, source in self._inputs.items():
            if source.faulty or (source.fault and now - source.fault_time < MEMORY):
                blocking = source.faulty and role in (*_LARGE, "camera_info")
                yield Problem(f"bad_{role}", f"{self._topic(role)}: {source.fault}", ERROR if blocking else WARN)
            if source.repeats_stamp:
                text = f"{self._topic(role)} repeats the stamp {source.stamps_ns[-1] / 1e9:.3f}; check its clock"
                yield Problem(f"stuck_{role}", f"{text}, and that /clock runs if it uses simulated time", ERROR)

    def _silence(self, role: str, link: Link | None, now: float) -> Problem | None:
        topic, quiet = self._topic(role), self._inputs[role].quiet_for(now)
        if quiet < SILENCE:
            return None
        code, text = (
            "silent",
            f"{topic} stopped {quiet:.0f} s ago" if self._inputs[role].count else f"no message on {topic}",
        )
        if link and link.publishers == 0:
            kind, name = split_role(role)
            setting = "other_points" if kind == "points" else "other_images"
            remedy = f"check `{setting}`" if name else f"remap `{role}` to its topic"
            code, text = "absent", f"no publisher on {topic}; start the driver, or {remedy}"
        elif link and link.best_effort and split_role(role)[0] in _LARGE:
            text += f": if its driver runs, its large best-effort messages are being lost; {_DDS_REMEDY}"
        else:
            text += "; check its driver and the link to it"
        if role == "camera_info":
            text = f"no CameraInfo: {text}, or set `calibration` to a file"
        meanwhile = self._meanwhile(role, now)
        return Problem(f"{code}_{role}", text + meanwhile, WARN if meanwhile and role != "camera_info" else ERROR)

    def _slow(self, role: str, link: Link | None, now: float) -> Problem | None:
        steps = self._inputs[role].steps
        if len(steps) < 2 or min(steps) <= MAX_INTERVAL_NS / 1e9:
            return None
        kind, camera = split_role(role)
        things, sensor, code = (
            ("sweeps", "LiDAR", "slow_lidar") if kind == "points" else ("images", "camera", "slow_camera")
        )
        text = f"{things} are {min(steps):.1f} s apart, and results need under {MAX_INTERVAL_NS / 1e9} s"
        text = f"{camera and camera + ': '}{text}; raise the {sensor}'s rate"
        if link and link.best_effort:
            text += f". If that is higher already, its large best-effort messages are being lost; {_DDS_REMEDY}"
        meanwhile = self._meanwhile(role, now)
        return Problem(role_of(code, camera), text + meanwhile, WARN if meanwhile else ERROR)

    def _unpaired_other(self, role: str, now: float) -> Problem | None:
        name, sensors = split_role(role)[1], (self._inputs[role], self._inputs["points"])
        if (
            not name
            or role.startswith("points")
            or any(each.quiet_for(now) > SILENCE / 2 or each.faulty for each in sensors)
        ):
            return None
        since = max(self._arrivals.others_paired_at.get(name, 0.0), *(each.alive_since for each in sensors))
        return self.unpaired(name) if now - since > SILENCE else None

    def _timing(self, links: Mapping[str, Link], now: float) -> Iterator[Problem]:
        camera, lidar = self._inputs["image"], self._inputs["points"]
        if slow := self._slow("image", links.get("image"), now):
            yield slow
            return
        sound = all(
            each.quiet_for(now) < SILENCE / 2 and not (each.faulty or each.repeats_stamp) for each in (camera, lidar)
        )
        if len(self._arrivals.clock_offsets) < 3 or not sound:
            return
        unpaired = now - max(self._arrivals.paired_at, camera.alive_since, lidar.alive_since) > SILENCE
        if abs(offset := self._arrivals.clock_offset) > self._settings.max_delay:
            yield Problem("clock_offset", clock_advice(offset, self._settings), ERROR if unpaired else WARN)
        elif unpaired:
            yield self.unpaired()


def clock_advice(offset: float, settings: Settings) -> str:
    """`offset` is how far the LiDAR's stamps, with `time_offset` added, are ahead of the camera's."""
    cause = f"the LiDAR's stamps are {abs(offset):.2f} s {'ahead of' if offset > 0 else 'behind'} the camera's"
    remedy = f"put both on one clock or set `time_offset` to about {settings.time_offset - offset:.2f}"
    if Settings.max_delay < abs(offset) <= MAX_DELAY_NS / 1e9:
        return f"{cause}; {remedy}, or raise `max_delay` if that is a delay in transport"
    return f"{cause}; {remedy}"

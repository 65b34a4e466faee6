"""What `sceneflow doctor` finds: a replay's checks, the calibration as measured, and the LiDAR drawn over the image."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sceneflow_perception.calibration.estimate import CalibrationEstimate
from sceneflow_perception.drawing.overlays import draw_label, draw_points
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import Frame
from sceneflow_perception.geometry import rigid
from sceneflow_perception.imaging import grey, is_blank
from sceneflow_perception.io.calibration_survey import CalibrationSurvey, CameraFinding
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.problems import ERROR, Problem
from sceneflow_perception.rigid_scene.repeats import same_image
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.arrivals import BAD, IMAGELESS, LATE, LATE_SWEEPS
from sceneflow_perception.stream.observation import CameraView, Observation
from sceneflow_perception.stream.pairing import Capture
from sceneflow_perception.stream.settings import role_of
from sceneflow_perception.stream.synchroniser import Captures

JSON_VERSION = 1
_INSPECTIONS = 20  # windows that are decoded, spread over the recording


@dataclass(frozen=True)
class Diagnosis:
    facts: dict[str, str]
    problems: list[Problem]
    """Worst first."""
    overlay: np.ndarray | None
    """RGB, the cameras one below the other; None without an image and a sweep that belong together."""
    cameras: list[CameraFinding]
    """Those that go with a LiDAR."""

    def json(self, notes: Sequence[str] = ()) -> str:
        """`notes` are the recording's."""
        cameras = {each.name: each.as_json() for each in self.cameras}
        first = cameras.pop(FIRST_CAMERA, CameraFinding("", CalibrationEstimate(), ("", ""), None, None).as_json())
        problems = [
            {"code": each.code, "level": "error" if each.level == ERROR else "warning", "text": each.text}
            for each in (*self.problems, *(Problem("recording", note) for note in notes))
        ]
        content = {
            "version": JSON_VERSION,
            **first,
            "other_cameras": cameras,
            "problems": problems,
            "facts": self.facts,
        }
        return json.dumps(content, indent=2, allow_nan=False) + "\n"


def diagnose(replay: Replay, progress: bool = False) -> Diagnosis:
    return _Examination(replay).run(progress)


class _Examination:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._shown: dict[str, Observation] = {}  # by camera
        self._swept: Observation | None = None
        self._calibration = CalibrationSurvey(replay.pipeline)

    def run(self, progress: bool) -> Diagnosis:
        replay, windows, full = self._replay, 0, 0
        replay.note(replay.survey.problems)
        stride = max(1, replay.recording.topics[replay.topics[replay.lead]].count // _INSPECTIONS)
        for window in replay.windows(progress):
            complete = "points" not in replay.settings.inputs or all(capture.cloud is not None for capture in window)
            pictured = any(capture.image is not None for capture in window)
            if windows % stride == 0 or (complete and not full) or (pictured and FIRST_CAMERA not in self._shown):
                self._inspect(window)
            self._calibration.add(window)
            windows, full = windows + 1, full + complete
        if "image" in replay.topics and not self._shown and (image := replay.recording.first(replay.topics["image"])):
            self._inspect((Capture(0, None), Capture(replay.survey.start_ns, image)))  # none has found a sweep
        if not full and all(problem.level < ERROR for problem in replay.problems.values()):
            replay.note([Problem("no_result", replay.explain_silence(), ERROR)])
        cameras = [
            self._calibration.finding(name, seen.views[name], seen.cloud_frame or "")
            for name, seen in sorted(self._shown.items())
            if seen.views[name].share_in_view is not None
        ]
        replay.note(problem for camera in cameras for problem in camera.problems())
        facts = self._facts(windows, full) | {name: text for each in cameras for name, text in each.facts().items()}
        replay.note(self._calibration.problems({name: seen.views[name] for name, seen in self._shown.items()}))
        problems = sorted(replay.problems.values(), key=lambda problem: -problem.level)
        return Diagnosis(facts, problems, self._overlay(), cameras)

    def _inspect(self, window: Captures) -> None:
        try:
            earlier, seen = (self._replay.pipeline.decoder.decode(capture) for capture in window[-2:])
        except SceneFlowError as error:
            self._replay.note([Problem("no_result", str(error), ERROR)])
            return
        problems = [*earlier.problems, *seen.problems] if window[-2].image or window[-2].cloud else []
        for name, view in seen.views.items():
            image, before, named = view.image(), earlier.views.get(name), name and f"{name}: "
            if blank := is_blank(grey(image)):
                text = "some images are blank; check the lens cap and the exposure"
                problems.append(Problem(role_of("blank_image", name), named + text))
            elif before and same_image(Frame(0, before.image()), Frame(0, image)):
                text = "some images repeat the previous one exactly; check the camera driver"
                problems.append(Problem(role_of("frozen_camera", name), named + text))
            best = self._shown[name].views[name].share_in_view or 0 if name in self._shown else None
            if best is None or (not blank and (view.share_in_view or 0) > 2 * best):
                self._shown[name] = seen
        for name in earlier.views:  # a slow camera's images may all fall on these
            self._shown.setdefault(name, earlier)
        if seen.sweep and len(seen.sweep.points):
            self._swept = self._swept or seen
            if earlier.sweep and np.array_equal(earlier.sweep.points, seen.sweep.points):
                text = "some sweeps repeat the previous one exactly; check the LiDAR driver"
                problems.append(Problem("frozen_lidar", text))
        self._replay.note(problems)

    def _facts(self, windows: int, full: int) -> dict[str, str]:
        facts = {role: self._describe_topic(topic) for role, topic in self._replay.topics.items()}
        for name, shown in self._shown.items():
            facts |= {role_of(fact, name): text for fact, text in _describe_camera(shown.views[name]).items()}
        if (seen := self._swept) and seen.sweep:
            view = self._shown[FIRST_CAMERA].first if FIRST_CAMERA in self._shown else None
            share = f" {100 * view.share_in_view:.1f} % in view," if view and view.share_in_view is not None else ""
            timed = "deskewed by time" if isinstance(seen.point_times, np.ndarray) else "not deskewed"
            timed = "deskewed by its driver" if self._replay.pipeline.estimator.sweeps_come_deskewed else timed
            facts["LiDAR"] = f"{len(seen.sweep.points):,} points,{share} {timed}, frame {seen.cloud_frame!r}"
            facts["odometry"] = "none for the LiDAR's frame" if seen.pose is None else "serves as a prior"
        arrivals = self._replay.pipeline.synchroniser.arrivals
        if arrivals.pair_gaps:
            facts["stamp gap (ms)"] = f"{statistics.median(arrivals.pair_gaps) * 1e3:.1f}"
        camera, lidar = ("image" in self._replay.topics, "points" in self._replay.topics)
        counted = {LATE: camera, LATE_SWEEPS: lidar, IMAGELESS: camera and lidar, BAD: True}
        facts |= {name: str(arrivals.counts[name]) for name, applies in counted.items() if applies}
        if all(problem.level < ERROR for problem in self._replay.problems.values()):
            short = f", {windows - full} of them short of a sweep" if full < windows else ""
            facts["results to expect"] = f"{windows}{short}"
        return facts

    def _describe_topic(self, topic: str) -> str:
        count, steps = self._replay.recording.topics[topic].count, np.diff(self._replay.stamps[topic])
        text = f"{topic}, {count} message{'s' * (count != 1)}"
        if (forward := steps[steps > 0]).size:
            text += f", {1e9 / statistics.median(forward):.1f} Hz, longest pause {forward.max() / 1e9:.2f} s"
        return text

    def _overlay(self) -> np.ndarray | None:
        pictures = []
        for name, seen in sorted(self._shown.items()):
            if seen.sweep is not None:
                view = seen.views[name]
                points = rigid.apply(view.cloud_to_camera, seen.sweep.points)
                pictures.append(picture := draw_points(view.image(), view.rectifier.camera, points))
                label = name or "LiDAR depth, red near and blue far: colours should change at the edges of objects"
                draw_label(picture, label)
        width = max((picture.shape[1] for picture in pictures), default=0)
        padded = [np.pad(picture, ((0, 0), (0, width - picture.shape[1]), (0, 0))) for picture in pictures]
        return np.vstack(padded) if padded else None


def _describe_camera(view: CameraView) -> dict[str, str]:
    camera, raw = view.rectifier.camera, view.rectifier.calibration.raw_matrix is not None
    facts = {
        "camera": f"{camera.width}x{camera.height}, fx {camera.fx:.1f}, fy {camera.fy:.1f},"
        f" frame {view.camera_frame!r}, {'raw images that will be rectified' if raw else 'rectified images'}"
    }
    if view.share_in_view is not None:
        right, down, ahead = view.cloud_to_camera[:3, 3]
        facts["extrinsics"] = (
            f"from the camera, the LiDAR is {ahead:+.2f} m ahead, {-right:+.2f} m left and {-down:+.2f} m up"
        )
    return facts

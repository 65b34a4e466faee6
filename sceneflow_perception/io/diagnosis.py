"""What `sceneflow doctor` finds: a replay's checks without its estimator, and the LiDAR drawn over the image."""

import statistics
from dataclasses import dataclass

import numpy as np

from sceneflow_perception.drawing.overlays import draw_label, draw_points
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.imaging import grey, is_blank
from sceneflow_perception.io.replay import Replay
from sceneflow_perception.problems import ERROR, Problem
from sceneflow_perception.rigid_scene.repeats import same_image, same_sweep
from sceneflow_perception.stream.arrivals import BAD, LATE
from sceneflow_perception.stream.observation import Observation
from sceneflow_perception.stream.synchroniser import Captures

_INSPECTIONS = 20  # windows that are decoded, spread over the recording


@dataclass(frozen=True)
class Diagnosis:
    facts: dict[str, str]
    problems: list[Problem]
    """Worst first."""
    overlay: np.ndarray | None
    """RGB; None without an image and a sweep that belong together."""


def diagnose(replay: Replay, progress: bool = False) -> Diagnosis:
    return _Examination(replay).run(progress)


class _Examination:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._shown: Observation | None = None

    def run(self, progress: bool) -> Diagnosis:
        replay, windows, full = self._replay, 0, 0
        replay.note(replay.survey.problems)
        stride = max(1, replay.recording.topics[replay.topics["image"]].count // _INSPECTIONS)
        for window in replay.windows(progress):
            complete = "points" not in replay.settings.inputs or all(capture.cloud is not None for capture in window)
            if windows % stride == 0 or (complete and not full):
                self._inspect(window)
            windows, full = windows + 1, full + complete
        if not full and all(problem.level < ERROR for problem in replay.problems.values()):
            replay.note([Problem("no_result", replay.explain_silence(), ERROR)])
        problems = sorted(replay.problems.values(), key=lambda problem: -problem.level)
        return Diagnosis(self._facts(windows, full), problems, self._overlay())

    def _inspect(self, window: Captures) -> None:
        try:
            earlier, seen = (self._replay.pipeline.decoder.decode(capture) for capture in window[-2:])
        except SceneFlowError as error:
            self._replay.note([Problem("no_result", str(error), ERROR)])
            return
        problems = list(seen.problems)
        if blank := is_blank(grey(seen.frame.image)):
            problems.append(Problem("blank_image", "some images are blank; check the lens cap and the exposure"))
        elif same_image(earlier.frame, seen.frame):
            problems.append(
                Problem("frozen_camera", "some images repeat the previous one exactly; check the camera driver")
            )
        if seen.share_in_view and same_sweep(earlier.frame, seen.frame):
            problems.append(
                Problem("frozen_lidar", "some sweeps repeat the previous one exactly; check the LiDAR driver")
            )
        self._replay.note(problems)
        if self._shown is None or (not blank and (seen.share_in_view or 0) > 2 * (self._shown.share_in_view or 0)):
            self._shown = seen

    def _facts(self, windows: int, full: int) -> dict[str, str]:
        facts = {role: self._describe_topic(topic) for role, topic in self._replay.topics.items()}
        if (seen := self._shown) is not None:
            camera, raw = seen.rectifier.camera, seen.rectifier.calibration.raw_matrix is not None
            facts["camera"] = (
                f"{camera.width}x{camera.height}, fx {camera.fx:.1f}, fy {camera.fy:.1f}, frame {seen.camera_frame!r},"
                f" {'raw images that will be rectified' if raw else 'rectified images'}"
            )
            if seen.frame.points is not None and seen.share_in_view is not None:
                (right, down, ahead), timed = (
                    seen.cloud_to_camera[:3, 3],
                    isinstance(seen.frame.point_times, np.ndarray),
                )
                facts["LiDAR"] = (
                    f"{len(seen.frame.points):,} points, {100 * seen.share_in_view:.1f} % in view,"
                    f" {'deskewed by time' if timed else 'not deskewed'}, frame {seen.cloud_frame!r}"
                )
                facts["extrinsics"] = (
                    f"from the camera, the LiDAR is {ahead:+.2f} m ahead, {-right:+.2f} m left and {-down:+.2f} m up"
                )
        arrivals = self._replay.pipeline.synchroniser.arrivals
        if arrivals.pair_gaps:
            facts["stamp gap (ms)"] = f"{statistics.median(arrivals.pair_gaps) * 1e3:.1f}"
        facts |= {name: str(arrivals.counts[name]) for name in (LATE, BAD)}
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
        seen = self._shown
        if seen is None or seen.frame.points is None or seen.cloud_frame is None:
            return None
        picture = draw_points(seen.frame.image, seen.rectifier.camera, seen.frame.points)
        draw_label(picture, "LiDAR depth, red near and blue far: colours should change at the edges of objects")
        return picture

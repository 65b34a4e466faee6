"""A recording through the pipeline: every frame, in constant memory."""

import heapq
import logging
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import nullcontext

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.discovery import find_topics, implied_settings
from sceneflow_perception.io.recording import Record, Recording
from sceneflow_perception.io.survey import Survey
from sceneflow_perception.stream.health import ERROR, Problem, clock_advice
from sceneflow_perception.stream.intake import Window
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.stream.pipeline import Pipeline
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings

logger = logging.getLogger(__name__)

HOLD_NS = 350_000_000  # a message may be recorded this late and still take its place
_PATIENCE = 50  # windows that may fail before the first good one, until the set-up is held to be wrong


class Replay:
    """One pass over a recording. `chosen` names topics by role, where discovery should not decide.

    with open_recording(path) as recording:
        for result in Replay(recording, Settings(estimator="geometric")).results():
            ...
    """

    def __init__(
        self, recording: Recording, settings: Settings, chosen: Mapping[str, str | None] | None = None
    ) -> None:
        chosen = dict(chosen or {})
        if settings.camera_height and chosen.get("odom") is None:
            chosen["odom"] = ""  # the user has said where the scale comes from
        self.recording = recording
        self.settings = implied_settings(recording, settings)
        self.topics = find_topics(recording, settings.mode, chosen, calibrated=bool(settings.calibration))
        self._now = 0.0
        self.pipeline = Pipeline(self.settings, self.topics, hold_ns=HOLD_NS, clock=lambda: self._now)
        self.survey = Survey(recording, self.topics, self.settings, self.pipeline.rig)
        self.pipeline.intake.expect_delay(max(0.0, -self.survey.skew))
        self.problems: dict[str, Problem] = {}
        """Each kind of problem met so far."""
        self.scale_sources: Counter[str] = Counter()
        """How many results took their scale from where."""
        self._frames_with: Counter[str] = Counter()

    @property
    def notes(self) -> list[str]:
        """What a reader of the results should know."""
        return [*self.recording.notes, *self.pipeline.warnings, *map(self.describe, self.problems.values())]

    def describe(self, problem: Problem) -> str:
        frames = self._frames_with[problem.key]
        return problem.text + (f" ({frames} frame{'s' * (frames > 1)})" if frames else "")

    def results(
        self, progress: bool = False, on_record: Callable[[Record], None] | None = None
    ) -> Generator[Result, None, None]:
        """Raises SceneFlowError if the recording gives no full result. `on_record` sees every input message."""
        for problem in self.survey.problems:
            if problem.level == ERROR:
                raise SceneFlowError(problem.text)
        for warning in self.pipeline.warnings:
            logger.warning("%s", warning)
        self.note(self.survey.problems, log=True)
        worker, good, failures = self.pipeline.worker, False, 0
        for window in self.windows(progress, on_record, log=True):
            result = worker.process(window)
            errors = [problem for problem in worker.problems if problem.level == ERROR]
            self._frames_with.update(problem.key for problem in worker.problems)
            self.note(worker.problems, log=good or not errors)
            good |= result is not None and result.cloud_frame is not None and not errors
            if not good and errors and (failures := failures + 1) >= _PATIENCE:
                raise SceneFlowError(errors[0].text)
            if result is not None:
                self.scale_sources[result.flow.scale_source] += 1
                self.pipeline.health.published()
                yield result
        if not good:
            raise SceneFlowError(self.explain_silence())

    def windows(
        self, progress: bool = False, on_record: Callable[[Record], None] | None = None, log: bool = False
    ) -> Iterator[Window]:
        """The intake's half of `results`."""
        roles = {topic: role for role, topic in self.topics.items()}
        total, checked = self.recording.topics[self.topics["image"]].count, -float("inf")
        bar = tqdm(total=total, unit="image", disable=None if progress else True, leave=False)
        with bar, nullcontext() if bar.disable else logging_redirect_tqdm():
            for time_ns, record in self._records():
                self._now = time_ns / 1e9
                if on_record is not None:
                    on_record(record)
                yield from self.pipeline.intake.add(roles[record.topic], record.message)
                if roles[record.topic] in ("image", "points") and abs(self._now - checked) >= 1:
                    checked = self._now
                    self.note(self.pipeline.health.input_problems(), log)
                bar.update(roles[record.topic] == "image")
            yield from self.pipeline.intake.flush()
            self.note(self.pipeline.health.input_problems(), log)

    def note(self, problems: list[Problem], log: bool = False) -> None:
        for problem in problems:
            if problem.key not in self.problems:
                self.problems[problem.key] = problem
                if log:
                    logger.warning("%s", problem.text)

    def explain_silence(self) -> str:
        """The likeliest reason why there was no full result."""
        if errors := [problem for problem in self.problems.values() if problem.level == ERROR]:
            return errors[0].text
        if self.settings.mode == "camlidar" and not self.pipeline.health.has_paired:
            advice = clock_advice(self.survey.start_gap, self.settings.time_offset)
            return f"no image has a sweep within `max_stamp_gap`: {advice}"
        needed, image = self.pipeline.choice.window_size, self.recording.topics[self.topics["image"]]
        return (
            f"no result from the {image.count} images on {image.name}: {self.pipeline.choice.name} needs {needed} in a"
            " row with evenly rising stamps under 0.55 s apart; use a longer or faster recording"
        )

    def _records(self) -> Iterator[tuple[int, Record]]:
        if self.survey.recorded_in_step and not self.survey.skew:
            return ((record.time_ns, record) for record in self.recording.messages(set(self.topics.values())))
        return heapq.merge(*map(self._by_stamp, self.topics), key=lambda entry: entry[0])

    def _by_stamp(self, role: str) -> Iterator[tuple[int, Record]]:
        # Sweeps keep their lead over the images, so that the pipeline looks into it as a live node would.
        offset_ns = round((self.settings.time_offset - self.survey.skew) * 1e9) if role == "points" else 0
        for record in self.recording.messages([self.topics[role]]):
            stamped = getattr(record.message, "transforms", [record.message])
            yield max(map(stamp_ns, stamped), default=0) + offset_ns, record

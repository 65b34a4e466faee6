"""A recording through the pipeline: every frame, in constant memory."""

import heapq
import logging
import math
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from itertools import compress

import numpy as np
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.discovery import find_topics, implied_settings, with_calibration_located
from sceneflow_perception.io.recording import Record, Recording
from sceneflow_perception.io.seeking import LEAD_IN_NS, messages_since, seek_time
from sceneflow_perception.io.span import WHOLE, Span
from sceneflow_perception.io.survey import Survey
from sceneflow_perception.problems import ERROR, Problem
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.input_check import InputCheck
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.stream.pipeline import Pipeline
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.settings import Settings, role_of, split_role
from sceneflow_perception.stream.synchroniser import Captures
from sceneflow_perception.timeline import MAX_DELAY_NS

logger = logging.getLogger(__name__)

HOLD_NS = 350_000_000  # a message may be recorded this late and still take its place
_LONGEST_WITHOUT_IMAGE_NS = {"points": 350_000_000, "odom": MAX_DELAY_NS}
_PATIENCE = 50  # windows that may fail before the first good one, until the set-up is held to be wrong


class Replay:
    """One pass over a recording. `chosen` names topics by role, where discovery should not decide.

    The estimator sees only the frames of `span`. Earlier transforms, calibration and odometry still count.

    with open_recording(path) as recording:
        for result in Replay(recording, Settings(estimator="geometric")).results():
            ...
    """

    def __init__(
        self,
        recording: Recording,
        settings: Settings,
        chosen: Mapping[str, str | None] | None = None,
        span: Span = WHOLE,
    ) -> None:
        self.recording, self._span = recording, span
        self.topics = find_topics(recording, settings, chosen)
        self.settings = with_calibration_located(implied_settings(recording, settings))
        self.lead = "image" if "image" in self.topics else "points"
        """The role whose messages measure the progress."""
        self._now = 0.0
        self._checked = None if span.start else -math.inf  # when the inputs were; not before the span
        self.pipeline = Pipeline(self.settings, self.topics, clock=lambda: self._now)
        self.pipeline.geometry.uses_tf_odometry = (chosen or {}).get("odom") != ""
        self.survey = Survey(recording, self.topics, self.settings, self.pipeline.geometry)
        self.start_ns = self.survey.start_ns
        """The stamp at which the span starts. It is final once `on_record` is called."""
        self._listen()
        self.problems: dict[str, Problem] = {}
        """The first of each code."""
        self.scale_sources: Counter[str] = Counter()
        """How many results took their scale from where."""
        self.stamps = {topic: array("q") for topic in self.topics.values()}
        """Of each topic's messages so far."""
        self.frames_with: Counter[str] = Counter()
        """How many had a problem, by its code."""

    @property
    def notes(self) -> list[str]:
        """What a reader of the results should know."""
        return [*self.recording.notes, *self.pipeline.choice.warnings, *map(self.describe, self.problems.values())]

    def describe(self, problem: Problem) -> str:
        frames = self.frames_with[problem.code]
        return problem.text + (f" ({frames} frame{'s' * (frames > 1)})" if frames else "")

    def results(
        self, progress: bool = False, on_record: Callable[[Record], None] | None = None
    ) -> Generator[Result, None, None]:
        """Raises SceneFlowError if the recording gives no full result. `on_record` sees the span's input messages."""
        for problem in self.survey.problems:
            if self.survey.blocks(problem):
                raise SceneFlowError(problem.text)
        for warning in self.pipeline.choice.warnings:
            logger.warning("%s", warning)
        self.note(self.survey.problems, log=True)
        good, failures = False, 0
        for window in self.windows(progress, on_record, log=True):
            result, problems = self.pipeline.process(window)
            errors = list(filter(self.survey.blocks, problems))
            self.frames_with.update(problem.code for problem in problems)
            self.note(problems, log=good or not errors)
            good = good or (result is not None and not errors and self._is_full(result))
            if not good and errors and (failures := failures + 1) >= _PATIENCE:
                raise SceneFlowError(errors[0].text)
            if result is not None:
                self.scale_sources[result.flow.scale_source] += 1
                yield result
        if not good:
            raise SceneFlowError(self.explain_silence())

    def windows(
        self, progress: bool = False, on_record: Callable[[Record], None] | None = None, log: bool = False
    ) -> Iterator[Captures]:
        """The synchroniser's half of `results`."""
        lead_in = _LeadIn(self.topics) if self._span.start else None

        def take(record: Record) -> None:
            if lead_in is not None:
                lead_in.add(record)
                return
            if on_record is not None:
                on_record(record)
            if hasattr(record.message, "header") and (stamp := stamp_ns(record.message)):
                self.stamps[record.topic].append(stamp)

        first_ns, since_ns = self._seek() if self._span.start * 1e9 > LEAD_IN_NS else (None, 0)
        with closing(self._all_windows(progress, take, log, since_ns)) as windows:
            for window in self._span.select(windows, lambda window: window[-2].stamp_ns, first_ns):
                if lead_in is not None:
                    self.start_ns, self._checked = window[-2].stamp_ns, -math.inf
                    for source in self.pipeline.synchroniser.arrivals.inputs.values():
                        source.fault *= source.faulty  # such as that a video was joined between key frames
                    records, lead_in = lead_in.since(self.start_ns), None
                    for record in records:
                        take(record)
                yield window
        self.note([*self._input_check.problems(), *self._camera_gaps()], log)

    def _seek(self) -> tuple[int | None, int]:
        """The first window's stamp, from which the span counts, and the time of recording to read from."""
        with closing(self._all_windows(False, lambda _: None, False, 0)) as windows:
            first = next(windows, None) if self.survey.recorded_in_step else None
        self.pipeline.restart()
        self._listen()
        if first is None:
            return None, 0
        start_ns = first[-2].stamp_ns + round(self._span.start * 1e9)
        return first[-2].stamp_ns, seek_time(self.recording, self.topics.values(), self.topics[self.lead], start_ns)

    def _listen(self) -> None:
        self.pipeline.synchroniser.hold(HOLD_NS)
        self._input_check = InputCheck(self.pipeline.synchroniser.arrivals, self.pipeline.settings, self.topics)

    def _all_windows(
        self, progress: bool, on_record: Callable[[Record], None], log: bool, since_ns: int
    ) -> Generator[Captures, None, None]:
        roles, synchroniser = {topic: role for role, topic in self.topics.items()}, self.pipeline.synchroniser
        total = self.recording.topics[self.topics[self.lead]].count
        bar = tqdm(total=None if since_ns else total, unit="frame", disable=None if progress else True, leave=False)
        with bar, nullcontext() if bar.disable else logging_redirect_tqdm():
            for time_ns, record in self._records(since_ns):
                self._now = time_ns / 1e9
                on_record(record)
                yield from synchroniser.add(roles[record.topic], record.message)
                if (
                    roles[record.topic] in ("image", "points")
                    and self._checked is not None
                    and abs(self._now - self._checked) >= 1
                ):
                    self._checked = self._now
                    self.note(self._input_check.problems(), log)
                bar.update(roles[record.topic] == self.lead)
            yield from synchroniser.flush()

    def note(self, problems: Iterable[Problem], log: bool = False) -> None:
        for problem in problems:
            if problem.code not in self.problems:
                self.problems[problem.code] = problem
                if log:
                    logger.warning("%s", problem.text)

    def explain_silence(self) -> str:
        """The likeliest reason why there was no full result."""
        if errors := [problem for problem in self.problems.values() if problem.level == ERROR]:
            return errors[0].text
        if self.frames_with:
            return (
                f"no frame gives a full result: {self.describe(self.problems[self.frames_with.most_common(1)[0][0]])}"
            )
        spec, topic = self.pipeline.choice.spec, self.recording.topics[self.topics[self.lead]]
        return (
            f"no result from the {topic.count} {'images' if self.lead == 'image' else 'sweeps'} on {topic.name}:"
            f" {spec.name} needs {spec.window_size} in a row with evenly rising stamps under 0.55 s apart; use a longer"
            " or faster recording"
        )

    def _is_full(self, result: Result) -> bool:
        """Whether it knows anything of what its inputs are for. One camera without a scale gives optical flow."""
        known = result.flow.displacement if "points" in self.topics else result.flow.optical_flow
        return known is not None and bool(np.isfinite(known).any())

    def _camera_gaps(self) -> Iterator[Problem]:
        """No result carries a problem about the images that are not there."""
        arrivals, role = self.pipeline.synchroniser.arrivals, "points" if "points" in self.topics else "odom"
        for name in self.settings.cameras if role in self.topics else ():
            topic = self.topics[role_of("image", name)]
            images = np.unique(self.stamps[topic])
            others = np.array(self.stamps[self.topics[role]]) + round(self.settings.time_offset * 1e9)
            if len(images) == 0 or len(others) == 0:
                continue
            if role == "points" and not (name in arrivals.others_paired_at if name else arrivals.pair_gaps):
                yield self._input_check.unpaired(name)
            after = np.searchsorted(images, others)
            gaps = np.abs(images[[(after - 1).clip(0), after.clip(max=len(images) - 1)]] - others).min(0)
            alone = gaps > 0.75 * (np.median(np.diff(images)) if len(images) > 1 else 0)
            if not alone.all() and gaps[alone].max(initial=0) > _LONGEST_WITHOUT_IMAGE_NS[role]:
                effect = f"{alone.sum()} of the {len(others)} messages on {self.topics[role]} have no image"
                effect += " and no result" * (name == FIRST_CAMERA and self.pipeline.settings.needs_images)
                text = f"{topic} starts late, pauses or stops early, so {effect}"
                yield Problem(role_of("camera_gap", name), f"{text}; check the camera's driver and the recorder")

    def _records(self, since_ns: int) -> Iterator[tuple[int, Record]]:
        if self.survey.recorded_in_step:
            records = messages_since(self.recording, self.topics.values(), self.topics[self.lead], since_ns)
            return ((record.time_ns, record) for record in records)
        return heapq.merge(*map(self._by_stamp, self.topics), key=lambda entry: entry[0])

    def _by_stamp(self, role: str) -> Iterator[tuple[int, Record]]:
        offset_ns = round(self.settings.time_offset * 1e9) if split_role(role)[0] == "points" else 0
        for record in self.recording.messages([self.topics[role]]):
            yield _latest_stamp(record) + offset_ns, record


def _latest_stamp(record: Record) -> int:
    return max(map(stamp_ns, getattr(record.message, "transforms", [record.message])), default=0)


class _LeadIn:
    """Records wait here for a span to start, since its first window comes some time after its first messages."""

    def __init__(self, topics: Mapping[str, str]) -> None:
        self._kinds = {topic: split_role(role)[0] for role, topic in topics.items()}
        self._lasting: dict[object, Record] = {}
        self._recent: defaultdict[str, deque[Record]] = defaultdict(deque)

    def add(self, record: Record) -> None:
        if self._kinds[record.topic] == "tf_static":
            self._lasting[tuple(link.child_frame_id for link in record.message.transforms)] = record
            return
        (recent := self._recent[record.topic]).append(record)
        while abs(_latest_stamp(record) - _latest_stamp(recent[0])) > MAX_DELAY_NS:
            recent.popleft()

    def since(self, start_ns: int) -> list[Record]:
        """With the static transforms, and the calibration and poses that were in force then."""
        records: list[Record] = []
        for topic, recent in self._recent.items():
            stamps = np.array([_latest_stamp(record) for record in recent])
            first = {"camera_info": stamps[stamps <= start_ns].max(initial=0), "tf": 0}.get(
                self._kinds[topic], start_ns
            )
            records += compress(recent, stamps >= first)
        return [*self._lasting.values(), *sorted(records, key=_latest_stamp)]

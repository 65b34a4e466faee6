"""What a ranking needs to know of one recording, in a form that JSON can hold."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from sceneflow_perception.evaluation.metrics import nulled
from sceneflow_perception.evaluation.scorecard import Scorecard, describe_fault
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.io.replay import Replay

_WORST_FAULTS = 3


@dataclass
class Summary:
    error: str = ""
    """Why there are no results."""
    log: str = ""
    """The last words of a process that crashed."""
    estimator: str = ""
    results: int = 0
    seconds: float = 0.0
    warnings: dict[str, int] = field(default_factory=dict)
    """How many results each bears on. One about the recording as a whole bears on all."""
    notes: list[str] = field(default_factory=list)
    """On the scoring."""
    advice: list[str] = field(default_factory=list)
    """On the choice of estimator."""
    metrics: dict[str, Any] = field(default_factory=dict)
    """Empty unless the results were scored, like the rest."""
    compared: dict[str, dict[str, Any]] = field(default_factory=dict)
    faults: dict[str, int] = field(default_factory=dict)
    """How many there are of each kind."""
    fault_frames: int = 0
    """The results that each lasts for, summed."""
    worst_faults: list[str] = field(default_factory=list)

    @property
    def problem_rate(self) -> float:
        """Warnings and faults in the average result."""
        return (sum(self.warnings.values()) + self.fault_frames) / max(self.results, 1)


def summarise(recording: Recording, replay: Replay | None, card: Scorecard | None) -> Summary:
    """Of a replay that has ended, of a scorecard, or of both."""
    summary = Summary()
    if card:
        faults = card.faults or []
        summary.estimator, summary.results = card.facts["estimator"], card.facts["frames"]
        summary.metrics = nulled(card.metrics)
        summary.compared = {name: nulled(each.metrics) for name, each in card.compared.items()}
        summary.faults = dict(Counter(fault["kind"] for fault in faults))
        summary.fault_frames = sum(fault["frames"] for fault in faults)
        summary.worst_faults = [describe_fault(fault) for fault in faults[:_WORST_FAULTS]]
    if replay:
        summary.estimator, summary.results = replay.pipeline.choice.name, replay.scale_sources.total()
    summary.warnings = dict.fromkeys(recording.notes, summary.results)
    if replay:
        summary.advice = list(replay.pipeline.choice.warnings)
        for code, problem in replay.problems.items():
            summary.warnings[replay.describe(problem)] = replay.frames_with[code] or summary.results
    summary.notes = [note for note in (card.notes if card else ()) if note not in (*summary.warnings, *summary.advice)]
    return summary

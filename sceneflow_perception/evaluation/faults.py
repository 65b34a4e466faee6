"""What went wrong with which mover, gathered over the frames for which it lasted."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from sceneflow_perception.evaluation.level_scene import horizontal
from sceneflow_perception.evaluation.scorecard import Pictures, describe_fault

MISSED, GHOST, MISMEASURED, ID_SWITCH, SPLIT = "missed", "ghost", "mis-measured", "id switch", "split"
SHORT_LIVED, ERRATIC = "short-lived", "erratic"

_PICTURED = 6
_LONGEST_GAP = 1.0  # seconds within one episode
_SAME_PLACE = 3.0  # metres, for what has no name
_MOST_ERROR = 3.0  # m/s; beyond it, nearness and duration decide, so that fast cars do not hide a walker
_BEARINGS = ("ahead", "ahead left", "left", "behind left", "behind", "behind right", "right", "ahead right")


class Fault(NamedTuple):
    kind: str
    subject: str
    """Such as "person 12" for a label, or "object 7" for a track. Empty for points."""
    text: str
    centre: np.ndarray
    """In level axes."""
    error: float
    """m/s."""
    trail: np.ndarray | None = None
    """N×3: where it has been."""

    @property
    def severity(self) -> float:
        return (1 + min(self.error, _MOST_ERROR)) / (10 + float(horizontal(self.centre)))

    @property
    def place(self) -> str:
        octant = round(np.arctan2(self.centre[1], self.centre[0]) / (np.pi / 4))
        return f"{horizontal(self.centre):.0f} m {_BEARINGS[octant]}"


Draw = Callable[[Fault], dict[str, np.ndarray]]


@dataclass(eq=False)
class _Episode:
    start: float
    end: float
    latest: Fault
    worst: Fault
    worst_at: float
    draw: Draw | None = None
    """For the frame of `worst`."""
    frames: int = 0
    severity: float = 0.0

    def continues(self, fault: Fault) -> bool:
        same = (fault.kind, fault.subject) == (self.latest.kind, self.latest.subject)
        return same and bool(fault.subject or horizontal(fault.centre - self.latest.centre) < _SAME_PLACE)

    def summary(self) -> dict[str, Any]:
        fault = self.worst
        return {
            "kind": fault.kind,
            "subject": fault.subject or "points",
            "text": fault.text,
            "place": fault.place,
            "centre": fault.centre.astype(float).round(2).tolist(),
            "time": round(self.worst_at, 3),
            "start": round(self.start, 3),
            "end": round(self.end, 3),
            "frames": self.frames,
        }


class FaultLog:
    """Keeps the frames of only the worst few episodes of each kind."""

    def __init__(self) -> None:
        self._episodes: list[_Episode] = []
        self._open: list[_Episode] = []
        self._pictured: set[_Episode] = set()

    def add(self, seconds: float, fault: Fault, draw: Draw) -> None:
        self._open = [each for each in self._open if seconds - each.end <= _LONGEST_GAP]
        if (episode := next((each for each in self._open if each.continues(fault)), None)) is None:
            self._episodes.append(episode := _Episode(seconds, seconds, fault, fault, seconds))
            self._open.append(episode)
        episode.frames += not episode.frames or seconds != episode.end
        episode.end, episode.latest, episode.severity = seconds, fault, episode.severity + fault.severity
        if episode.draw is None or fault.severity > episode.worst.severity:
            episode.worst, episode.worst_at, episode.draw = fault, seconds, draw
        self._pictured.add(episode)
        if len(alike := [each for each in self._pictured if each.worst.kind == fault.kind]) > _PICTURED:
            self._pictured.remove(mildest := min(alike, key=lambda each: each.severity))
            mildest.draw = None

    def summaries(self) -> list[dict[str, Any]]:
        return [episode.summary() for episode in self._ranked()]

    def worst(self) -> list[tuple[str, Pictures]]:
        return [
            (describe_fault(episode.summary()), partial(episode.draw, episode.worst))
            for episode in self._ranked()[:_PICTURED]
            if episode.draw
        ]

    def _ranked(self) -> list[_Episode]:
        """The worst of each kind, then the second worst of each, and so on."""
        kinds: dict[str, list[_Episode]] = {}
        for episode in sorted(self._episodes, key=lambda each: -each.severity):
            kinds.setdefault(episode.worst.kind, []).append(episode)
        return [episode for tier in zip_longest(*kinds.values()) for episode in tier if episode]

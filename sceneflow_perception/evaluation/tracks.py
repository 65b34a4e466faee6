"""Tracks that look wrong without any label: those that are short-lived, and those that are erratic."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from sceneflow_perception.evaluation.faults import ERRATIC, SHORT_LIVED, Draw, Fault, FaultLog
from sceneflow_perception.evaluation.level_scene import LevelScene, horizontal
from sceneflow_perception.evaluation.movers import REACH
from sceneflow_perception.evaluation.scorecard import Column, Table, Values
from sceneflow_perception.frames import MovingObject
from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.result import Result

_SHORT = 1.0  # seconds
_MOST_ACCELERATION, _LEAST_JUMP = 10.0, 1.5  # m/s², about what tyres bear; and m/s that noise may add
_LEAST_DRIFT = 2.5  # metres; a box's centre shifts as more of a car is seen
_LONGEST_UNLISTED = 2.0  # seconds after which a hidden one does not come back
_TRAIL = 20  # results

TRACKS = Column("tracks", "Tracks", "", None)
SHORT_LIVED_TRACKS = Column("short_lived_tracks", "Short-lived", "")
ERRATIC_TRACKS = Column("erratic_tracks", "Erratic", "")
OBJECTS = Column("objects", "Objects", "per result", None)
TABLES = [
    Table(
        "Tracks",
        (TRACKS, SHORT_LIVED_TRACKS, ERRATIC_TRACKS, Column("track_duration", "Median time seen", "s", True), OBJECTS),
        f"Those that come within {REACH} m. A short-lived one is seen for under {_SHORT:g} s. An erratic one changes "
        "its velocity faster than tyres allow, or does not go where its velocity says. Most ghosts are one or the "
        "other, but so is a real mover that is glimpsed through a gap.",
    )
]


@dataclass(eq=False)
class _Track:
    """In the cloud's frame as it stands at the next result."""

    cut: bool
    """Whether it may be older than the run."""
    velocity: np.ndarray = field(default_factory=lambda: np.full(3, np.nan))
    trail: deque[np.ndarray] = field(default_factory=lambda: deque(maxlen=_TRAIL))
    travel: deque[np.ndarray] = field(default_factory=lambda: deque(maxlen=_TRAIL))
    """What its velocity claimed from each place of the trail to the next."""
    seen: float = 0.0
    unlisted: float = 0.0
    """Seconds, like `seen`."""
    near: bool = False
    erratic: bool = False
    glimpse: tuple[float, Fault, Draw] | None = None
    """Its last sighting, while it is young."""

    def forget(self) -> None:
        self.trail.clear()
        self.travel.clear()

    def advance(self, listed: MovingObject, ego_motion: np.ndarray, dt: float) -> None:
        self.trail.append(listed.centre)
        self.travel.append(listed.velocity * dt)
        self.trail = deque(rigid.apply(ego_motion, np.array(self.trail)), _TRAIL)
        self.travel = deque(rigid.rotate(ego_motion, np.array(self.travel)), _TRAIL)
        self.velocity = rigid.rotate(ego_motion, listed.velocity)


class TrackScores:
    def __init__(self) -> None:
        self.faults = FaultLog()
        self._tracks: dict[int, _Track] = {}
        self._ended: list[tuple[float, bool, bool]] = []  # seconds seen, short-lived, erratic
        self._dt: float | None = None  # of the last result, if the next continues it
        self._listed = False

    def add(self, seconds: float, result: Result, scene: LevelScene, draw: Draw, continued: bool) -> None:
        """`continued` says whether the next result starts where this one ends."""
        flow, to_cloud = result.flow, result.camera_to_cloud
        ego_motion, to_level = (each @ rigid.invert(to_cloud) for each in (to_cloud @ flow.ego_motion, scene.to_level))
        self._listed |= scene.objects is not None
        for name in self._tracks.keys() - {each.id for each in flow.objects}:
            track = self._tracks[name]
            track.unlisted += flow.dt
            track.forget()
            if track.unlisted > _LONGEST_UNLISTED:
                self._end(self._tracks.pop(name))
        for listed, level in zip(
            (each.transformed(to_cloud) for each in flow.objects), scene.objects or (), strict=True
        ):
            track = self._tracks.setdefault(listed.id, _Track(cut=self._dt is None))
            seen, speed = scene.has_points(listed), float(horizontal(level.velocity))
            track.seen, track.unlisted = track.seen + flow.dt * seen, 0.0
            if horizontal(level.centre) < REACH:
                track.near = True
                trail = rigid.apply(to_level, np.array([*track.trail, listed.centre]))
                fault = Fault(SHORT_LIVED, f"object {listed.id}", "", level.centre, speed, trail)
                if seen or track.glimpse is None:
                    text = f"moves at {speed:.1f} m/s, and is seen for only {track.seen:.1f} s"
                    track.glimpse = seconds, fault._replace(text=text), draw
                if oddity := self._oddity(track, listed):
                    track.erratic = True
                    track.forget()  # so that one jump counts once
                    self.faults.add(seconds, fault._replace(kind=ERRATIC, text=oddity), draw)
            if track.seen > _SHORT - 1e-3:
                track.glimpse = None
            track.advance(listed, ego_motion, flow.dt)
        self._dt = flow.dt if continued else None
        while self._tracks and not continued:
            self._end(self._tracks.popitem()[1])

    def figures(self) -> Values:
        if not self._listed:
            return {}
        seen, short_lived, erratic = np.reshape(self._ended, (-1, 3)).T
        return {
            "tracks": len(seen),
            "short_lived_tracks": int(short_lived.sum()),
            "erratic_tracks": int(erratic.sum()),
            "track_duration": float(np.median(seen)) if len(seen) else np.nan,
        }

    def _oddity(self, track: _Track, listed: MovingObject) -> str:
        if not track.trail or self._dt is None:
            return ""
        if (jump := np.linalg.norm(listed.velocity - track.velocity)) > _LEAST_JUMP + _MOST_ACCELERATION * self._dt:
            return f"changes its velocity by {jump:.1f} m/s in {self._dt:.2f} s"
        claimed, actual = np.sum(track.travel, 0), listed.centre - track.trail[0]
        if (drift := np.linalg.norm(actual - claimed)) > max(_LEAST_DRIFT, float(np.linalg.norm(claimed)) / 2):
            return f"is {drift:.1f} m from where its velocity should have taken it"
        return ""

    def _end(self, track: _Track) -> None:
        glimpse = track.glimpse if track.unlisted and not track.cut else None
        if glimpse:
            self.faults.add(*glimpse)
        if track.near:
            self._ended.append((track.seen, bool(glimpse), track.erratic))

"""A sensor runs steadily, while stamps that its driver takes on arrival do not. This finds their errors."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from sceneflow_perception.timeline import MS, follows

_HISTORY = 50  # sweeps; a motor's speed wanders little over so many
_EXACT_NS = 1.5 * MS
_FASTEST_NS = 15 * MS  # no sensor that is thinned out has a shorter period
_MAX_ERROR = 0.35  # periods; stamps that stray further have no steady rate behind them


class Cadence:
    """One sensor's latest stamps."""

    def __init__(self, tolerance_ns: int = 0) -> None:
        self._tolerance_ns = tolerance_ns  # RMS jitter that is let be
        self.stamps: deque[int] = deque(maxlen=_HISTORY)

    def add(self, stamp: int) -> None:
        if self.stamps and not (follows(self.stamps[-1], stamp) or follows(stamp, self.stamps[-1] + 1)):
            self.stamps.clear()
        if stamp not in self.stamps:
            self.stamps.append(stamp)

    def error_ns(self, stamp: int, rhythm: Sequence[int] = ()) -> int:
        """How much later a stamp is than the line through all. `rhythm` holds a sensor's that may share its rate."""
        if len(self.stamps) < 3 or stamp not in self.stamps:
            return 0
        times = np.array(sorted(each - stamp for each in self.stamps), float)
        steps = np.diff(times)
        if _are_exact(steps) or len(set(self.stamps).intersection(rhythm)) >= max(3, len(times) // 3):
            return 0
        usual = steps[steps < 1.7 * np.median(steps)].mean()  # the others span lost sweeps
        turns = np.concatenate([[0], np.round(steps / usual).clip(1).cumsum()])
        turns -= turns.mean()
        period = (turns * times).sum() / np.square(turns).sum()
        errors = times - times.mean() - period * turns
        # Jitter leaves no trace in the next stamp. Errors that add up are a changing rate, or a clock that was set.
        if np.abs(errors).max() > _MAX_ERROR * period or errors.var() > 1.2 * np.diff(errors).var():
            return 0
        if errors.std() < self._tolerance_ns:
            return 0
        beats = np.diff(rhythm)
        if len(beats) > 1 and (beat := np.median(beats)) > 0 and np.mean(np.abs(beats - beat) < _EXACT_NS) > 0.6:
            # A few stamps tell the rate poorly, so the other's counts until they contradict it.
            doubt = np.sqrt(np.square(errors).sum() / (len(times) - 2) / np.square(turns).sum())
            shared = round(period / beat) * beat
            if abs(shared - period) < (3 + 20 / len(times)) * doubt:
                errors += (period - shared) * turns
        return round(errors[np.searchsorted(times, 0)])


def _are_exact(steps: np.ndarray) -> bool:
    """Whether all are multiples of one period, as those of a steady sensor are, even if it is thinned out."""
    periods = steps.min() / np.arange(1, max(steps.min() // _FASTEST_NS, 1) + 1)[:, None]
    misfits = np.abs(steps - np.round(steps / periods) * periods).max(1)
    return bool(misfits[0] < _EXACT_NS or misfits.min() < _EXACT_NS / 5)

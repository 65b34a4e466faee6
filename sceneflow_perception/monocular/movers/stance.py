"""The upright part of a figure, and where it touches the ground."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from sceneflow_perception.monocular.movers.figure import MIN_GAIN, Figure

HALO = 2  # pixels around a figure that the matching takes for it
OFF_LINE = 0.4  # pixels from its epipolar line, which no static thing is
TALL = 0.35  # of the tallest column; a shadow beside a mover is lower
MIN_ROW_GAIN, PLAIN_GAIN = 0.14, 0.16
RIM = 4  # pixels
GAP_WEIGHT = 5  # of the columns that are not, so that two movers side by side stay two
MIN_FILL = 0.35  # of its box
HIDDEN = 0.07  # by this much less cost than the ground's, something static explains what is beneath the foot
LEGS = 0.6  # of its greatest width

# Metres.
MIN_HEIGHT, MIN_WIDTH = 0.9, 0.15
MAX_WIDTH = 6.0  # of what may be the landscape
CHEST_WIDTH, BICYCLE = 0.7, 1.9  # widths
CAR = 1.5, 1.3  # its least height and width
WAIST, HEAD = 1.1, 2.1
SOLE = 0.2  # up to which a mover cannot be told from its shadow
SURROUNDINGS = 0.4
PERSON_ASPECT = 1.2
MAX_ASPECT = 1.5  # height over width, of what is taller than a person


@dataclass(frozen=True)
class Stance:
    figure: Figure
    rows: slice
    columns: slice
    """These two are its box in the close-up."""

    @classmethod
    def of(cls, figure: Figure) -> "Stance | None":
        """Only columns that reach down count: the distance behind a vehicle ahead has the same flow as it."""
        view, body = figure.closeup, figure.body
        for _ in range(2):
            counts = cv2.blur(body.sum(0, dtype=np.float32)[None], (5, 1))[0] - 2 * HALO
            excess = counts - TALL * counts.max()
            columns = _best_run(np.minimum(excess, GAP_WEIGHT * excess))
            if columns.stop - columns.start <= 2 * HALO:
                return None
            gain = np.where(figure.body[:, columns], figure.gain[:, columns], np.float32(0))
            rows = _best_run(cv2.blur(gain, (max(3, gain.shape[1] // 3), 1)).max(1) - MIN_ROW_GAIN)
            if rows.stop - rows.start <= 2 * HALO:
                return None
            metre = cls(figure, rows, columns).foot * view.focal / view.height
            body = figure.body[max(0, rows.stop - max(round(WAIST * metre), 2 * HALO)) : rows.stop]
        width = columns.stop - columns.start
        if width < MAX_ASPECT * (rows.stop - rows.start):
            figure, rows = _with_legs(figure, rows, columns)
            metre = cls(figure, rows, columns).foot * view.focal / view.height
        top = max(0, rows.stop - round(max(HEAD * metre, MAX_ASPECT * width)) - 2 * HALO)
        figure, start = _completed(figure, slice(top, rows.stop), columns, metre)
        return cls(figure, slice(max(top, min(start, rows.start)), rows.stop), columns)

    @property
    def foot(self) -> float:
        """The tangent below the horizon at which it ends."""
        return float(self.figure.closeup.y[self.rows.stop - 1 - HALO, 0])

    @property
    def _body(self) -> np.ndarray:
        return self.figure.body[self.rows, self.columns]

    def size(self, distance: float) -> np.ndarray:
        """Its height and width in metres."""
        return (np.array(self._body.shape) - 2 * HALO) * distance / self.figure.closeup.focal

    def furthest(self) -> float:
        """Metres beyond which it would be too broad for a person, if it has a person's shape.

        The leg that a walker stands on does not move, so the figure may end at the hip.
        """
        height, width = self._body.shape
        if height < PERSON_ASPECT * width or self.size(self.figure.closeup.height / self.foot)[1] > CAR[1]:
            return np.inf
        chest = np.median(self._body[height // 6 : height // 2 + 1].sum(1)) - 2 * HALO
        return float(CHEST_WIDTH * self.figure.closeup.focal / max(chest, 1))

    def is_upright(self, distance: float) -> bool:
        """Whether it has a mover's size. A shadow lies flat, and so seems low."""
        height, width = self.size(distance)
        return bool(height > MIN_HEIGHT and width > MIN_WIDTH and self._body.mean() > MIN_FILL)

    def foot_is_seen(self, landmarks: np.ndarray) -> bool:
        """Whether there is ground beneath it. N×3 landmarks tell that also while the camera stands."""
        view, foot = self.figure.closeup, self.foot
        first = self.rows.stop + HALO
        beneath = np.s_[first : first + max(4, round(0.15 * foot * view.focal)), self.columns]
        if first >= len(view.y) or self.is_cut:
            return False
        points = landmarks @ view.axes.T
        x, y = points[:, :2].T / np.maximum(points[:, 2], 1e-3)
        in_front = (x > view.x[self.columns][0]) & (x < view.x[self.columns][-1]) & (y > foot) & (y < 1.5 * foot)
        raised = np.count_nonzero(in_front & (points[:, 1] < 0.7 * view.height))
        return bool(self.figure.off_ground[beneath].mean() < HIDDEN and raised < 2)

    def foot_is_just_out_of_view(self) -> bool:
        """Whether the image's border or the bonnet cuts off no more than a person's legs or a cyclist's wheels."""
        widths = self._body.sum(1)
        tapers = widths[-3 * HALO : -HALO].mean() < LEGS * widths.max()
        slim = self.size(self.figure.closeup.height / self.foot)[1] < BICYCLE and (tapers or self.furthest() < np.inf)
        level = self.figure.closeup.seen[max(0, self.rows.stop - 3 * HALO), self.columns].all()
        return bool(self.is_cut and level and slim and not self._is_endless)

    @property
    def is_cut(self) -> bool:
        """Whether it goes on beneath the image, or behind the bonnet."""
        seen = self.figure.closeup.seen
        above_border = self.figure.body[:-HALO] & ~seen[HALO:]
        return bool(above_border[(self.rows.start + self.rows.stop) // 2 :, self.columns].sum() > 2 * HALO)

    def may_be_static(self) -> bool:
        """Whether a static thing at another distance would have its motion, and could have its shape."""
        figure, view, rows, columns = self.figure, self.figure.closeup, self.rows, self.columns
        centre, (height, width) = np.array([view.x[columns].mean(), view.y[rows].mean()]), self._body.shape
        radius = np.hypot(height, width) / (4 * view.focal)  # its growth counts like the motion of its edges
        along, moved = (
            np.append(each[:2] - centre * each[2], radius * each[2]) for each in (view.travel, figure.motion)
        )
        inverse_depth = max(along @ moved / (along @ along + 1e-12), 0)
        if np.linalg.norm(moved - inverse_depth * along) > 0.25 * np.linalg.norm(moved) + OFF_LINE / view.focal:
            return False
        if inverse_depth * view.height < self.foot:  # so does the landscape behind a crest, but that has no end
            return self._is_endless or bool(self.size(view.height / self.foot)[1] > MAX_WIDTH)
        if figure.surplus > PLAIN_GAIN and self.size(view.height / self.foot)[1] > CAR[1]:  # the stereo misses posts
            return self._is_endless
        # A sign floats too, but for its post. Beneath a vehicle or a walker there is only road.
        gap = figure.gain[rows.stop + HALO : np.searchsorted(view.y[:, 0], 0.85 * inverse_depth * view.height), columns]
        if len(gap) <= HALO or self._is_endless:
            return True
        post, road = (1.5 * MIN_GAIN, -MIN_GAIN / 2) if width > 0.7 * height else (0, -1.5 * MIN_GAIN)
        return bool(gap.mean(0).max() > post or gap.mean() > road)

    def shadow(self) -> np.ndarray:
        """H×W bool: what moves with it, and is too low to be another mover."""
        view = self.figure.closeup
        return self.figure.body & (view.y > self.foot * (1 - TALL * WAIST / view.height) - 2 * HALO / view.focal)

    @property
    def _is_endless(self) -> bool:
        body, columns = self.figure.body, self.columns
        return bool(body[:3, columns].mean() > 0.4 or min(columns.start, body.shape[1] - columns.stop) < 3)

    def outline(self, distance: float) -> np.ndarray:
        """H×W bool. Plain paintwork between a mover's edges gives no evidence of its own."""
        figure, box = self.figure, (self.rows, self.columns)
        plain = self._body & (figure.matches[box] | (figure.gain[box] > PLAIN_GAIN))
        between = figure.gain[box] > -PLAIN_GAIN
        for axis in 0, 1:
            between &= np.logical_or.accumulate(plain, axis)
            between &= np.flip(np.logical_or.accumulate(np.flip(plain, axis), axis), axis)
        filled = np.zeros(figure.body.shape, np.uint8)
        filled[box] = between
        # The matching blurs the outline, and the strongest edge within its rim is the true one.
        inside = cv2.distanceTransform(filled, cv2.DIST_C, 3)
        markers = (inside == 0) + 2 * (inside > max(1, min(RIM, inside.max() / 2))).astype(np.int32)
        outlined = cv2.watershed(cv2.cvtColor(figure.closeup.grey, cv2.COLOR_GRAY2BGR), markers) == 2
        outlined[max(0, round(self.rows.stop - HALO - SOLE * figure.closeup.focal / distance)) :] = False
        return outlined

    def surroundings(self) -> np.ndarray:
        """H×W bool: what may belong to it, or to its shadow."""
        figure, rows, columns = self.figure, self.rows, self.columns
        metre = self.foot * figure.closeup.focal / figure.closeup.height
        spare, around = round(SURROUNDINGS * metre), np.zeros_like(figure.body)
        top = max(0, min(rows.start - spare, rows.stop - round(HEAD * metre)))
        area = np.s_[top : rows.stop + spare, max(0, columns.start - spare) : columns.stop + spare]
        around[area] = figure.gain[area] > -0.2
        return around


def _with_legs(figure: Figure, rows: slice, columns: slice) -> tuple[Figure, slice]:
    """Legs follow neither a walker nor the ground. Without them the foot would be at the hip, and much too far."""
    width, below = columns.stop - columns.start, figure.unexplained[rows.stop :]
    stride = slice(max(0, columns.start - width // 2), columns.stop + width // 2)
    inside, elsewhere = below[:, stride].sum(1), np.delete(below, stride, 1)
    usual = elsewhere.sum(1) / max(elsewhere.shape[1], 1) * below[:, stride].shape[1]
    count = int(np.append(0, np.cumsum((inside - usual).clip(max=width / 2) - LEGS * width / 2)).argmax())
    body, legs = figure.body.copy(), np.s_[rows.stop : rows.stop + count, stride]
    body[legs] |= figure.unexplained[legs]
    return replace(figure, body=body), slice(rows.start, rows.stop + count)


def _completed(figure: Figure, rows: slice, columns: slice, metre: float) -> tuple[Figure, int]:
    """The figure with its upper part, where a static thing has the same flow, and its first row.

    It goes on up as long as it matches and its flanks do not. Near the point that the camera heads for they all do,
    so a vehicle has a car's height at least.
    """
    alike, body = (figure.matches & (figure.gain > -MIN_GAIN / 2) | figure.body)[rows], figure.body.copy()
    flanks = np.r_[columns.start - 3 * HALO : columns.start - HALO, columns.stop + HALO : columns.stop + 3 * HALO]
    beside = alike.take(flanks, 1, mode="clip").mean(1)[::-1]
    if columns.stop - columns.start > CAR[1] * metre:
        beside[: round(CAR[0] * metre)] = 0
    count = int(np.append(0, np.cumsum(alike[::-1, columns].mean(1) - beside - MIN_FILL)).argmax())
    upper = np.s_[len(alike) - count : len(alike) - max(0, round(TALL * WAIST * metre)), columns]
    body[rows][upper] = alike[upper]
    return replace(figure, body=body), rows.stop - count


def _best_run(scores: np.ndarray) -> slice:
    """The slice with the greatest sum."""
    sums = np.append(0, np.cumsum(scores))
    stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
    return slice(int(sums[: stop + 1].argmin()), stop)

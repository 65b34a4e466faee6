"""The whole sweep from above, with the robot in the middle and forward up."""

from dataclasses import replace
from itertools import compress

import cv2
import numpy as np

from sceneflow_perception.drawing.boxes import (
    Paths,
    arrow,
    box_edges,
    by_urgency,
    object_color,
    object_label,
    stacked,
    trail_lines,
)
from sceneflow_perception.drawing.flow_colors import flow_to_rgb
from sceneflow_perception.drawing.labels import Labels, draw_arrow, draw_lines
from sceneflow_perception.frames import MovingObject, SceneFlow
from sceneflow_perception.geometry import rigid

BACKGROUND = (14, 17, 24)
GROUND_COLOR, UPRIGHT_COLOR = (52, 66, 88), (150, 172, 205)  # both are static
UNKNOWN_COLOR = (150, 120, 70)
FULL_SPEED = 10.0  # m/s that get the most colour

_REACHES = {5: 1, 10: 2, 20: 5, 40: 10}  # metres to the nearer edge of the picture: metres between rings
_SHOWN_SHARE = 0.98  # of the points, which choose the reach
_RING_COLOR, _TEXT_COLOR = (40, 47, 60), (130, 140, 155)
_UPRIGHT = 0.4  # metres of height within a pixel that get the full UPRIGHT_COLOR
_LEAST_COLOR, _MOST_COLOR = 0.55, 0.8  # of movers: paler ones would look static, and full blue is too dark
_STANDING = 0.3  # m/s, below which there is no arrow
_MIN_ARROW, _MIN_BOX = 18, 8  # pixels, so that a walker's show
_X, _Y, _Z = np.eye(3)
_PARALLEL = 0.9  # a cosine
_FONT = cv2.FONT_HERSHEY_SIMPLEX, 0.4


class TopView:
    """Keeps its heading through results without a camera, and only ever zooms out, so that a video is steady."""

    def __init__(self) -> None:
        self._reach = min(_REACHES)
        self._forward, self._up = _X, _Z

    def orient(self, forward: np.ndarray | None, up: np.ndarray | None = None) -> None:
        """Unit vectors in the cloud's frame. A cloud whose z looks forward is taken to have a camera's axes."""
        self._forward = self._forward if forward is None else forward
        self._up = up if up is not None else _Z if abs(self._forward[2]) < _PARALLEL else -_Y

    def level(self, to_cloud: np.ndarray) -> np.ndarray:
        """4×4 from a result's axes to the sensor's, with x forward, y left and z up."""
        forward = next(each for each in (self._forward, _Z, _X) if abs(each @ self._up) < _PARALLEL)
        left = np.cross(self._up, forward) / np.linalg.norm(np.cross(self._up, forward))
        return rigid.compose(np.stack([np.cross(left, self._up), left, self._up]), np.zeros(3)) @ to_cloud

    def draw(
        self, flow: SceneFlow, to_cloud: np.ndarray, size: tuple[int, int], trails: Paths | None = None
    ) -> np.ndarray:
        """A picture of `size`, width first. `to_cloud` is the 4×4 from the axes of `flow` to the cloud's frame."""
        level = self.level(to_cloud)
        points, velocity = rigid.apply(level, flow.points), flow.velocity
        canvas, known = self._canvas(points, size), np.isfinite(velocity[:, 0])
        moving = np.flatnonzero(flow.moving & known)
        canvas.shade(np.compress(known & ~flow.moving, points, 0))
        canvas.dots(np.compress(~known, points, 0), np.array(UNKNOWN_COLOR), canvas.dot)
        points, velocity = points[moving], rigid.rotate(level, velocity[moving])
        canvas.dots(points, velocity_colors(velocity), 3)
        paths = {name: rigid.apply(level, path) for name, path in (trails or {}).items()}
        canvas.objects([each.transformed(level) for each in flow.objects], paths)
        canvas.robot()
        canvas.legend()
        return canvas.picture

    def draw_points(
        self, points: np.ndarray, colors: np.ndarray, to_cloud: np.ndarray, size: tuple[int, int]
    ) -> np.ndarray:
        """N×3 points in N×3 colours of the caller's. Later ones cover earlier ones."""
        points = rigid.apply(self.level(to_cloud), points)
        canvas = self._canvas(points, size)
        canvas.dots(points, colors, 2)
        canvas.robot()
        return canvas.picture

    def _canvas(self, points: np.ndarray, size: tuple[int, int]) -> "_Canvas":
        ranges = np.hypot(points[::7, 0], points[::7, 1])
        enough = (each for each in _REACHES if np.count_nonzero(ranges > each) <= (1 - _SHOWN_SHARE) * len(ranges))
        self._reach = max(self._reach, next(enough, max(_REACHES)))
        return _Canvas(size, self._reach)


def velocity_colors(velocity: np.ndarray) -> np.ndarray:
    """N×3 colours for N×3 m/s in level axes, on the optical flow's wheel as the picture shows them."""
    speed = np.maximum(np.hypot(velocity[:, 0], velocity[:, 1]), 1e-6)[:, None]
    strength = _LEAST_COLOR + (_MOST_COLOR - _LEAST_COLOR) * np.minimum(speed / FULL_SPEED, 1)
    return flow_to_rgb((-velocity[:, 1::-1] / speed * strength)[None], 1.0)[0]


class _Canvas:
    """Range rings, and what is drawn over them. All points are N×3 in level axes."""

    def __init__(self, size: tuple[int, int], reach: int) -> None:
        self.width, self.height = size
        self.scale = min(size) / 2 / reach  # pixels a metre
        self.picture = cv2.rectangle(np.empty((self.height, self.width, 3), np.uint8), (0, 0), size, BACKGROUND, -1)
        self.dot = 1 if min(size) < 700 else 2  # pixels
        x, y = self.centre = self.width // 2, self.height // 2
        for metres in range(_REACHES[reach], int(np.hypot(x, y) / self.scale) + 1, _REACHES[reach]):
            radius = round(metres * self.scale)
            cv2.circle(self.picture, self.centre, radius, _RING_COLOR, 1, cv2.LINE_AA)
            if metres <= reach:
                self._text(f"{metres} m", (x - round(0.71 * radius) - 34, y + round(0.71 * radius) + 12))

    def pixels(self, points: np.ndarray) -> np.ndarray:
        return np.array(self.centre) - points[..., 1::-1] * np.float32(self.scale)

    def cells(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which points are in the picture, clear of its edge, and the flat index of those points' pixels."""
        columns, rows = (self.centre[axis] - points[:, 1 - axis] * np.float32(self.scale) for axis in (0, 1))
        inside = (columns >= 1) & (columns < self.width - 1) & (rows >= 1) & (rows < self.height - 1)
        return inside, rows[inside].astype(np.intp) * self.width + columns[inside].astype(np.intp)

    def shade(self, points: np.ndarray) -> None:
        """Bright where a pixel's points span some height. So walls stand out from a floor, a slope or a ceiling."""
        inside, cells = self.cells(points)
        heights = points[inside, 2].astype(np.float32)
        top, bottom = np.empty((2, self.width * self.height), np.float32)  # only the cells with points are used
        top[cells] = bottom[cells] = heights
        np.maximum.at(top, cells, heights)
        np.minimum.at(bottom, cells, heights)
        shades = np.zeros(len(top), np.uint8)  # 0 where there is no point
        shades[cells] = np.minimum((top[cells] - bottom[cells]) * (254 / _UPRIGHT) + 1, 255)
        grown = cv2.dilate(shades.reshape(self.height, self.width), np.ones((self.dot, self.dot), np.uint8))
        table = np.linspace(GROUND_COLOR, UPRIGHT_COLOR, 256).astype(np.uint8)
        cv2.copyTo(cv2.applyColorMap(grown, table[:, None]), grown, self.picture)

    def dots(self, points: np.ndarray, colors: np.ndarray, size: int) -> None:
        """Squares of up to 3 pixels, in one colour or N."""
        inside, cells = self.cells(points)
        colors = colors[inside] if colors.ndim > 1 else colors
        for down, across in np.ndindex(size, size):
            self.picture.reshape(-1, 3)[cells + (down - size // 2) * self.width + across - size // 2] = colors

    def objects(self, objects: list[MovingObject], trails: Paths) -> None:
        """In a crowd, the nearer ones get the text."""
        shown = by_urgency(compress(objects, self.cells(stacked(objects).centre)[0]))
        labels, tops = Labels(self.picture), []
        for mover in shown:
            color = object_color(mover)
            draw_lines(self.picture, self.pixels(trail_lines(mover, trails)), color, 1)
            outline = self.pixels(box_edges(replace(mover, size=np.maximum(mover.size, _MIN_BOX / self.scale))))
            draw_lines(self.picture, outline, color, 1)
            start, tip = self.pixels(arrow(mover))
            if np.linalg.norm(mover.velocity) >= _STANDING:
                tip = start + (tip - start) * max(1, _MIN_ARROW / max(np.hypot(*(tip - start)), 1e-6))
                draw_arrow(self.picture, start, tip, 0.3)
            tops.append((int(start[0]), int(min(outline[..., 1].min(), tip[1])) - 2))
        for mover, top in zip(shown, tops, strict=True):
            labels.add(object_label(mover, unit=""), top, object_color(mover))

    def robot(self) -> None:
        outline = np.array(self.centre) + np.array([[0, -7], [5, 6], [0, 3], [-5, 6]])
        cv2.fillPoly(self.picture, [outline], (255, 255, 255), cv2.LINE_AA)

    def legend(self) -> None:
        """Along the lower edge."""
        left, middle = 6, self.height - 11
        self.picture[-22:] = BACKGROUND
        for text, color in (("static", UPRIGHT_COLOR), ("unknown", UNKNOWN_COLOR)):
            cv2.circle(self.picture, (left + 4, middle), 4, color, -1, cv2.LINE_AA)
            left += 26 + self._text(text, (left + 13, middle + 4))
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        headings = np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
        for (ahead, aside, _), color in zip(headings, velocity_colors(FULL_SPEED * headings).tolist(), strict=True):
            cv2.circle(self.picture, (round(left + 8 - 6 * aside), round(middle - 6 * ahead)), 2, color, -1)
        self._text("moving, by heading   #id: m/s", (left + 22, middle + 4))

    def _text(self, text: str, corner: tuple[int, int]) -> int:
        """Returns its width."""
        cv2.putText(self.picture, text, corner, *_FONT, _TEXT_COLOR, 1, cv2.LINE_AA)
        return cv2.getTextSize(text, *_FONT, 1)[0][0]

"""Points, movers and velocities drawn over the camera image."""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.drawing.flow_colors import FULL_COLOR_SHARE, color_wheel, flow_to_rgb
from sceneflow_perception.frames import MOVING, SceneFlow
from sceneflow_perception.geometry.camera import Camera

MOVING_COLOR = (255, 90, 20)
STATIC_COLOR = (70, 170, 255)
UNKNOWN_COLOR = (150, 150, 150)
ARROW_SECONDS = 0.5  # an arrow ends where its object will be after this long
PANEL_WIDTH = 1280  # of one picture, at most

_MIN_OBJECT_POINTS = 8
_MOST_MOVERS = 12
_SAME_VELOCITY = 2.0  # m/s
_NEAR, _FAR = 3.0, 80.0  # metres at the ends of the depth colours
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MARGIN = 3  # pixels around a text

Box = tuple[int, int, int, int]  # left, top, right and bottom


def ramp_colors(shares: np.ndarray) -> np.ndarray:
    """...×3 colours from blue at 0 to red at 1; grey for NaN."""
    table = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)[:, 0, ::-1]
    table[0] = UNKNOWN_COLOR  # the map's very ends are nearly black, and go unused
    return table.take(np.fmax(20 + 220 * shares.clip(0, 1), 0).astype(np.intp), 0)


def depth_colors(depth: np.ndarray) -> np.ndarray:
    """...×3 colours from red at 3 m to blue at 80 m."""
    return ramp_colors(np.log(_FAR / np.maximum(depth, _NEAR)) / np.log(_FAR / _NEAR))


def motion_colors(moving: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """N×3 colours that tell moving points from static and unknown ones."""
    kind = np.where(np.isfinite(velocity).all(1), moving.astype(np.intp), 2)
    return np.array([STATIC_COLOR, MOVING_COLOR, UNKNOWN_COLOR], np.uint8)[kind]


def draw_points(
    image: np.ndarray, camera: Camera, points: np.ndarray, colors: np.ndarray | None = None, size: int | None = None
) -> np.ndarray:
    """A copy of the image with N×3 points as dots of `size` pixels, coloured by depth unless `colors` is given."""
    seen = np.flatnonzero(camera.sees(points))
    seen = seen[np.argsort(-points[seen, 2])]  # near ones are drawn last
    dots = depth_colors(points[seen, 2]) if colors is None else colors[seen]
    size = size or max(2, round(camera.width / 640))
    columns, rows = np.rint(camera.project(points[seen]) - (size - 1) / 2).astype(np.intp).T
    picture = image.copy()
    for down, across in np.ndindex(size, size):
        picture[(rows + down).clip(0, camera.height - 1), (columns + across).clip(0, camera.width - 1)] = dots
    return picture


def draw_motion(
    image: np.ndarray, camera: Camera, points: np.ndarray, velocity: np.ndarray, moving_mask: np.ndarray
) -> np.ndarray:
    """A copy of the image with movers tinted, each with an arrow and its speed. Vectors are in the optical frame."""
    mask = (moving_mask == MOVING).view(np.uint8)
    tinted = cv2.add(cv2.convertScaleAbs(image, alpha=0.6), (*(0.4 * c for c in MOVING_COLOR), 0))  # type: ignore[call-overload]
    picture = cv2.copyTo(tinted, mask, image.copy())
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, outlines, -1, MOVING_COLOR, 1, cv2.LINE_AA)
    labels = Labels(picture)
    for mover in _movers(camera, points, velocity, mask):
        _draw_arrow(picture, camera, mover)
        labels.add(f"{np.linalg.norm(mover.velocity):.1f} m/s", above=mover.top)
    return picture


class _Mover(NamedTuple):
    centre: np.ndarray
    velocity: np.ndarray
    top: tuple[int, int]
    """The middle of its upper edge in the image."""


def _movers(camera: Camera, points: np.ndarray, velocity: np.ndarray, mask: np.ndarray) -> list[_Mover]:
    """Groups of points that share a region of the mask and a velocity, largest first."""
    usable = (np.einsum("ij,ij->i", velocity, velocity) > 0.01) & camera.sees(points)
    points, velocity = points[usable], velocity[usable]
    columns, rows = np.rint(camera.project(points)).astype(np.intp).T
    regions = cv2.connectedComponents(mask)[1][rows, columns].astype(np.int64)
    # Objects that overlap in the image share a region, so the velocity has to tell them apart.
    keys = (regions << 30) + np.rint(velocity.clip(-500, 500) / _SAME_VELOCITY).astype(np.int64) @ [1 << 20, 1 << 10, 1]
    groups, sizes = np.unique(keys[regions > 0], return_counts=True)
    movers: list[_Mover] = []
    for index in np.argsort(-sizes)[: min(_MOST_MOVERS, np.count_nonzero(sizes >= _MIN_OBJECT_POINTS))]:
        members = keys == groups[index]
        centre, motion = np.median(points[members], 0), np.median(velocity[members], 0)
        # A window or a pole splits an object's region in two.
        if not any(
            np.linalg.norm(centre - c) < 3 and np.linalg.norm(motion - v) < _SAME_VELOCITY for c, v, _ in movers
        ):
            movers.append(_Mover(centre, motion, (int(np.median(columns[members])), int(rows[members].min()))))
    return movers


def _draw_arrow(picture: np.ndarray, camera: Camera, mover: _Mover) -> None:
    centre, velocity, _ = mover
    speed = max(float(np.linalg.norm(velocity)), 1e-6)
    seconds = min(ARROW_SECONDS, 0.4 * centre[2] / speed)  # the tip stays in front of the camera
    start, tip = camera.project(np.stack([centre, centre + seconds * velocity]))
    draw_arrow(picture, start, tip, _text_scale(picture))


def draw_arrow(picture: np.ndarray, start: np.ndarray, tip: np.ndarray, scale: float) -> None:
    """White with a black edge, in place."""
    if (length := float(np.linalg.norm(tip - start))) >= 4:
        start, tip, head = np.rint(start).astype(int), np.rint(tip).astype(int), min(0.4, 24 * scale / length)
        for color, thickness in (((0, 0, 0), 8), ((255, 255, 255), 4)):
            width = round(thickness * scale)
            cv2.arrowedLine(picture, start.tolist(), tip.tolist(), color, width, cv2.LINE_AA, tipLength=head)


class Labels:
    """Writes in a picture. A text that would cover an earlier one is left out."""

    def __init__(self, picture: np.ndarray) -> None:
        self._picture = picture
        self._boxes: list[Box] = []

    def add(self, text: str, above: tuple[int, int]) -> None:
        box = _label_box(self._picture, text, above)
        if not any(_overlap(box, other) for other in self._boxes):
            self._boxes.append(box)
            _write(self._picture, text, box)


def draw_label(picture: np.ndarray, text: str) -> None:
    """Write in the top left corner, in place."""
    Labels(picture).add(text, above=(0, 0))


def _label_box(picture: np.ndarray, text: str, above: tuple[int, int]) -> Box:
    """Room for a text just above a pixel, or as near to that as fits."""
    scale = _text_scale(picture)
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, 1)
    width, height = width + 2 * _MARGIN, height + descent + 2 * _MARGIN
    left, top = max(0, min(above[0] - width // 2, picture.shape[1] - width)), max(0, above[1] - height - 2)
    return left, top, left + width, top + height


def _overlap(box: Box, other: Box) -> bool:
    return all(box[axis] < other[axis + 2] and other[axis] < box[axis + 2] for axis in (0, 1))


def _write(picture: np.ndarray, text: str, box: Box) -> None:
    """White on the darkened box."""
    (left, top, right, bottom), scale = box, _text_scale(picture)
    picture[top:bottom, left:right] //= 4
    baseline = top + _MARGIN + cv2.getTextSize(text, _FONT, scale, 1)[0][1]
    cv2.putText(picture, text, (left + _MARGIN, baseline), _FONT, scale, (255, 255, 255), 1, cv2.LINE_AA)


def _text_scale(picture: np.ndarray) -> float:
    return max(0.4, picture.shape[1] / 2400)


def flow_picture(optical_flow: np.ndarray, max_flow: float | None = None) -> np.ndarray:
    """Flow colours with their legend in the top right corner."""
    height, width = optical_flow.shape[:2]
    picture = flow_to_rgb(optical_flow, max_flow)
    size = min(height, width) // 6
    if size >= 16:
        wheel = color_wheel(size)
        np.copyto(picture[4 : 4 + size, -4 - size : -4], wheel, where=wheel.any(-1, keepdims=True))
        cv2.circle(picture, (width - 5 - size // 2, 4 + size // 2), size // 2, (40, 40, 40), 1, cv2.LINE_AA)
    return picture


def result_panel(
    image: np.ndarray, camera: Camera, flow: SceneFlow, caption: str = "", color_scale: float = FULL_COLOR_SHARE
) -> np.ndarray:
    """A camera's part of a video frame: movers over the image, the optical flow, and the depth beneath the result."""
    assert flow.optical_flow is not None and flow.moving_mask is not None
    if flow.depth is None:
        depth, depth_title = draw_points(image // 2, camera, flow.points), "LiDAR depth"
    else:
        depth = cv2.copyTo(depth_colors(flow.depth), np.isfinite(flow.depth).view(np.uint8), image // 2)
        depth_title = "estimated depth"
    full_color = color_scale * camera.width
    titles = (
        f"moving objects  {caption}".strip(),
        f"optical flow, full colour at {full_color:.0f} px",
        f"{depth_title}: red {_NEAR:.0f} m, blue {_FAR:.0f} m",
    )
    width = min(camera.width, PANEL_WIDTH) // 2 * 2
    height = max(2, round(camera.height * width / camera.width / 2) * 2)
    movers = draw_motion(image, camera, flow.points, flow.velocity, flow.moving_mask)
    pictures = movers, flow_picture(flow.optical_flow, full_color)
    sizes = (width, height), (width // 2, height // 2), (width // 2, height // 2)
    tiles = [cv2.resize(p, s, interpolation=cv2.INTER_AREA) for p, s in zip((*pictures, depth), sizes, strict=True)]
    for tile, title in zip(tiles, titles, strict=True):
        draw_label(tile, title)
    return np.vstack([tiles[0], np.hstack(tiles[1:])])

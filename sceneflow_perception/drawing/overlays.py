"""Points, movers and their boxes drawn over the camera image."""

from collections.abc import Iterable

import cv2
import numpy as np

from sceneflow_perception.drawing.boxes import (
    Paths,
    arrow,
    box_edges,
    by_urgency,
    object_color,
    object_label,
    trail_lines,
)
from sceneflow_perception.drawing.flow_colors import FULL_COLOR_SHARE, color_wheel, flow_to_rgb
from sceneflow_perception.drawing.labels import Labels, draw_arrow, draw_label, draw_lines, text_scale
from sceneflow_perception.frames import MOVING, MovingObject, SceneFlow
from sceneflow_perception.geometry.camera import Camera

MOVING_COLOR = (255, 90, 20)
STATIC_COLOR = (60, 100, 155)  # dim, so that boxes stand out
UNKNOWN_COLOR = (150, 150, 150)
PANEL_WIDTH = 1280  # of one picture, at most

_CLIP_DEPTH = 0.3  # metres
_MOST_PROMINENT, _HIDDEN_SHARE = 8, 0.65
_NEAR, _FAR = 3.0, 80.0  # metres at the ends of the depth colours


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


def draw_movers(
    image: np.ndarray,
    camera: Camera,
    moving_mask: np.ndarray,
    objects: Iterable[MovingObject] = (),
    trails: Paths | None = None,
) -> np.ndarray:
    """A copy of the image, of any size, with moving pixels tinted and objects of the optical frame drawn over it."""
    camera = camera.resized(*image.shape[1::-1])
    mask = cv2.resize((moving_mask == MOVING).view(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    tinted = cv2.add(cv2.convertScaleAbs(image, alpha=0.6), (*(0.4 * c for c in MOVING_COLOR), 0))  # type: ignore[call-overload]
    picture = cv2.copyTo(tinted, mask, image.copy())
    _draw_objects(picture, camera, objects, trails or {})
    return picture


def _draw_objects(picture: np.ndarray, camera: Camera, objects: Iterable[MovingObject], trails: Paths) -> None:
    """In a crowd, those that are far or hidden get only a thin box."""
    scale, covered = text_scale(picture), np.zeros(picture.shape[:2], bool)
    prominent: list[tuple[MovingObject, tuple[int, int]]] = []  # with the middle of its upper edge
    for mover in by_urgency(objects):
        if len(edges := _projected(camera, box_edges(mover))):
            corners = edges.reshape(-1, 2).clip(0, picture.shape[1::-1]).astype(int)
            (left, top), (right, bottom) = corners.min(0), corners.max(0)
            area = covered[top:bottom, left:right]
            draw_lines(picture, edges, object_color(mover), 1)
            if area.size and area.mean() < _HIDDEN_SHARE and len(prominent) < _MOST_PROMINENT:
                prominent.append((mover, ((left + right) // 2, top)))
            area[:] = True
    for mover, _ in reversed(prominent):
        lines = np.concatenate([box_edges(mover), trail_lines(mover, trails)])
        draw_lines(picture, _projected(camera, lines), object_color(mover), round(3 * scale))
        for start, tip in _projected(camera, arrow(mover)[None]):
            draw_arrow(picture, start, tip, 0.8 * scale)
    labels = Labels(picture)
    for mover, place in prominent:
        labels.add(object_label(mover), place, object_color(mover))


def _projected(camera: Camera, lines: np.ndarray) -> np.ndarray:
    """N×2×3 lines as M×2×2 pixels, cut off where they pass the camera."""
    lines = lines[(lines[..., 2] > _CLIP_DEPTH).any(1)]
    ahead = lines[:, ::-1] - lines
    short = np.maximum(_CLIP_DEPTH - lines[..., 2:], 0)
    return camera.project(lines + ahead * short / np.maximum(ahead[..., 2:], 1e-9))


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
    image: np.ndarray,
    camera: Camera,
    flow: SceneFlow,
    caption: str = "",
    color_scale: float = FULL_COLOR_SHARE,
    trails: Paths | None = None,
) -> np.ndarray:
    """A camera's part of a video frame: movers over the image, the optical flow, and the depth beneath the result."""
    assert flow.optical_flow is not None and flow.moving_mask is not None
    width = min(camera.width, PANEL_WIDTH) // 2 * 2
    height = max(2, round(camera.height * width / camera.width / 2) * 2)
    half, slightly = (width // 2, height // 2), 2 * width >= camera.width
    image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR if slightly else cv2.INTER_AREA)
    dimmed = cv2.resize(image, half, interpolation=cv2.INTER_AREA) // 2
    if flow.depth is None:
        depth, depth_title = draw_points(dimmed, camera.resized(*half), flow.points, size=1), "LiDAR depth"
    else:
        metres = cv2.resize(flow.depth, half, interpolation=cv2.INTER_NEAREST)
        depth, depth_title = (
            cv2.copyTo(depth_colors(metres), np.isfinite(metres).view(np.uint8), dimmed),
            "estimated depth",
        )
    full_color = color_scale * camera.width
    titles = (
        f"moving objects  {caption}".strip(),
        f"optical flow, full colour at {full_color:.0f} px",
        f"{depth_title}: red {_NEAR:.0f} m, blue {_FAR:.0f} m",
    )
    colors = flow_picture(cv2.resize(flow.optical_flow, half, interpolation=cv2.INTER_NEAREST), full_color)
    tiles = [draw_movers(image, camera, flow.moving_mask, flow.objects, trails), colors, depth]
    for tile, title in zip(tiles, titles, strict=True):
        draw_label(tile, title)
    return np.vstack([tiles[0], np.hstack(tiles[1:])])

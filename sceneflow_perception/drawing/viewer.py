"""A window that steps through results in 3D. Open3D is optional, and is imported only when it is asked for."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sceneflow_perception.drawing.boxes import Paths, above, arrow, box_edges, object_color, object_label, trail_lines
from sceneflow_perception.drawing.labels import WHITE, label_picture
from sceneflow_perception.drawing.overlays import depth_colors, motion_colors, ramp_colors
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.frames import MovingObject
from sceneflow_perception.geometry import rigid

COLORINGS = ("motion", "speed", "camera", "depth")
KEYS = "Right, Left: step   Space: play or pause   C: colours   R: reset the view   Q: quit   Mouse: turn, pan, zoom"

_HISTORY = 100  # results that Left can go back through
_FULL_SPEED = 15.0  # m/s that is coloured red
_LABEL_DEPTH = 0.5  # of its object's
_RIGHT, _LEFT = 262, 263  # GLFW's key codes


class ViewedCloud(NamedTuple):
    """One result's N points, with x right, y down and z forward."""

    points: np.ndarray
    velocity: np.ndarray
    moving: np.ndarray
    camera_colors: np.ndarray
    dt: float
    objects: list[MovingObject]
    trails: Paths

    def colors(self, coloring: str) -> np.ndarray:
        if coloring == "motion":
            return motion_colors(self.moving, self.velocity)
        if coloring == "speed":
            return ramp_colors(np.linalg.norm(self.velocity, axis=1) / _FULL_SPEED)
        return self.camera_colors if coloring == "camera" else depth_colors(np.linalg.norm(self.points, axis=1))

    def lines(self, to_eye: np.ndarray, focal: float) -> tuple[np.ndarray, np.ndarray]:
        """The boxes, trails, velocities and labels as M×2×3 lines, and their M×3 colours."""
        parts: list[tuple[np.ndarray, Any]] = [(np.zeros((1, 2, 3)), WHITE)]  # Open3D complains of an empty line set
        for mover in self.objects:
            color = object_color(mover)
            parts += [(box_edges(mover), color), (trail_lines(mover, self.trails), color), (arrow(mover)[None], WHITE)]
            if (anchor := rigid.apply(to_eye, above(mover, 0.4)))[2] > 0:
                label = label_picture(object_label(mover), color)
                parts.append((rigid.apply(rigid.invert(to_eye), _strokes(label, anchor, focal)), label.reshape(-1, 3)))
        colors = [np.broadcast_to(color, (len(lines), 3)) for lines, color in parts]
        return np.concatenate([lines for lines, _ in parts]), np.concatenate(colors)


def _strokes(picture: np.ndarray, anchor: np.ndarray, focal: float) -> np.ndarray:
    """Open3D's window has no text, so each pixel of a label is a line, in the eye's axes and in front of the scene."""
    height, width = picture.shape[:2]
    middle = np.rint(anchor[:2] / anchor[2] * focal)
    pixels = np.argwhere(np.ones((height, width)))[:, ::-1] + middle - [width // 2, height]
    ends = pixels[:, None] + [[0.2, 0.4], [1.2, 0.4]]  # off the pixels' borders, where rounding would decide
    return np.dstack([ends / focal, np.ones(ends.shape[:2])]) * _LABEL_DEPTH * anchor[2]


def import_open3d(needs_screen: bool) -> Any:
    # Without a display, Open3D opens a window that nobody can see or close.
    if (
        needs_screen
        and sys.platform == "linux"
        and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    ):
        raise SceneFlowError("there is no display; use a desktop, or --screenshot, or `sceneflow run --video`")
    try:
        import open3d
    except (ImportError, OSError) as error:
        remedy = "pip install open3d, and on Debian or Ubuntu apt install libusb-1.0-0 libegl1 libgl1"
        raise SceneFlowError(f"the viewer needs Open3D ({error}); {remedy}") from None
    return open3d


class Viewer:
    """Shows at least one scene, and takes further ones as the user steps forward. Use it as a context manager."""

    def __init__(self, scenes: Iterator[ViewedCloud], coloring: str = COLORINGS[0], visible: bool = True) -> None:
        self._open3d = open3d = import_open3d(visible)
        self._scenes, self._history = scenes, deque([next(scenes)], maxlen=_HISTORY)
        self._position, self._coloring = 0, coloring
        self._next_step: float | None = None  # when to step next, while playing
        self._drawn_for: np.ndarray | None = None  # the 4×4 to the eye
        self._window = open3d.visualization.VisualizerWithKeyCallback()
        with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
            if not self._window.create_window("sceneflow view", 1280, 720, visible=visible):
                raise SceneFlowError("cannot open a window; use a desktop or xvfb-run, or `sceneflow run --video`")
            self._cloud, self._lines = open3d.geometry.PointCloud(), open3d.geometry.LineSet()
            self._window.add_geometry(open3d.geometry.TriangleMesh.create_coordinate_frame(1.0))
            self._show()
            for geometry in (self._cloud, self._lines):
                self._window.add_geometry(geometry)
        options = self._window.get_render_option()
        options.background_color, options.point_size = np.array([0.07, 0.08, 0.1]), 2.0
        self._reset_view()

    def step(self, frames: int) -> None:
        """Go one result forward or back, as far as there are any."""
        if self._position + frames == len(self._history):
            if (scene := next(self._scenes, None)) is None:
                self._next_step = None
            else:
                self._history.append(scene)
        self._position = min(max(self._position + frames, 0), len(self._history) - 1)
        self._show()

    def picture(self) -> np.ndarray:
        """H×W×3 uint8 of what the window shows."""
        self._draw_objects()
        self._window.poll_events()
        return np.rint(255 * np.asarray(self._window.capture_screen_float_buffer(True))).astype(np.uint8)

    def run(self) -> None:
        """Until the user closes the window."""
        pressed: deque[int] = deque()
        actions: dict[int, Callable[[], None]] = {
            _RIGHT: lambda: self.step(1),
            _LEFT: lambda: self.step(-1),
            ord(" "): self._toggle_play,
            ord("C"): self._next_coloring,
            ord("R"): self._reset_view,
        }

        def press(key: int, _: object) -> bool:
            pressed.append(key)  # acted on below, so that no error has to pass through GLFW
            return False

        for key in actions:
            self._window.register_key_callback(key, partial(press, key))
        while self._window.poll_events():
            while pressed:
                actions[pressed.popleft()]()
            if self._next_step is not None and time.monotonic() >= self._next_step:
                self._next_step = time.monotonic() + self._history[self._position].dt
                self.step(1)
            self._draw_objects()
            time.sleep(0.01)

    def _toggle_play(self) -> None:
        self._next_step = time.monotonic() if self._next_step is None else None

    def _next_coloring(self) -> None:
        self._coloring = COLORINGS[(COLORINGS.index(self._coloring) + 1) % len(COLORINGS)]
        self._show()

    def _show(self) -> None:
        scene, utility = self._history[self._position], self._open3d.utility
        self._cloud.points = utility.Vector3dVector(scene.points.astype(np.float64))
        self._cloud.colors = utility.Vector3dVector(scene.colors(self._coloring) / 255)
        self._window.update_geometry(self._cloud)
        self._drawn_for = None

    def _draw_objects(self) -> None:
        """Anew if the result has changed, or the eye that the labels face has moved."""
        eye, utility = self._window.get_view_control().convert_to_pinhole_camera_parameters(), self._open3d.utility
        if self._drawn_for is None or not np.array_equal(eye.extrinsic, self._drawn_for):
            self._drawn_for = np.array(eye.extrinsic)
            lines, colors = self._history[self._position].lines(self._drawn_for, eye.intrinsic.get_focal_length()[0])
            self._lines.points = utility.Vector3dVector(lines.reshape(-1, 3))
            self._lines.lines = utility.Vector2iVector(np.arange(2 * len(lines), dtype=np.int32).reshape(-1, 2))
            self._lines.colors = utility.Vector3dVector(colors / 255)
            self._window.update_geometry(self._lines)

    def _reset_view(self) -> None:
        """From above and behind the sensor, at a distance that suits the scene."""
        points = self._history[self._position].points
        depth = float(np.median(np.linalg.norm(points, axis=1))) if len(points) else 10.0
        ahead = float(np.median(points[:, 2])) if len(points) else depth  # near 0 for a whole sweep
        size = max(self._cloud.get_max_bound().max(), 1.0)
        view = self._window.get_view_control()
        view.set_lookat([0, 0, ahead])
        view.set_front([0, -0.5, -1])
        view.set_up([0, -1, 0.5])
        view.set_zoom(max(0.02, 0.65 * depth / size))
        self._window.update_renderer()

    def __enter__(self) -> "Viewer":
        return self

    def __exit__(self, *_: object) -> None:
        self._window.destroy_window()

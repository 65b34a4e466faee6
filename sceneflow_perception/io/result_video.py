"""Results as a video: the first camera's pictures beside the view from above, over the further cameras'."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from sceneflow_perception.drawing.boxes import Paths, Trails
from sceneflow_perception.drawing.flow_colors import FULL_COLOR_SHARE
from sceneflow_perception.drawing.labels import draw_label
from sceneflow_perception.drawing.overlays import draw_movers, result_panel
from sceneflow_perception.drawing.top_view import TopView
from sceneflow_perception.drawing.video import VideoWriter, check_video_name
from sceneflow_perception.io.late_flow import ImageResult, LateFlows
from sceneflow_perception.stream.result import Result
from sceneflow_perception.timeline import MAX_INTERVAL_NS, follows
from sceneflow_perception.writing.atomic import naming_full_disk
from sceneflow_perception.writing.output import Input, Output

_WITHOUT_CAMERA = 1280, 960
_TOP_VIEW_WIDTH = 800  # beside a camera, at most
_LEAST_COLUMNS = 4  # of further cameras, so that one alone does not dwarf the first


class ResultVideo(ExitStack):
    """A frame for each result, at the rate of the first. Use it as a context manager."""

    def __init__(
        self,
        path: str | Path,
        force: bool = False,
        inputs: Iterable[Input] = (),
        caption: str = "",
        color_scale: float = FULL_COLOR_SHARE,
        other_cameras: Iterable[str] = (),
    ) -> None:
        super().__init__()
        check_video_name(path)
        self._output, self._caption, self._color_scale = Output(path, force, inputs), caption, color_scale
        self._late, self._top_view, self._trails = LateFlows(), TopView(), Trails()
        self._others: dict[str, Result | None] = dict.fromkeys(other_cameras)  # each one's latest
        self._opening: list[Result] = []  # those that wait for a camera, which decides the layout
        self._video: VideoWriter | None = None
        self._panel: np.ndarray | None = None
        self._start_ns = self._panel_ns = 0
        self._size, self._aspect = _WITHOUT_CAMERA, 9 / 16

    def __enter__(self) -> "ResultVideo":
        self._files = self.enter_context(ExitStack())
        self.push(lambda kind, *_: None if kind else self._take(self._late.rest(), last=True))
        return self

    def write(self, result: Result) -> None:
        self._take(self._late.add(result))

    def _take(self, results: list[Result], last: bool = False) -> None:
        if self._video is None:
            self._opening += results
            seen = next(filter(ImageResult.of, self._opening), None)
            stamps = [each.flow.stamp_ns for each in self._opening]
            if not stamps or not (seen or last or (len(stamps) > 1 and not follows(stamps[0], stamps[-1]))):
                return
            results, self._opening = self._opening, []
            self._open(results[0], seen)
        assert self._video is not None
        with naming_full_disk(self._output.path):
            for result in results:
                picture = _fitted(
                    self._picture(result, self._trails.follow(result.flow, result.camera_to_cloud)), self._size
                )
                self._video.write(np.vstack([picture, self._strip(result)]) if self._others else picture)

    def _open(self, first: Result, with_camera: Result | None) -> None:
        draft = self._files.enter_context(self._output.draft())
        self._video = self._files.enter_context(VideoWriter(draft, max(1, round(1 / first.flow.dt))))
        self._start_ns = first.flow.stamp_ns
        if with_camera and (camera := with_camera.camera):
            self._size = self._picture(with_camera, {}).shape[1::-1]  # type: ignore[assignment]
            self._panel_ns, self._aspect = self._start_ns, min(camera.height / camera.width, 1.0)

    def _picture(self, result: Result, trails: Paths) -> np.ndarray:
        """A sweep without an image keeps the camera's last pictures, for as long as a next image may follow them."""
        flow, speed = result.flow, np.linalg.norm(result.flow.ego_motion[:3, 3]) / result.flow.dt
        own_speed = f"own speed {speed:.1f} m/s" if np.isfinite(speed) else "own speed unknown"
        caption = f"{self._caption}  {(flow.stamp_ns - self._start_ns) / 1e9:.1f} s  {own_speed}".strip()
        self._top_view.orient(result.forward, result.up)
        if seen := ImageResult.of(result):
            mono = caption if flow.depth is not None else ""
            self._panel = result_panel(seen.image, seen.camera, seen.flow, mono, self._color_scale, trails)
            self._panel_ns = flow.stamp_ns
            if flow.depth is not None:
                return self._panel
        elif self._panel is not None and not follows(self._panel_ns - 1, flow.stamp_ns):
            self._panel = np.zeros_like(self._panel)
            draw_label(self._panel, "no image")
        panels = [] if self._panel is None else [self._panel]
        size = (min(len(panels[0]), _TOP_VIEW_WIDTH), len(panels[0])) if panels else _WITHOUT_CAMERA
        draw_label(above := self._top_view.draw(flow, result.camera_to_cloud, size, trails), caption)
        return np.hstack([*panels, above])

    def _strip(self, result: Result) -> np.ndarray:
        """The further cameras side by side, with their movers tinted."""
        self._others |= {each.camera_name: each for each in result.companions if each.camera_name in self._others}
        width = self._size[0] // max(len(self._others), _LEAST_COLUMNS)
        size, tiles = (width, round(width * self._aspect)), []
        for name, seen in self._others.items():
            if seen is None or abs(result.flow.stamp_ns - seen.flow.stamp_ns) > MAX_INTERVAL_NS:
                tile, title = np.zeros((*size[::-1], 3), np.uint8), f"{name}: no image"
            else:
                assert seen.image is not None and seen.camera is not None and seen.flow.moving_mask is not None
                tile, title = (
                    _fitted(draw_movers(_shrunk(seen.image, size), seen.camera, seen.flow.moving_mask), size),
                    name,
                )
            draw_label(tile, title)
            tiles.append(tile)
        return _fitted(np.hstack(tiles), (self._size[0], size[1]))


def _shrunk(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    scale = min(size[0] / picture.shape[1], size[1] / picture.shape[0])
    return cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _fitted(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Between black bars, where a camera came late or changed its size."""
    if picture.shape[1::-1] == size:
        return picture
    small = _shrunk(picture, size)
    across, down = size[0] - small.shape[1], size[1] - small.shape[0]
    return np.pad(small, ((down // 2, down - down // 2), (across // 2, across - across // 2), (0, 0)))

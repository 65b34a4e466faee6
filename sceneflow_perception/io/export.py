"""Results as files for other programs: flow images, clouds and video."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from sceneflow_perception.drawing.flow_colors import FULL_COLOR_SHARE
from sceneflow_perception.drawing.overlays import result_panel
from sceneflow_perception.drawing.video import VideoWriter, check_video_name
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.cloud_files import write_pcd, write_ply
from sceneflow_perception.io.flow_files import write_flo, write_kitti_flow
from sceneflow_perception.stream.outputs import scene_flow_points
from sceneflow_perception.stream.result import Result
from sceneflow_perception.writing.atomic import naming_full_disk
from sceneflow_perception.writing.marks import manifest_line, write_manifest
from sceneflow_perception.writing.output import Input, Output

_INDEX = "frames.csv"
_WRITERS: dict[str, tuple[str, Callable[[Path, Result], None]]] = {
    "kitti": (".png", lambda path, result: write_kitti_flow(path, result.flow.optical_flow)),
    "flo": (".flo", lambda path, result: write_flo(path, result.flow.optical_flow)),
    "pcd": (".pcd", lambda path, result: write_pcd(path, scene_flow_points(result))),
    "ply": (".ply", lambda path, result: write_ply(path, scene_flow_points(result))),
}
FORMATS = tuple(_WRITERS)


class ResultExporter(ExitStack):
    """Writes FORMAT/000000.suffix and so on, and frames.csv with the stamps. Use it as a context manager."""

    def __init__(
        self, folder: str | Path, formats: Collection[str], force: bool = False, inputs: Iterable[Input] = ()
    ) -> None:
        super().__init__()
        if unknown := [name for name in formats if name not in _WRITERS]:
            raise SceneFlowError(f"unknown export format {unknown[0]!r}; choose from {', '.join(FORMATS)}")
        self._output, self._formats = Output(folder, force, inputs, folder=True), set(formats)
        self._count = 0

    def __enter__(self) -> Any:
        self._folder, self._index = self.enter_context(self._opened())
        return self

    def write(self, result: Result) -> None:
        with naming_full_disk(self._output.path):
            for name in self._formats:
                suffix, write = _WRITERS[name]
                write(file := self._folder / name / f"{self._count:06d}{suffix}", result)
                manifest_line(self._folder, file)  # now, so that an interrupted run ends promptly
            self._index.write(f"{self._count:06d},{result.flow.stamp_ns},{result.flow.dt:.9f}\n")
        self._count += 1

    @contextmanager
    def _opened(self) -> Iterator[tuple[Path, TextIO]]:
        with self._output.draft() as folder:
            for name in self._formats:
                (folder / name).mkdir(parents=True)
            with (folder / _INDEX).open("w", buffering=1) as index:
                index.write("frame,stamp_ns,dt\n")
                yield folder, index
            write_manifest(folder)


class ResultVideo(ExitStack):
    """A video of results at the rate of the first. Use it as a context manager."""

    def __init__(
        self,
        path: str | Path,
        force: bool = False,
        inputs: Iterable[Input] = (),
        caption: str = "",
        color_scale: float = FULL_COLOR_SHARE,
    ) -> None:
        super().__init__()
        check_video_name(path)
        self._output, self._caption, self._color_scale = Output(path, force, inputs), caption, color_scale
        self._video: VideoWriter | None = None
        self._start_ns = 0

    def write(self, result: Result) -> None:
        flow = result.flow
        if self._video is None:
            draft = self.enter_context(self._output.draft())
            self._video = self.enter_context(VideoWriter(draft, max(1, round(1 / flow.dt))))
            self._start_ns = flow.stamp_ns
        caption = f"{self._caption}  {(flow.stamp_ns - self._start_ns) / 1e9:.1f} s".strip()
        with naming_full_disk(self._output.path):
            self._video.write(result_panel(result.image, result.camera, flow, caption, self._color_scale))

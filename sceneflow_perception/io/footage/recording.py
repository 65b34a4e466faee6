"""Frames and a lens as the topics that a camera's driver would have published."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.footage.image_folder import ImageFolder
from sceneflow_perception.io.footage.lens import Lens
from sceneflow_perception.io.footage.source import FootageOptions, FrameSource
from sceneflow_perception.io.recording import CAMERA_FRAME, CAMERA_INFO_TOPIC, Record, Recording, Topic
from sceneflow_perception.stream.calibration_files import rig_files
from sceneflow_perception.stream.messages import rosbags_messages
from sceneflow_perception.timeline import Timeline
from sceneflow_perception.writing.output import Entries

logger = logging.getLogger(__name__)

IMAGE_TOPIC = "/camera/image_raw"
IMAGE_NAME = re.compile(r"(?is:[^.].*\.(png|jpe?g|bmp|tiff?|webp|p[gpn]m|jp2|avif|hei[cf]))")
VIDEO_NAME = re.compile(
    r"(?is:[^.].*\.(mp4|m4v|mov|mkv|webm|avi|m?ts|m2ts|mpe?g|vob|wmv|asf|flv|3gp|ogv|mxf|lrv|y4m|dv|h?26[45]|hevc|mjpe?g))"
)


def files_named(folder: Path, names: re.Pattern[str]) -> list[Path]:
    return sorted(file for file in folder.iterdir() if names.fullmatch(file.name) and file.is_file())


class Footage(Recording):
    """Without a lens in the options, its CameraInfo is that of an uncalibrated camera."""

    def __init__(self, path: Path, options: FootageOptions) -> None:
        super().__init__(path)
        self._build, self._source = rosbags_messages(), self._open(options)
        self.sources += rig_files(options.calibration) if options.calibration else []
        lens_given = options.calibration or options.flags
        self.lens = Lens(
            path, self._source, options if lens_given else replace(options, max_size=max(self._source.size))
        )
        times = self._source.times_ns
        self._indices = _thinned(times) if options.thin else list(range(len(times)))
        for topic, kind in ((CAMERA_INFO_TOPIC, "CameraInfo"), (IMAGE_TOPIC, "Image")):
            self.topics[topic] = Topic(topic, f"sensor_msgs/msg/{kind}", len(self._indices))
        if len(self._indices) < len(times) or self.lens.size != self.lens.shown_size:
            text = "%s has %d frames of %dx%d; using %d of them at %dx%d"
            logger.info(text, path, len(times), *self.lens.shown_size, len(self._indices), *self.lens.size)

    def messages(self, topics: Collection[str] | None = None, since_ns: int = 0) -> Iterator[Record]:
        wanted = self.topics.keys() if topics is None else self.topics.keys() & set(topics)
        indices = [index for index in self._indices if self._source.times_ns[index] >= since_ns]
        frames: Iterator[tuple[int, Any]] = ((self._source.times_ns[index], None) for index in indices)
        if IMAGE_TOPIC in wanted and indices:
            frames = self._source.frames(indices, self.lens.scaled_size)
        for stamp, pixels in frames:
            header = self._build.header(stamp, CAMERA_FRAME)
            if CAMERA_INFO_TOPIC in wanted:
                yield Record(CAMERA_INFO_TOPIC, stamp, self._camera_info(header))
            if pixels is not None:
                encoding = f"{'rgb' if pixels.ndim == 3 else 'mono'}{8 * pixels.itemsize}"
                yield Record(IMAGE_TOPIC, stamp, self._build.image(header, self.lens(pixels), encoding))

    def _open(self, options: FootageOptions) -> FrameSource:
        if self.path.is_dir():
            self.sources.append(Entries(self.path, IMAGE_NAME.pattern))
            return ImageFolder(self.path, files_named(self.path, IMAGE_NAME), options.fps, self.note)
        from sceneflow_perception.io.footage.video import Video  # FFmpeg takes long to load

        return Video(self.path, options.fps, self.note)

    def _camera_info(self, header: Any) -> Any:
        info = self._build.camera_info(header, self.lens.camera or Camera(*self.lens.size, 1, 1, 0, 0))
        return info if self.lens.camera else replace(info, k=np.zeros(9), p=np.zeros(12))


def _thinned(times_ns: list[int]) -> list[int]:
    """The frames that the pipeline would keep, so that the others are neither converted nor copied to its bag."""
    timeline, kept = Timeline[int](2, thin=True), set[int]()
    for index, time_ns in enumerate(times_ns):
        kept.update(timeline.push(time_ns, index) or ())
    return sorted(kept) or list(range(len(times_ns)))

"""Video files that ordinary players and browsers open. OpenCV's wheels cannot encode H.264, so PyAV does."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.writing.marks import SEAL_SIZE, seal

_H264 = "libx264", {"crf": "22", "preset": "superfast"}
_VP9 = "libvpx-vp9", {"crf": "30", "b": "0", "deadline": "realtime", "cpu-used": "6"}
# The header of each container's padding element, which holds our seal.
_FREE_BOX = (8 + SEAL_SIZE).to_bytes(4, "big") + b"free"
_VOID_ELEMENT = bytes([0xEC, 0x80 | SEAL_SIZE])
_JUNK_CHUNK = b"JUNK" + SEAL_SIZE.to_bytes(4, "little")
_CODECS = {
    ".mp4": (*_H264, _FREE_BOX),
    ".mov": (*_H264, _FREE_BOX),
    ".mkv": (*_H264, _VOID_ELEMENT),
    ".avi": (*_H264, _JUNK_CHUNK),
    ".webm": (*_VP9, _VOID_ELEMENT),
}


def check_video_name(path: str | Path) -> None:
    if Path(path).suffix.lower() not in _CODECS:
        raise SceneFlowError(f"{path}: a video's name must end in {', '.join(_CODECS)}")


class VideoWriter:
    """Encodes RGB pictures at the size of the first. Use it as a context manager; no picture, no file."""

    def __init__(self, path: str | Path, fps: float = 10.0) -> None:
        check_video_name(path)
        self._path = Path(path).absolute()  # FFmpeg takes what precedes a colon in a relative name for a protocol
        self._rate = Fraction(fps).limit_denominator(100)
        self._container: Any = None
        self._stream: Any = None

    def write(self, picture: np.ndarray) -> None:
        if self._container is None:
            self._open(*picture.shape[1::-1])
        height, width = picture.shape[:2]
        even: Any = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(even, "rgb24")))

    def close(self) -> None:
        container, self._container = self._container, None
        if container is not None:
            with container:
                container.mux(self._stream.encode(None))
            seal(self._path, _CODECS[self._path.suffix.lower()][2])

    def _open(self, width: int, height: int) -> None:
        suffix = self._path.suffix.lower()
        codec, options, _ = _CODECS[suffix]
        index_first = {"movflags": "faststart"} if suffix in (".mp4", ".mov") else {}  # plays while it downloads
        self._container = av.open(str(self._path), "w", container_options=index_first)
        self._stream = self._container.add_stream(codec, self._rate, options=options)
        self._stream.thread_count = cv2.getNumThreads()  # FFmpeg would take every core
        # Players want 4:2:0, which wants even sides.
        self._stream.pix_fmt, self._stream.width, self._stream.height = (
            "yuv420p",
            width + width % 2,
            height + height % 2,
        )

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with suppress(*([av.FFmpegError, OSError] if kind else [])):  # on a full disk, closing fails too
            self.close()

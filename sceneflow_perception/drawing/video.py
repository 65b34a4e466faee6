"""Video files that ordinary players and browsers open. OpenCV's wheels cannot encode H.264, so PyAV does."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError

_H264 = "libx264", {"crf": "20", "preset": "veryfast"}
_CODECS = {
    ".mp4": _H264,
    ".mov": _H264,
    ".mkv": _H264,
    ".avi": _H264,
    ".webm": ("libvpx-vp9", {"crf": "30", "b": "0", "deadline": "realtime", "cpu-used": "6"}),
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

    def _open(self, width: int, height: int) -> None:
        suffix = self._path.suffix.lower()
        codec, options = _CODECS[suffix]
        index_first = {"movflags": "faststart"} if suffix in (".mp4", ".mov") else {}  # plays while it downloads
        self._container = av.open(str(self._path), "w", container_options=index_first)
        self._stream = self._container.add_stream(codec, self._rate, options=options)
        # Players want 4:2:0, which wants even sides.
        self._stream.pix_fmt, self._stream.width, self._stream.height = (
            "yuv420p",
            width + width % 2,
            height + height % 2,
        )

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

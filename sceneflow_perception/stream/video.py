"""A camera's video stream. Every packet is decoded as it comes, since the next ones build on it."""

import re
from dataclasses import dataclass
from typing import Any

from sceneflow_perception.errors import MAX_PIXELS, SceneFlowError
from sceneflow_perception.stream.messages import Message, stamp_ns
from sceneflow_perception.timeline import is_rewind

_DECODERS = {"[hx][._]?264|avc": "h264", "[hx][._]?265|hevc": "hevc", "av1": "libdav1d", "vp9": "vp9", "vp8|vpx": "vp8"}
_H264_UNIT = re.compile(rb"\x00\x00\x01([\x01\x21\x41\x61\x25\x45\x65\x27\x47\x67])(.{1,12})", re.DOTALL)
_H264_IDR, _H264_SPS, _H264_PLAIN_PROFILES = 5, 7, (66, 77, 88)
_BROKEN = (
    "the video cannot be decoded until its next key frame, as packets are missing or damaged, or its images are over"
    f" the limit of {MAX_PIXELS:,} pixels; if that lasts, send it reliably and with more key frames"
)


@dataclass(frozen=True)
class VideoImage:
    """Still in the codec's colours, since many are never needed."""

    header: Message
    format: str
    frame: Any


def video_codec(image: Message) -> str | None:
    """The decoder for a CompressedImage that holds video. Its `format` names the codec or the encoder."""
    described = getattr(image, "format", "").lower()
    return next((name for pattern, name in _DECODERS.items() if re.search(pattern, described)), None)


class VideoDecoder:
    def __init__(self, codec: str) -> None:
        import av  # slow to import

        self.codec, self._av = codec, av
        self._context: Any = av.CodecContext.create(codec, "r")
        # Unless it is told to fail, the H.265 decoder passes over a missing reference in silence.
        self._context.options = {"max_pixels": str(MAX_PIXELS)} | ({"err_detect": "explode"} if codec == "hevc" else {})
        self._numbers = _FrameNumbers()
        self._pending: dict[int, Message] = {}  # by stamp: the packets whose images have not come out
        self._last, self._broken = (0, b""), False

    def add(self, message: Message) -> list[VideoImage]:
        """The images that a packet completes. Raises SceneFlowError while they would be wrong."""
        stamp, data = stamp_ns(message), bytes(message.data)
        if (stamp, data) == self._last or not data:
            return []
        if is_rewind(self._last[0], stamp):
            self._context.flush_buffers()
            self._pending.clear()
        packet, self._last = self._av.Packet(data), (stamp, data)
        packet.pts, self._pending[stamp] = stamp, message
        self._broken |= self.codec == "h264" and self._numbers.skip(data)
        images = self._decode(packet)
        if self._broken:
            raise SceneFlowError(_BROKEN)
        return images

    def flush(self) -> list[VideoImage]:
        """What B-frames hold back, at the end of a recording."""
        return self._decode(None)

    def _decode(self, packet: Any) -> list[VideoImage]:
        try:
            frames = self._context.decode(packet)
        except self._av.FFmpegError:
            frames, self._broken = [], True
        images = []
        for frame in frames:
            self._broken = frame.is_corrupt or (self._broken and not frame.key_frame)
            if frame.key_frame or not self._context.has_b_frames:
                self._pending = {stamp: each for stamp, each in self._pending.items() if stamp >= (frame.pts or 0)}
            # Images come out in the order of time, whether a B-frame's packet bears its own stamp or the next one.
            if self._pending:
                source = self._pending.pop(min(self._pending))
                images += [VideoImage(source.header, source.format, frame)] * (not self._broken)
        while len(self._pending) > 32:  # more than any codec holds back
            del self._pending[min(self._pending)]
        return images


class _FrameNumbers:
    """H.264's `frame_num`. FFmpeg hides a lost frame, and then gives images that smear until the next key frame."""

    def __init__(self) -> None:
        self._bits = self._last = 0

    def skip(self, packet: bytes) -> bool:
        """Whether a frame is missing before this one. The fields are those of the standard's 7.3.2.1 and 7.3.3."""
        for unit in _H264_UNIT.finditer(packet):
            kind, fields = unit[1][0] & 31, _Bits(unit[2])
            if kind == _H264_SPS:
                profile, scaled = fields.take(24) >> 16, False
                fields.golomb()
                if profile not in _H264_PLAIN_PROFILES:
                    fields.take(fields.golomb() == 3)
                    fields.golomb(count=2)
                    scaled = bool(fields.take(2) & 1)  # then matrices follow, which few cameras send
                self._bits = 0 if scaled else min(fields.golomb() + 4, 16)
            else:
                fields.golomb(count=3)
                last, self._last = self._last, fields.take(self._bits)
                return kind != _H264_IDR and (self._last - last) % (1 << self._bits) > 1
        return False


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._text = "".join(f"{byte:08b}" for byte in data)

    def take(self, count: int) -> int:
        taken, self._text = self._text[:count], self._text[count:]
        return int(taken or "0", 2)

    def golomb(self, count: int = 1) -> int:
        """The last of so many Exp-Golomb numbers."""
        return [self.take(2 * max(self._text.find("1"), 0) + 1) - 1 for _ in range(count)][-1]

"""The frames of a video file, through FFmpeg."""

import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from sceneflow_perception.errors import SceneFlowError, check_image_size
from sceneflow_perception.io.footage.source import Note, Orientation, Size
from sceneflow_perception.io.recording import FIRST_STAMP_NS

_NO_TIMESTAMPS, _PQ = 0x80, 16  # AVFMT_NOTIMESTAMPS, AVCOL_TRC_SMPTE2084


class Video:
    def __init__(self, path: Path, fps: float | None, note: Note) -> None:
        self._path, self._note = path, note
        with self._open() as (container, stream):
            if (first := next(filter(None, self._decoded(self._packets(container, stream), stream)), None)) is None:
                raise SceneFlowError(f"{path} has no frame that can be decoded; copy it again, or convert it to H.264")
            self.size: Size = first.width, first.height
            self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
            self.orientation = _orientation(first)
            self._is_pq = stream.codec_context.color_trc == _PQ
            # Other codecs' frames may be marked as unreferenced and still serve a higher temporal layer.
            self._can_skip = stream.codec_context.name == "h264" and not first.interlaced_frame
        self._presentation_times: list[int] | None = None  # in the stream's units; without them, frames are counted
        self.times_ns = self._index(fps)

    def frames(self, indices: Sequence[int], size: Size) -> Iterator[tuple[int, np.ndarray]]:
        times, reformatter = self._presentation_times, VideoReformatter()
        needed = {times[index] for index in indices} if times and self._can_skip else None
        due = 0  # in `indices`. A later frame stands in for one that is lost, or that was a field.
        with self._open() as (container, stream):
            packets = self._packets(container, stream)
            packets = _from_key_frame(packets, times[indices[0]]) if times and indices[0] else packets
            for count, frame in enumerate(self._decoded(packets, stream, needed)):
                if frame is None:
                    continue
                index = count if times is None or frame.pts is None else bisect.bisect_left(times, frame.pts)
                if due == len(indices) or not indices[due] <= index < len(self.times_ns):
                    continue
                if abs(frame.width / frame.height * self.size[1] / self.size[0] - 1) > 0.02:
                    self._note(f"{self._path} changes its shape to {frame.width}x{frame.height}; skipping those frames")
                else:
                    due = bisect.bisect_right(indices, index)
                    yield self.times_ns[index], self._pixels(frame, size, reformatter)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        try:  # FFmpeg takes what precedes a colon in a relative name for a protocol
            container = av.open(str(self._path.absolute()), metadata_errors="ignore")
        except av.FFmpegError as error:
            raise SceneFlowError(
                f"{self._path} is not a readable video ({error.strerror}); copy it again. An MP4 whose recording was"
                " cut off has no index, and needs repair"
            ) from error
        with container:
            streams = [
                each
                for each in container.streams.video
                if each.codec_context and not each.disposition & Disposition.attached_pic
            ]
            if not streams:
                raise SceneFlowError(f"{self._path} has no video track that can be decoded; convert it to H.264")
            stream = max(streams, key=lambda each: each.width * each.height)
            check_image_size(stream.width or 1, stream.height or 1)  # some tell only with their first frame
            stream.thread_type, stream.thread_count = "AUTO", min(cv2.getNumberOfCPUs(), 4)  # each holds frames
            yield container, stream

    def _packets(self, container: Any, stream: Any) -> Iterator[Any]:
        try:
            yield from (packet for packet in container.demux(stream) if packet.size)
        except av.FFmpegError:
            self._note_damage()

    def _decoded(self, packets: Iterator[Any], stream: Any, needed: set[int] | None = None) -> Iterator[Any]:
        """None for a damaged frame. Given `needed` times, others are decoded only if some frame refers to them."""
        smeared = False  # damage spreads to every frame up to the next key frame, and would pass for motion
        for packet in chain(packets, [None]):
            if packet is not None and needed is not None:
                stream.codec_context.skip_frame = "DEFAULT" if packet.pts in needed else "NONREF"
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                frames = [None]
            for frame in frames:
                if smeared := frame is None or frame.is_corrupt or (smeared and not frame.key_frame):
                    self._note_damage()
                yield None if smeared else frame

    def _index(self, fps: float | None) -> list[int]:
        """The frames' times, from the packets alone."""
        with self._open() as (container, stream):
            packets = [(each.pts, each.dts) for each in self._packets(container, stream) if not each.is_discard]
            timed, unit = not container.format.flags & _NO_TIMESTAMPS, stream.time_base * 10**9
            # AVI holds only the times of decoding, and MPEG's program stream not every time of presentation.
            presented = timed and container.format.name != "avi" and all(pts is not None for pts, _ in packets)
            # Matroska states only the whole file's length, and sound may go on for a little longer.
            stated_ns = stream.duration * unit if stream.duration else (container.duration or 0) * 1000 - 10**9
        times = [pts if presented else dts for pts, dts in packets]
        timed = timed and None not in times
        if rewinds := any(later < earlier for earlier, later in pairwise(dts for _, dts in packets if dts is not None)):
            timed = presented = False
        if presented:
            times = self._presentation_times = sorted(set(times))
        if timed and (times[-1] - times[0]) * unit * (1 + 2 / len(times)) + 3e8 < stated_ns:
            self._note_damage()
        if fps:
            return [FIRST_STAMP_NS + round(index * 1e9 / fps) for index in range(len(times))]
        if not timed:
            cause = (
                "has times that jump back, as joined clips do" if rewinds else "does not say when its frames were taken"
            )
            raise SceneFlowError(f"{self._path} {cause}; give their rate with --fps")
        return [FIRST_STAMP_NS + round((time - times[0]) * unit) for time in times]

    def _pixels(self, frame: Any, size: Size, reformatter: VideoReformatter) -> np.ndarray:
        deep_grey = len(frame.format.components) == 1 and frame.format.components[0].bits > 8  # a thermal camera's
        width, height = size[0], frame.height if frame.interlaced_frame else size[1]
        converted = reformatter.reformat(
            frame, width, height, "gray16le" if deep_grey else "rgb24", interpolation="AREA"
        )
        pixels: np.ndarray = converted.to_ndarray()
        if frame.interlaced_frame:  # the two fields show two instants, so the top one fills the other's rows
            pixels = pixels.copy()
            pixels[1:-1:2] = cv2.addWeighted(pixels[:-2:2], 0.5, pixels[2::2], 0.5, 0)
            pixels[-1] = pixels[(height - 1) // 2 * 2]
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        return cv2.LUT(pixels, _pq_to_sdr()) if self._is_pq and not deep_grey else pixels

    def _note_damage(self) -> None:
        self._note(f"{self._path} is damaged or cut short; using the frames that can be decoded")


def _from_key_frame(packets: Iterator[Any], pts: int) -> Iterator[Any]:
    """From the last one before a time. Not every container can seek to it."""
    held: list[Any] = []
    for packet in packets:
        if packet.pts is None or packet.pts >= pts:
            return chain(held, [packet], packets)
        if packet.is_keyframe:
            held.clear()
        held.append(packet)
    return iter(held)


def _orientation(frame: Any) -> Orientation:
    """The display matrix takes (x, y) to (a·x + c·y, b·x + d·y). Its angle alone would miss a mirror image."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


@cache
def _pq_to_sdr() -> np.ndarray:
    """HDR10 spends half of its codes on highlights. HLG needs no table, as it is made to pass for SDR."""
    root = np.linspace(0, 1, 256) ** (32 / 2523)  # the curve of SMPTE ST 2084
    nits = 1e4 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return np.rint(255 * (nits / (nits + 100)) ** (1 / 2.2)).astype(np.uint8)

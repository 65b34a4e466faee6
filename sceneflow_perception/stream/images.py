"""Image and CompressedImage messages to RGB arrays."""

import io
import re

import cv2
import numpy as np
from PIL import JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from sceneflow_perception.errors import SceneFlowError, check_image_size
from sceneflow_perception.stream.brightness import levels_of, to_eight_bits
from sceneflow_perception.stream.messages import Message
from sceneflow_perception.stream.video import VideoImage, video_codec

# OpenCV names a Bayer pattern by its second row, ROS by its first.
_BAYER = {
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
}
_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    **{name: (1, conversion) for name, conversion in _BAYER.items()},
}
# Encoding: (type of a value, values per pixel, conversion to RGB). Bare OpenCV types are in OpenCV's colour order.
_ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    **{f"{name}{bits}": (f"u{bits // 8}", *layout) for name, layout in _LAYOUTS.items() for bits in (8, 16)},
    **{f"8uc{_LAYOUTS[name][0]}": ("u1", *_LAYOUTS[name]) for name in ("mono", "bgr", "bgra")},
    "16uc1": ("u2", *_LAYOUTS["mono"]),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
    "nv12": ("u1", 1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": ("u1", 1, cv2.COLOR_YUV2RGB_NV21),
}
_FILE_READERS = {b"\x89P": PngImagePlugin.PngImageFile, **dict.fromkeys((b"II", b"MM"), TiffImagePlugin.TiffImageFile)}


def read_pixels(message: Message, kind: str, channels: int, rows: int | None = None) -> np.ndarray:
    """A view of an Image's values as H×W×channels, with the message's padding and byte order."""
    width, rows = int(message.width), rows or int(message.height)
    check_image_size(width, int(message.height))
    value = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    data, row_bytes = np.frombuffer(message.data, np.uint8), width * channels * value.itemsize
    step = int(message.step) or row_bytes
    if step < row_bytes or len(data) < step * (rows - 1) + row_bytes:
        raise SceneFlowError(
            f"a {width}x{message.height} {message.encoding} image with step {step} does not fit its {len(data)} bytes;"
            " check the camera driver"
        )
    return np.ndarray((rows, width, channels), value, data, strides=(step, channels * value.itemsize, value.itemsize))


def check_image(message: Message) -> None:
    """Raise for what is wrong with a message's layout or size, without touching its pixels."""
    if not hasattr(message, "format"):
        _raw_view(message)
    elif not video_codec(message):  # whose decoder keeps to the limit
        check_image_size(*_claimed_size(message))


def decode_colors(message: Message) -> np.ndarray:
    """H×W×3 RGB at the message's own depth: uint8 or uint16."""
    try:
        if isinstance(message, VideoImage):
            return _video_colors(message)
        return _decompress(message) if hasattr(message, "format") else _convert(message)
    except cv2.error as error:
        raise SceneFlowError(f"an image cannot be decoded ({error.err}); check the camera driver") from error


def decode_image(message: Message) -> np.ndarray:
    """H×W×3 uint8 RGB."""
    colors = decode_colors(message)
    return to_eight_bits(colors, levels_of(colors))


def _raw_view(message: Message) -> tuple[np.ndarray, int | None]:
    encoding = message.encoding.strip().lower()
    if encoding not in _ENCODINGS:
        raise SceneFlowError(
            f"the image encoding {message.encoding!r} is not supported; publish rgb, bgr, mono, Bayer or YUV images"
        )
    kind, channels, conversion = _ENCODINGS[encoding]
    chroma_rows = int(message.height) // 2 if encoding.startswith("nv") else 0
    return read_pixels(message, kind, channels, int(message.height) + chroma_rows), conversion


def _convert(message: Message) -> np.ndarray:
    view, conversion = _raw_view(message)
    pixels = np.require(view, view.dtype.newbyteorder("="), ["C", "A"])
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _decompress(message: Message) -> np.ndarray:
    check_image_size(*_claimed_size(message))
    data = np.frombuffer(message.data, np.uint8)
    pixels = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)  # which also ignores EXIF rotation, as the calibration does
    if pixels is None or pixels.dtype not in (np.uint8, np.uint16):
        raise SceneFlowError("a compressed image is damaged; check the camera driver and the link to it")
    # image_transport writes "SOURCE; CODEC compressed STORED". It keeps a Bayer mosaic unless STORED says mono8.
    described = message.format.lower()
    if pixels.ndim == 2:
        mosaic = re.match(r"bayer_[rgb]{4}(?!.*compressed mono)", described)
        return cv2.cvtColor(pixels, _BAYER.get(mosaic[0] if mosaic else "", cv2.COLOR_GRAY2RGB))
    if "compressed rgb" in described:
        return np.ascontiguousarray(pixels[..., :3])
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def _video_colors(image: VideoImage) -> np.ndarray:
    # ffmpeg_image_transport writes "CODEC;PIXEL FORMAT;ENCODED;SOURCE", and encodes one channel as if it were luma.
    if mosaic := re.match(r"[^;]*;[^;]*;(bayer_[rgb]{4}|mono)8", image.format):
        luma = image.frame.planes[0]
        pixels = np.ndarray((luma.height, luma.width), np.uint8, luma, strides=(luma.line_size, 1))
        return cv2.cvtColor(pixels, _BAYER.get(mosaic[1], cv2.COLOR_GRAY2RGB))
    from av.video.reformatter import VideoReformatter  # slow to import

    # The frame's own would stay in a pool's thread, and freeing it there hangs a forked process.
    return np.ascontiguousarray(VideoReformatter().reformat(image.frame, format="rgb24").to_ndarray())


def _claimed_size(message: Message) -> tuple[int, int]:
    """The size in a file's header, read without decoding any pixels."""
    data = np.frombuffer(message.data, np.uint8)
    try:
        return _FILE_READERS.get(data[:2].tobytes(), JpegImagePlugin.JpegImageFile)(io.BytesIO(data.data)).size
    except (SyntaxError, OSError, ValueError) as error:
        raise SceneFlowError(
            f"a compressed image of the format {message.format[:60]!r} is neither JPEG nor PNG nor TIFF; publish one"
            " of those, raw images, or video with h264 or h265 as its format"
        ) from error

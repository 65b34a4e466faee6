"""Image and CompressedImage messages to RGB arrays."""

import io
import re

import cv2
import numpy as np
from PIL import JpegImagePlugin, PngImagePlugin

from sceneflow_perception.errors import SceneFlowError, check_image_size
from sceneflow_perception.stream.messages import Message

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
    if hasattr(message, "format"):
        check_image_size(*_claimed_size(np.frombuffer(message.data, np.uint8)))
    else:
        _raw_view(message)


def decode_colors(message: Message) -> np.ndarray:
    """H×W×3 RGB at the message's own depth: uint8 or uint16."""
    try:
        return _decompress(message) if hasattr(message, "format") else _convert(message)
    except cv2.error as error:
        raise SceneFlowError(f"an image cannot be decoded ({error.err}); check the camera driver") from error


def decode_image(message: Message) -> np.ndarray:
    """H×W×3 uint8 RGB."""
    colors = decode_colors(message)
    return to_eight_bits(colors, significant_bits(colors))


def significant_bits(colors: np.ndarray) -> int:
    """How many bits the sensor fills: many put 10, 12 or 14 in the low end of 16."""
    if colors.dtype == np.uint8:
        return 8
    used = int(colors.max()).bit_length()
    # A dark frame is dark at any depth. Brightened, its noise would pass for texture.
    return 16 if used <= 14 and _is_noise(colors) else max(8, used + used % 2)


def _is_noise(colors: np.ndarray) -> bool:
    """Whether next to nothing is left of an image's variance after averaging it over 16×16 pixels."""
    green = colors[..., 1].astype(np.float32)
    height, width = green.shape
    coarse = cv2.resize(green, (max(width // 16, 1), max(height // 16, 1)), interpolation=cv2.INTER_AREA)
    return bool(coarse.size > 1 and coarse.var() < 0.025 * green.var())


def to_eight_bits(colors: np.ndarray, bits: int) -> np.ndarray:
    return colors if colors.dtype == np.uint8 else (colors >> (bits - 8)).astype(np.uint8)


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
    check_image(message)
    data = np.frombuffer(message.data, np.uint8)
    pixels = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)  # which also ignores EXIF rotation, as the calibration does
    if pixels is None:
        raise SceneFlowError("a compressed image is damaged; check the camera driver and the link to it")
    # image_transport writes "SOURCE; CODEC compressed STORED", and stores a Bayer mosaic as a grey image.
    described = message.format.lower()
    if pixels.ndim == 2:
        mosaic = re.match(r"bayer_[rgb]{4}", described)
        return cv2.cvtColor(pixels, _BAYER.get(mosaic[0] if mosaic else "", cv2.COLOR_GRAY2RGB))
    if "compressed rgb" in described:
        return np.ascontiguousarray(pixels[..., :3])
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def _claimed_size(data: np.ndarray) -> tuple[int, int]:
    """The size in a JPEG's or PNG's header, read without decoding any pixels."""
    reader = PngImagePlugin.PngImageFile if data[:4].tobytes() == b"\x89PNG" else JpegImagePlugin.JpegImageFile
    try:
        return reader(io.BytesIO(data.data)).size
    except (SyntaxError, OSError, ValueError) as error:
        raise SceneFlowError("a compressed image is neither JPEG nor PNG; publish one of those, or raw") from error

"""Image, flow and disparity files. In memory, flow and disparity are float32 pixels with NaN where unknown."""

import re
from pathlib import Path

import cv2
import numpy as np

from sceneflow_perception.errors import SceneFlowError, check_image_size
from sceneflow_perception.writing.marks import seal
from sceneflow_perception.writing.output import Output

KITTI_FLOW_RANGE, KITTI_MAX_DISPARITY = (-512, 512 - 1 / 64), 256 - 1 / 256  # pixels; the PNGs hold no more

_FLO_MAGIC = b"PIEH"
_FLO_UNKNOWN = 1e10  # Middlebury's marker; readers take anything over 1e9 for it
_PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_PFM_HEADER = re.compile(rb"P([Ff])\s+(\d+)\s+(\d+)\s+(-?)[\d.eE+-]+[ \t]*\r?\n")


def read_image(path: str | Path) -> np.ndarray:
    """H×W×3 uint8 RGB, from a colour or grey file."""
    return cv2.cvtColor(decode_file(path, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def write_image(path: str | Path, image: np.ndarray) -> None:
    """Write H×W×3 RGB or H×W grey in the format that the suffix names."""
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    Path(path).write_bytes(cv2.imencode(Path(path).suffix, pixels)[1].tobytes())  # imwrite hides a full disk


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"):
        raise SceneFlowError(f"{path}: a picture's name must end in .png or .jpg, or in .bmp, .tif or .webp")


def write_picture(output: Output, image: np.ndarray) -> None:
    with output.draft() as draft:
        write_image(draft, image)
        seal(draft)  # decoders stop at the image's end


def decode_file(path: str | Path, flags: int = cv2.IMREAD_UNCHANGED) -> np.ndarray:
    """An image file's pixels as stored, with channels in OpenCV's order."""
    data = Path(path).read_bytes()
    if data.startswith(_PNG_MAGIC) and len(data) >= 24:  # before a small file unpacks to gigabytes
        check_image_size(int.from_bytes(data[16:20], "big"), int.from_bytes(data[20:24], "big"))
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if pixels is None:
        raise SceneFlowError(f"{path} is not a readable image; copy or download it again")
    return pixels


def read_kitti_flow(path: str | Path) -> np.ndarray:
    """H×W×2 from KITTI's 16-bit PNG."""
    stored = _sixteen_bit(path, "flow", channels=3)
    flow = (stored[..., :0:-1].astype(np.float32) - 2**15) / 64
    flow[stored[..., 0] == 0] = np.nan
    return flow


def write_kitti_flow(path: str | Path, flow: np.ndarray) -> None:
    """The format holds ±512 pixels in steps of 1/64. Flow beyond that is marked invalid, as unknown flow is."""
    steps = np.rint(flow * 64.0 + 2**15)
    valid = _both((steps >= 0) & (steps < 2**16))
    stored = np.where(valid, steps, 0)
    write_image(path, np.dstack([stored, valid]).astype(np.uint16))


def _both(flags: np.ndarray) -> np.ndarray:
    """H×W×1 from H×W×2, many times faster than `all`."""
    return flags[..., :1] & flags[..., 1:]


def truncate_flow(flow: np.ndarray) -> np.ndarray:
    """Down to the PNG's steps, as both papers' code stores it. Rounding would change their figures' last digit."""
    return np.floor(flow * 64 + 2**15) / 64 - 2**9


def truncate_disparity(disparity: np.ndarray) -> np.ndarray:
    return np.floor(disparity * 256) / 256


def read_kitti_disparity(path: str | Path) -> np.ndarray:
    """H×W from KITTI's 16-bit PNG."""
    stored = _sixteen_bit(path, "disparity", channels=1)
    return np.where(stored > 0, stored / np.float32(256), np.float32("nan")).astype(np.float32)


def write_kitti_disparity(path: str | Path, disparity: np.ndarray) -> None:
    """The format holds 0 to 256 pixels in steps of 1/256. Other values are marked invalid, as unknown ones are."""
    steps = np.maximum(np.rint(disparity * 256.0), 1)
    write_image(path, np.where((disparity >= 0) & (steps < 2**16), steps, 0).astype(np.uint16))


def _sixteen_bit(path: str | Path, content: str, channels: int) -> np.ndarray:
    stored = decode_file(path)
    found = np.atleast_3d(stored).shape[2]
    if stored.dtype != np.uint16 or found != channels:
        raise SceneFlowError(
            f"{path} is not KITTI {content}: expected {channels}-channel uint16, got {found}-channel {stored.dtype}"
        )
    return stored


def read_flo(path: str | Path) -> np.ndarray:
    """H×W×2 from a Middlebury .flo file."""
    data = Path(path).read_bytes()
    if not data.startswith(_FLO_MAGIC) or len(data) < 12:
        raise SceneFlowError(f"{path} is not a .flo file: it does not start with PIEH and a size")
    width, height = np.frombuffer(data, "<i4", 2, 4).tolist()
    flow = _floats(path, data[12:], "<f4", (height, width, 2))
    flow[(np.abs(flow) > 1e9).any(-1)] = np.nan
    return flow


def write_flo(path: str | Path, flow: np.ndarray) -> None:
    stored = np.where(_both(np.isfinite(flow)), flow, _FLO_UNKNOWN).astype("<f4")
    Path(path).write_bytes(_FLO_MAGIC + np.array(flow.shape[1::-1], "<i4").tobytes() + stored.tobytes())


def read_pfm(path: str | Path) -> np.ndarray:
    """H×W or H×W×3, top row first. OpenCV rejects FlyingThings3D's headers, whose lines end in spaces."""
    data = Path(path).read_bytes()
    if not (header := _PFM_HEADER.match(data)):
        raise SceneFlowError(f"{path} is not a PFM file: it does not start with PF or Pf, a size and a scale")
    shape = (int(header[3]), int(header[2]), *([3] if header[1] == b"F" else []))
    return _floats(path, data[header.end() :], "<f4" if header[4] else ">f4", shape)[::-1].copy()


def write_pfm(path: str | Path, values: np.ndarray) -> None:
    """Write H×W or H×W×3."""
    header = f"{'PF' if values.ndim == 3 else 'Pf'}\n{values.shape[1]} {values.shape[0]}\n-1.0\n"
    Path(path).write_bytes(header.encode() + values[::-1].astype("<f4").tobytes())


def _floats(path: str | Path, data: bytes, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    check_image_size(shape[1], shape[0])
    count = int(np.prod(shape))
    if len(data) < 4 * count:
        raise SceneFlowError(f"{path} is truncated: expected {4 * count} bytes of data, got {len(data)}")
    return np.frombuffer(data, dtype, count).reshape(shape).astype(np.float32)

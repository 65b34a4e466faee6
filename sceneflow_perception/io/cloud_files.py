"""Binary PCD and PLY files of a structured array, in which a field `rgb` is PCL's packed colour."""

from pathlib import Path

import numpy as np
from numpy.lib import recfunctions

_PLY_TYPES = {"f4": "float", "f8": "double", "u1": "uchar", "u2": "ushort", "i4": "int", "u4": "uint"}


def write_pcd(path: str | Path, points: np.ndarray) -> None:
    packed = recfunctions.repack_fields(points)
    names = packed.dtype.names or ()
    header = [
        "VERSION 0.7",
        "FIELDS " + " ".join(names),
        "SIZE " + " ".join(str(packed.dtype[name].itemsize) for name in names),
        "TYPE " + " ".join(packed.dtype[name].kind.upper() for name in names),
        "COUNT " + " ".join("1" for _ in names),
        f"WIDTH {len(packed)}",
        "HEIGHT 1",
        "VIEWPOINT 0 0 0 1 0 0 0",
        f"POINTS {len(packed)}",
        "DATA binary",
    ]
    _write(path, header, packed)


def write_ply(path: str | Path, points: np.ndarray) -> None:
    columns = {name: points[name] for name in points.dtype.names or ()}
    if "rgb" in columns:
        blue, green, red, _ = columns.pop("rgb").copy().view(np.uint8).reshape(-1, 4).T
        columns |= {"red": red, "green": green, "blue": blue}
    properties = [f"property {_PLY_TYPES[values.dtype.str[1:]]} {name}" for name, values in columns.items()]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}", *properties, "end_header"]
    _write(path, header, np.rec.fromarrays(list(columns.values())))


def _write(path: str | Path, header: list[str], records: np.ndarray) -> None:
    Path(path).write_bytes("".join(f"{line}\n" for line in header).encode() + records.tobytes())

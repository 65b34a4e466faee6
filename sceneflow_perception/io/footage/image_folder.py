"""The frames of a folder of images: their order, their times and their pixels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from sceneflow_perception.errors import SceneFlowError, check_image_size
from sceneflow_perception.io.flow_files import decode_file
from sceneflow_perception.io.footage.source import Note, Orientation, Size
from sceneflow_perception.io.recording import FIRST_STAMP_NS

_NUMBER = re.compile(r"((?<![0-9.])[0-9]+\.[0-9]+(?![0-9.])|[0-9]+)")
_UNIX_TIMES = 10**9, 2**31  # seconds: from 2001 to the last that a stamp holds


class ImageFolder:
    pixel_aspect, orientation = 1.0, Orientation()  # OpenCV turns each image upright by its own EXIF tag

    def __init__(self, path: Path, files: list[Path], fps: float | None, note: Note) -> None:
        self._path, self._note = path, note
        self._files = sorted(self._series(files), key=_natural_order)
        self.times_ns = self._times(fps)
        if (first := next((pixels for file in self._files if (pixels := self._read(file)) is not None), None)) is None:
            raise SceneFlowError(f"{path} holds no image that can be read; convert them to PNG or JPEG")
        self.size: Size = first.shape[1], first.shape[0]

    def frames(self, indices: Sequence[int], size: Size) -> Iterator[tuple[int, np.ndarray]]:
        for index in indices:
            if (pixels := self._read(file := self._files[index])) is None:
                continue
            if pixels.shape[1::-1] != self.size:
                self._note(f"{file} is not {self.size[0]}x{self.size[1]} as the first image is; skipping it")
            else:
                yield self.times_ns[index], cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

    def _read(self, file: Path) -> np.ndarray | None:
        try:
            with Image.open(file) as header:
                check_image_size(*header.size)
            pixels = decode_file(file, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
        except (SceneFlowError, OSError, Image.DecompressionBombError) as error:
            self._note(f"skipping {file}: {error}")
            return None
        if pixels.dtype not in (np.uint8, np.uint16):
            raise SceneFlowError(f"{file} holds {pixels.dtype} values; convert the images to 8 or 16 bits")
        return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    def _series(self, files: list[Path]) -> list[Path]:
        """The files whose names differ only in their numbers, where most do."""
        groups = defaultdict(list)
        for file in files:
            groups[_NUMBER.sub("N", file.stem.lower())].append(file)
        series = [group for group in groups.values() if len(group) > 1]
        if 2 * sum(map(len, series)) <= len(files):
            return files
        if len(series) > 1 or len({str(_natural_order(file)) for file in series[0]}) < len(series[0]):
            examples = [group[0] for group in series] if len(series) > 1 else sorted(series[0], key=_natural_order)[:4]
            raise SceneFlowError(
                f"{self._path} holds several series of images ({', '.join(file.name for file in examples[:4])});"
                " put each in a folder of its own"
            )
        if strays := sorted(set(files) - set(series[0])):
            self._note(
                f"leaving out {', '.join(file.name for file in strays[:4])}: not named as {series[0][0].name} is"
            )
        return series[0]

    def _times(self, fps: float | None) -> list[int]:
        counter = _counter(self._files)
        if fps is None:
            for digits in (0, 3, 6, 9):  # seconds to nanoseconds
                if counter and all(_UNIX_TIMES[0] <= each.scaleb(-digits) < _UNIX_TIMES[1] for each in counter):
                    return [int(each.scaleb(9 - digits)) for each in counter]
            raise SceneFlowError(f"{self._path} does not say when its images were taken; give their rate with --fps")
        steps = [later - earlier for earlier, later in pairwise(counter)]
        places: Sequence[int] = range(len(self._files))
        # Closing the gap of a missing frame would double the speeds across it.
        if steps and 2 * Counter(steps)[step := min(steps)] > len(steps) and all(each % step == 0 for each in steps):
            places = [int((each - counter[0]) / step) for each in counter]
            if missing := places[-1] + 1 - len(places):
                self._note(f"the numbers in {self._path} skip {missing} frames; the others keep their times")
        if (times := [FIRST_STAMP_NS + round(place * 1e9 / fps) for place in places])[-1] >= _UNIX_TIMES[1] * 10**9:
            raise SceneFlowError(f"{self._files[-1]} is numbered far beyond the other images; move it away")
        return times


def _natural_order(file: Path) -> list[str | Decimal]:
    """Text and numbers by turns."""
    return [Decimal(part) if place % 2 else part for place, part in enumerate(_NUMBER.split(file.stem.lower()))]


def _counter(files: list[Path]) -> list[Decimal]:
    """The number that rises from name to name, if any. Of a counter and a clock, the clock."""
    columns = zip(*([Decimal(part) for part in _NUMBER.findall(file.stem)] for file in files), strict=False)
    rising = [list(column) for column in columns if all(earlier < later for earlier, later in pairwise(column))]
    return max(rising, key=lambda column: column[0], default=[])

"""Crops of an image, side by side on a small canvas, so that one pass of a network sees them all."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt, find_objects, label

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.imaging import resize_flow
from sceneflow_perception.rigid_scene.piecewise.surface import CELL

MARGIN_METRES, MARGIN_PIXELS = 0.6, 12  # around each point; the pixels are the canvas's at its greatest zoom


@dataclass(frozen=True)
class Tile:
    rows: slice
    columns: slice
    """These two are in the image's pixels, and start at whole cells."""
    left: int
    camera: Camera
    """Of the tile's part of the canvas, which starts at the column `left`."""

    @property
    def place(self) -> slice:
        return slice(self.left, self.left + self.camera.width)


@dataclass(frozen=True)
class Mosaic:
    """Each tile's points are sheared along x, so that the canvas's one camera sees them on that tile."""

    camera: Camera
    canvas: Camera
    tiles: tuple[Tile, ...]

    @classmethod
    def around(cls, camera: Camera, points: np.ndarray, size: tuple[int, int], zoom: float) -> "Mosaic":
        """Tiles of one height that hold N×3 points ahead and fill a (width, height), at a scale of `zoom` at most."""
        cells = np.array([camera.width, camera.height]) // CELL
        margins = MARGIN_METRES * camera.fx / points[:, 2:] + MARGIN_PIXELS / zoom
        starts, ends = (
            np.clip((camera.project(points) + side) / CELL, 0, cells - 1).astype(int) for side in (-margins, margins)
        )
        opened, closed = (np.bincount(each[:, 0], minlength=cells[0]) for each in (starts, ends))
        wanted = opened.cumsum() - closed.cumsum() + closed > 0
        top, bottom = int(starts[:, 1].min()), int(ends[:, 1].max()) + 1
        per_cell = min(zoom * CELL, size[0] / wanted.sum(), size[1] / (bottom - top))
        width, height = np.minimum(np.rint(np.divide(size, per_cell)).astype(int), cells).tolist()
        top = int(np.clip((top + bottom - height) // 2, 0, cells[1] - height))
        wanted[np.argsort(distance_transform_edt(~wanted), kind="stable")[:width]] = True  # spare room gives context
        strips = [strip for (strip,) in find_objects(label(wanted)[0])]
        edges = np.rint(np.cumsum([0, *(strip.stop - strip.start for strip in strips)]) * size[0] / wanted.sum())
        rows = slice(CELL * top, CELL * (top + height))
        tiles = []
        for strip, left, right in zip(strips, edges, edges[1:], strict=False):
            columns = slice(CELL * strip.start, CELL * strip.stop)
            if right > left:
                tiles.append(
                    Tile(rows, columns, int(left), _cropped(camera, rows, columns).resized(right - left, size[1]))
                )
        canvas = replace(tiles[0].camera, width=size[0], cx=(size[0] - 1) / 2)
        return cls(camera, canvas, tuple(tiles))

    def image(self, image: np.ndarray) -> np.ndarray:
        """The canvas, from the camera's H×W×3 image at any resolution."""
        down, across = image.shape[0] / self.camera.height, image.shape[1] / self.camera.width
        crops = (image[_scaled(tile.rows, down), _scaled(tile.columns, across)] for tile in self.tiles)
        return np.hstack([_shrunk(crop, tile.camera) for crop, tile in zip(crops, self.tiles, strict=True)])

    def tile_of(self, points: np.ndarray) -> np.ndarray:
        """The number of the tile that shows each of N×3 points in view, or -1."""
        numbers = np.full(len(points), -1)
        pixels = self.camera.project(points) + 0.5
        for number, tile in enumerate(self.tiles):
            numbers[(pixels[:, 0] >= tile.columns.start) & (pixels[:, 0] < tile.columns.stop)] = number
        rows = self.tiles[0].rows
        return np.where((pixels[:, 1] >= rows.start) & (pixels[:, 1] < rows.stop), numbers, -1)

    def tile_at(self, points: np.ndarray) -> np.ndarray:
        """Likewise, for points in the canvas's coordinates."""
        lefts = [tile.left - 0.5 for tile in self.tiles[1:]]
        return np.searchsorted(lefts, self.canvas.project(points)[:, 0], "right")

    def to_canvas(self, vectors: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        """N×3 points or displacements, each as on the tile with its number."""
        stretch, shear = self._shears()[tiles].T
        return np.column_stack([vectors[:, 0] * stretch + vectors[:, 2] * shear, vectors[:, 1:]]).astype(np.float32)

    def from_canvas(self, vectors: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        stretch, shear = self._shears()[tiles].T
        return np.column_stack([(vectors[:, 0] - vectors[:, 2] * shear) / stretch, vectors[:, 1:]]).astype(np.float32)

    def _shears(self) -> np.ndarray:
        rows = [(tile.camera.fx, tile.camera.cx + tile.left - self.canvas.cx) for tile in self.tiles]
        return np.array(rows) / self.canvas.fx

    def flow(self, on_canvas: np.ndarray) -> np.ndarray:
        """The camera's H×W×2 optical flow from the canvas's; NaN outside the tiles."""
        flow = np.full((self.camera.height, self.camera.width, 2), np.nan, np.float32)
        for tile in self.tiles:
            crop = _cropped(self.camera, tile.rows, tile.columns)
            flow[tile.rows, tile.columns] = resize_flow(np.ascontiguousarray(on_canvas[:, tile.place]), crop)
        return flow


def _cropped(camera: Camera, rows: slice, columns: slice) -> Camera:
    width, height = columns.stop - columns.start, rows.stop - rows.start
    return Camera(width, height, camera.fx, camera.fy, camera.cx - columns.start, camera.cy - rows.start)


def _scaled(span: slice, scale: float) -> slice:
    return slice(round(span.start * scale), round(span.stop * scale))


def _shrunk(image: np.ndarray, camera: Camera) -> np.ndarray:
    """Averaging over areas is fast for whole factors only, and below a factor of two no pixel is skipped without it."""
    factor = max(1, image.shape[0] // camera.height)
    larger = cv2.resize(image, (factor * camera.width, factor * camera.height))
    return cv2.resize(larger, (camera.width, camera.height), interpolation=cv2.INTER_AREA)

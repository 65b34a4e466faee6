"""Small regions of one brightness and depth (SLIC: Achanta et al., 2012), and planes fitted around them."""

from typing import NamedTuple

import cv2
import numpy as np

from sceneflow_perception.compiling import helper, kernel

SIDE = 12  # pixels
COMPACTNESS = 1.0  # squared grey levels that weigh as much as a squared pixel
DEPTH_CONTRAST = 45.0  # grey levels that weigh as much as a factor e in depth
EDGE = 30.0  # grey levels between neighbours, across which surfaces often end
MIN_BOND = 0.3  # that such an edge leaves
FIT_RADIUS = 4  # samples to each side


class Superpixels(NamedTuple):
    labels: np.ndarray
    """H×W int32."""
    centres: np.ndarray
    """N×2 float32 pixels."""
    first_sample: np.ndarray
    columns: np.ndarray
    rows: np.ndarray
    textures: np.ndarray
    """These three are float32 samples of every other pixel. Region i's are first_sample[i] to [i + 1]."""
    first_neighbour: np.ndarray
    neighbours: np.ndarray
    bonds: np.ndarray
    """For each of `neighbours`, the length of the common border in pixels, less where the brightness differs."""

    def paint(self, planes: np.ndarray) -> np.ndarray:
        """The H×W values of N×3 planes."""
        field = np.empty(self.labels.shape, np.float32)
        _paint(self.labels, np.ascontiguousarray(planes), field)
        return field

    def means(self, field: np.ndarray) -> np.ndarray:
        labels, count = self.labels[::2, ::2].ravel(), len(self.centres)
        return np.bincount(labels, field[::2, ::2].ravel(), count) / np.maximum(np.bincount(labels, None, count), 1)

    def around(self, field: np.ndarray, side: int) -> np.ndarray:
        """The N means of an H×W field in squares around the centres."""
        return self.at_centres(cv2.blur(field, (side, side)))

    def at_centres(self, field: np.ndarray) -> np.ndarray:
        columns, rows = self.centres.astype(np.intp).T
        return field[rows, columns]

    def fit_planes(self, field: np.ndarray, weights: np.ndarray, tolerance: np.ndarray, stride: int) -> np.ndarray:
        """N×3 planes of an H×W field, through its values within an H×W `tolerance` around each centre."""
        planes = np.zeros((len(self.centres), 3), np.float32)
        planes[:, 2] = self.at_centres(field)
        _fit_planes(field, weights, self.centres, self.at_centres(tolerance), stride, planes)
        return planes


@helper
def area(regions: Superpixels, region: int) -> int:
    return 2 * (regions.first_sample[region + 1] - regions.first_sample[region])


def find_superpixels(grey: np.ndarray, texture: np.ndarray, log_depth: np.ndarray) -> Superpixels:
    height, width = grey.shape
    rows, columns = (np.arange(size, dtype=np.int32) * (size // SIDE) // size for size in (height, width))
    labels = rows[:, None] * (width // SIDE) + columns
    count = int(labels[-1, -1]) + 1
    features = np.stack([grey, log_depth * np.float32(DEPTH_CONTRAST)])
    means, distances = np.empty((count, 5), np.float32), np.empty(grey.shape, np.float32)
    for _ in range(3):
        _average(labels, features, means)
        _assign(means, features, distances, labels)
    _average(labels, features, means)

    pixels = np.arange(grey.size, dtype=np.int32).reshape(grey.shape)
    pixels = np.concatenate([pixels[::2, 1::2].ravel(), pixels[1::2, ::2].ravel()])
    owners = labels.take(pixels).astype(np.uint16)  # for a radix sort
    pixels = pixels.take(np.argsort(owners, kind="stable"))
    rows, columns = (index.astype(np.float32) for index in np.divmod(pixels, width))
    textures = texture.take(pixels)
    first_sample = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=count))])

    borders = np.zeros((count, count), np.uint8)
    _count_borders(labels, borders)
    region, neighbours = np.divmod(np.flatnonzero(borders.ravel() > 0), count)
    likeness = np.exp(-np.abs(means[region, 2] - means[neighbours, 2]) / EDGE)
    bonds = (borders[region, neighbours] * (MIN_BOND + (1 - MIN_BOND) * likeness)).astype(np.float32)
    first_neighbour = np.searchsorted(region, np.arange(count + 1))
    return Superpixels(
        labels, means[:, :2].copy(), first_sample, columns, rows, textures, first_neighbour, neighbours, bonds
    )


@kernel
def _average(labels: np.ndarray, features: np.ndarray, means: np.ndarray) -> None:
    """`means` are each region's column, row and two features, and its area."""
    means[:] = 0
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            sums = means[labels[row, column]]
            for index, value in enumerate((column, row)):
                sums[index] += np.float32(value)
            sums[2] += features[0, row, column]
            sums[3] += features[1, row, column]
            sums[4] += np.float32(1)
    for sums in means:
        for index in range(4):
            sums[index] /= max(sums[4], 1)


@kernel
def _assign(means: np.ndarray, features: np.ndarray, distances: np.ndarray, labels: np.ndarray) -> None:
    distances[:] = np.inf
    for label in range(len(means)):
        x, y, grey, depth, area = means[label]
        left, right = max(0, int(x) - SIDE), int(x) + SIDE
        for row in range(max(0, int(y) - SIDE), min(labels.shape[0], int(y) + SIDE) if area else 0):
            greys, depths = features[0, row, left:right], features[1, row, left:right]
            best, owners = distances[row, left:right], labels[row, left:right]
            for index in range(len(best)):
                apart = (np.float32(left + index) - x) ** 2 + (np.float32(row) - y) ** 2
                distance = np.float32(COMPACTNESS) * apart + (greys[index] - grey) ** 2 + (depths[index] - depth) ** 2
                owners[index] = label if distance < best[index] else owners[index]
                best[index] = min(distance, best[index])


@kernel
def _count_borders(labels: np.ndarray, borders: np.ndarray) -> None:
    for row in range(labels.shape[0] - 1):
        for column in range(labels.shape[1] - 1):
            label = labels[row, column]
            for other in labels[row, column + 1], labels[row + 1, column]:
                if other != label:
                    borders[label, other] = borders[other, label] = min(borders[label, other] + 1, 255)


@kernel
def _paint(labels: np.ndarray, planes: np.ndarray, field: np.ndarray) -> None:
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            plane = planes[labels[row, column]]
            field[row, column] = plane[0] * column + plane[1] * row + plane[2]


@kernel
def _fit_planes(
    field: np.ndarray, weights: np.ndarray, centres: np.ndarray, tolerances: np.ndarray, stride: int, planes: np.ndarray
) -> None:
    """Reweighted least squares, from a level plane through the centre's value."""
    reach, (height, width) = FIT_RADIUS * stride, field.shape
    for index in range(len(planes)):
        left, top = int(centres[index, 0]), int(centres[index, 1])
        across, down, level = 0.0, 0.0, float(planes[index, 2])
        for widening in 2.0, 1.0, 1.0:
            total = sx = sy = sv = xx = xy = yy = xv = yv = 0.0
            for y in range(-min(reach, top), min(reach + 1, height - top), stride):
                for x in range(-min(reach, left), min(reach + 1, width - left), stride):
                    value = field[top + y, left + x]
                    residual = (across * x + down * y + level - value) / (widening * tolerances[index])
                    w = (weights[top + y, left + x] + 1e-3) / (1 + residual * residual) ** 2
                    total, sx, sy, sv = total + w, sx + w * x, sy + w * y, sv + w * value
                    xx, xy, yy = xx + w * x * x, xy + w * x * y, yy + w * y * y
                    xv, yv = xv + w * x * value, yv + w * y * value
            mx, my, mv = sx / total, sy / total, sv / total
            xx, xy, yy = xx / total - mx * mx + 0.3, xy / total - mx * my, yy / total - my * my + 0.3
            xv, yv = xv / total - mx * mv, yv / total - my * mv
            across, down = (xv * yy - yv * xy) / (xx * yy - xy * xy), (yv * xx - xv * xy) / (xx * yy - xy * xy)
            level = mv - across * mx - down * my
        planes[index, 0], planes[index, 1], planes[index, 2] = across, down, level - across * left - down * top

"""The coordinates in which the point branch works, and where its points fall on the image."""

import torch
from torch import Tensor

from sceneflow_perception.networks.layers import constant

SENSOR_STRIDE = 32  # pixels of the network's input to a cell of the virtual sensor


def cell_ratio(size: tuple[int, int], other: tuple[int, int], like: Tensor) -> Tensor:
    """The factors, horizontal first, from positions on an `other` (height, width) grid to the same view at `size`."""
    return constant([(size[axis] - 1) / max(other[axis] - 1, 1) for axis in (1, 0)], like)


class MetricSpace:
    """Camera coordinates as they are: the ablation without inverse depth scaling.

    Both spaces project onto a virtual sensor, a coarse grid that spans the image.
    """

    def __init__(self, intrinsics: Tensor, image_size: tuple[int, int], input_size: tuple[int, int]) -> None:
        """`intrinsics` is B×4 (fx, fy, cx, cy) for an image of `image_size`, which is stretched to `input_size`."""
        self.sensor_size = (input_size[0] // SENSOR_STRIDE, input_size[1] // SENSOR_STRIDE)
        self._focal, self._principal = intrinsics[:, None].split(2, -1)
        self._cells_per_pixel = cell_ratio(self.sensor_size, image_size, intrinsics)

    def from_metres(self, points: Tensor) -> Tensor:
        return points

    def flow_in_metres(self, points: Tensor, flow: Tensor) -> Tensor:
        return flow

    def on_sensor(self, points: Tensor) -> Tensor:
        """B×N×2 positions in cells."""
        return self._project(points)

    def flow_on_sensor(self, points: Tensor, flow: Tensor) -> Tensor:
        return self._project(points + flow) - self._project(points)

    def _project(self, metres: Tensor) -> Tensor:
        depth = metres[..., 2:].clamp(min=1e-3)  # a predicted end point can lie behind the camera
        return self._cells_per_pixel * (self._principal + self._focal / depth * metres[..., :2])


class InverseDepthSpace(MetricSpace):
    """Position on the sensor, from its centre, and log depth. Near and far points are about equally dense here."""

    def __init__(self, intrinsics: Tensor, image_size: tuple[int, int], input_size: tuple[int, int]) -> None:
        super().__init__(intrinsics, image_size, input_size)
        self._centre = constant([(cells - 1) / 2 for cells in reversed(self.sensor_size)], intrinsics)
        self._depth_scale = self._cells_per_pixel.min()

    def from_metres(self, points: Tensor) -> Tensor:
        log_depth = self._depth_scale * (self._focal[..., :1] * points[..., 2:].log() + 1)
        return torch.cat([self._project(points) - self._centre, log_depth], -1)

    def flow_in_metres(self, points: Tensor, flow: Tensor) -> Tensor:
        return self._to_metres(points + flow) - self._to_metres(points)

    def on_sensor(self, points: Tensor) -> Tensor:
        return points[..., :2] + self._centre

    def flow_on_sensor(self, points: Tensor, flow: Tensor) -> Tensor:
        return flow[..., :2]

    def _to_metres(self, points: Tensor) -> Tensor:
        depth = ((points[..., 2:] / self._depth_scale - 1) / self._focal[..., :1]).exp()
        pixels = self.on_sensor(points) / self._cells_per_pixel
        return torch.cat([(pixels - self._principal) * depth / self._focal, depth], -1)

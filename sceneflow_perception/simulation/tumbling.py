"""Clusters of textured solids that drift and spin in a cluttered hall, in the manner of FlyingThings3D."""

import math
from collections.abc import Callable

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation.parts import Material, Model, Mover, Parts, Shape, placement
from sceneflow_perception.simulation.rig import Rig

_USUAL_VIEW = 960 / 1050  # FlyingThings3D's image width over its focal length


class Tumbling:
    """Objects stay 8 to 35 m away. Their sizes and motions follow the field of view, so that any image is filled."""

    def __init__(self, seed: int, rig: Rig) -> None:
        self._rng = rng = np.random.default_rng([seed, 8])
        self._zoom = zoom = min(rig.camera.width / rig.camera.fx / _USUAL_VIEW, 1.3)
        self._detail = 1050 / rig.camera.fx
        eye_level = placement(z=rig.camera_height)
        self._hall = self._furnish().moved(eye_level)
        self._ego = self._wander(np.zeros(3), reach=(1.5, 1.5, 0.5), tilt=0.08 * zoom)
        self._objects = []
        for instance in range(1, rng.integers(14, 26)):
            distance = rng.uniform(15, 32)
            left, up = rng.uniform(-1, 1, 2) * (0.42, 0.2) * distance * zoom
            path = self._wander(np.array([distance, left, rig.camera_height + up]), reach=(3, 3, 2), tilt=0.5)
            self._objects.append((self._cluster().named(instance), path, rng.normal(0, 0.6, 3)))

    def ego_pose(self, time: float) -> np.ndarray:
        return self._ego(time)

    def cast(self, time: float) -> Mover:
        return self._pose

    def _pose(self, time: float) -> Parts:
        groups = [self._hall]
        for parts, path, spin in self._objects:
            groups.append(parts.moved(path(time) @ rigid.from_vectors(spin * time, np.zeros(3))))
        return Parts.join(groups)

    def _furnish(self) -> Parts:
        rng, zoom, model = self._rng, self._zoom, Model()
        self._add(model, Shape.BOX, placement(z=-9 * zoom - 0.5), (200, 200, 1), 0.06)
        for yaw in np.arange(4) * math.pi / 2:  # walls too high to see over, so that every pixel has a depth
            self._add(model, Shape.BOX, placement(yaw=yaw) @ placement(70, 0, 35), (1, 142, 100), 0.1)
        for _ in range(60):
            size = rng.uniform(2, 9, 3)
            height = (size[2] / 2 - 9 + rng.exponential(8)) * zoom
            at = placement(yaw=rng.normal(0, 0.5) * zoom) @ placement(rng.uniform(38, 62), 0, height, rng.uniform(0, 3))
            self._add(model, Shape(int(rng.integers(len(Shape)))), at, size * zoom, 0.05)
        return model.parts()

    def _cluster(self) -> Parts:
        rng, model = self._rng, Model()
        scale = rng.uniform(1.1, 2.2) * self._zoom
        for _ in range(rng.integers(2, 7)):
            at = rigid.from_vectors(rng.normal(0, 1.5, 3), rng.uniform(-0.5, 0.5, 3) * scale)
            self._add(model, Shape(int(rng.integers(len(Shape)))), at, scale * np.exp(rng.uniform(-1.5, 0.8, 3)), 0.02)
        return model.parts()

    def _add(self, model: Model, shape: Shape, at: np.ndarray, size: tuple | np.ndarray, texel: float) -> None:
        rng = self._rng
        texel *= rng.uniform(0.6, 2) * self._detail
        style = (texel, rng.uniform(0.15, 0.5), rng.uniform(0, 0.3), texel * rng.choice([0, 0, 12, 30]))
        model.add(shape, at, size, rng.uniform(0.2, 0.65, 3) ** 2, Material.PATTERN, style)

    def _wander(self, home: np.ndarray, reach: tuple, tilt: float) -> Callable[[float], np.ndarray]:
        """A smooth path of poses around `home`."""
        rates, phases = self._rng.uniform(0.4, 1.3, (2, 3)), self._rng.uniform(0, 2 * math.pi, (2, 3))

        def pose(time: float) -> np.ndarray:
            rotation, translation = np.sin(rates * time + phases)
            return rigid.from_vectors(rotation * tilt, home + translation * reach * self._zoom)

        return pose

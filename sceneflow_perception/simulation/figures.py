"""Walkers and cyclists with jointed limbs. Each stands on z = 0 and faces along x."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation.parts import Material, Model, Parts, Shape

_SIDES, _UP = np.array([-1.0, 1.0]), np.array([0, 0, 1.0])
_HIP, _ANKLE = 0.92, 0.08  # metres up, on someone 1.75 m tall
_ROOTS = np.array([(0, -0.09, 0), (0, 0.09, 0), (0, -0.2, 0.5), (0, 0.2, 0.5)])  # hips and shoulders, from the pelvis
_BONES = np.array([0.43, 0.43, 0.29, 0.29])  # both bones of a limb have this length
_BENDS = np.array([1, 1, -1, -1])  # knees forwards, elbows backwards
_FORWARDS = np.cross(np.eye(3), (0, 1, 0))  # turns a row that points down
_RUNNING = 2.2  # m/s
_WHEEL, _CRANK, _GEAR = 0.34, 0.17, 4.5  # metres: two radii, and the travel for a turn of the pedals


class Figure:
    """A body of random build and clothes, whose knees and elbows follow from where its feet and hands are."""

    def __init__(self, rng: np.random.Generator, scale: float) -> None:
        def cloth() -> tuple:
            colour = 0.015 * 40 ** rng.random() ** 1.5 * np.exp(rng.normal(0, rng.choice([0.1, 0.6]), 3))
            style = rng.uniform(0.005, 0.02), rng.uniform(0.05, 0.4), 0.05, rng.choice([0, 0, 0, 0.14])
            return colour.clip(max=0.8), Material.PATTERN, style

        skin = (np.array([0.62, 0.38, 0.28]) * rng.uniform(0.2, 1),)
        coat, trousers, shoes, girth = cloth(), cloth(), cloth(), rng.uniform(0.85, 1.3)
        rows: list[tuple] = [
            (Shape.BALL, (0.015, 0, 0.71), (0.2, 0.16, 0.24), skin),
            (Shape.BALL, (-0.015, 0, 0.75), (0.21, 0.18, 0.2), cloth()),
            (Shape.CYLINDER, (0, 0, 0.58), (0.1, 0.1, 0.12), skin),
            (Shape.BALL, (0, 0, 0.45), (0.24 * girth, 0.5, 0.24), coat),
            (Shape.ROUNDED, (0, 0, 0.22), (0.25 * girth, 0.32 * girth, 0.6), coat),
        ]
        extras = [  # a skirt or a long coat, a rucksack and a bag
            (Shape.CYLINDER, (0, 0, -0.17), (0.36 * girth, 0.38 * girth, 0.45), cloth()),
            (Shape.ROUNDED, (-0.2, 0, 0.3), (0.2, 0.3, 0.42), cloth()),
            (Shape.ROUNDED, (0, 0.28, -0.05), (0.35, 0.12, 0.3), cloth()),
        ]
        rows += [each for each in extras if rng.random() < 0.25]
        shins, forearms = (skin if rng.random() < 0.25 else each for each in (trousers, coat))
        limbs = [(0.17, trousers), (0.11, coat), (0.125, shins), (0.085, forearms)]
        for (width, paint), bone in zip(limbs, np.tile(_BONES[::2], 2), strict=True):
            rows += [(Shape.ROUNDED, (0, 0, 0), (width * girth, width * girth, bone + 0.08), paint)] * 2
        rows += [(Shape.ROUNDED, (0.05, 0, -0.03), (0.27, 0.11, 0.1), shoes)] * 2
        rows += [(Shape.BALL, (0, 0, -0.04), (0.09, 0.07, 0.14), skin)] * 2
        model = Model()
        for shape, centre, size, paint in rows:
            model.add(shape, np.multiply(centre, scale), np.multiply(size, scale), *paint)
        self._parts, self._scale = model.parts(), scale

    def posed(self, pelvis: np.ndarray, tips: np.ndarray) -> Parts:
        """From the pelvis's 4×4 pose, and 4×3 ankles and wrists, right before left. Both are before scaling."""
        roots = rigid.apply(pelvis, _ROOTS)
        half = (tips - roots) / 2
        across = half @ _FORWARDS
        bend = np.sqrt(np.maximum(_BONES**2 - (half**2).sum(1), 0) / (across**2).sum(1)) * _BENDS
        joints = roots + half + across * bend[:, None]
        limbs = _along(np.concatenate([roots, joints, tips + _UP]), np.concatenate([joints, tips, tips - _UP]))
        motions = np.concatenate([pelvis[None].repeat(len(self._parts.pose) - len(limbs), 0), limbs])
        motions[:, :3, 3] *= self._scale
        return self._parts.moved(motions)


class Walker:
    """A foot stays where it is put down, and the trunk surges, sways, bobs and twists with each step."""

    def __init__(self, rng: np.random.Generator, speed: float) -> None:
        self._scale = rng.uniform(0.6, 0.8) if rng.random() < 0.08 else rng.uniform(0.88, 1.1)
        self._figure, self._stride = Figure(rng, self._scale), (0.75 + 0.5 * speed) * rng.uniform(0.9, 1.1)
        self._stance, self._sway = 0.35 if speed > _RUNNING else 0.6, rng.uniform(0.015, 0.04)
        self._phase, self._lean = rng.random(), rng.uniform(0, 0.12)
        carrying = (rng.random(2) < 0.2) | (speed > _RUNNING)
        self._swings = np.where(carrying, 0.04, rng.uniform(0.08, 0.25)) * _SIDES
        self._wrists = np.where(carrying[:, None], (0.25, 0.17, 1.12), (0.05, 0.25, 0.89)) * (1, -1, 1)
        self._wrists[1, 1] *= -1

    def after(self, distance: float) -> Parts:
        cycles = distance / (self._stride * self._scale) + self._phase
        angle, phases = 2 * math.pi * cycles, (cycles + np.array([0, 0.5])) % 1
        height = _HIP - 0.02 + 0.018 * math.cos(2 * (angle - math.pi * self._stance))
        position = np.array([0.012 * math.sin(2 * angle), -self._sway * math.sin(angle), height])
        pelvis = rigid.from_vectors(np.array([0, self._lean, -0.07 * math.cos(angle)]), position)
        swing = np.maximum(phases - self._stance, 0) / (1 - self._stance)
        ahead = self._stride * (self._stance / 2 - phases + swing**2 * (3 - 2 * swing))
        on_toes = height - np.sqrt(np.maximum((1.97 * _BONES[0]) ** 2 - ahead**2, 0.1))
        ankles = np.stack([ahead, 0.08 * _SIDES, np.maximum(_ANKLE + 0.1 * np.sin(np.pi * swing) ** 2, on_toes)], 1)
        wrists = self._wrists + np.outer(self._swings * math.cos(angle), (1, 0, 0))
        return self._figure.posed(pelvis, np.concatenate([ankles, wrists]))


class Cyclist:
    """Someone who pedals, or coasts, on a bicycle of thin tubes."""

    def __init__(self, rng: np.random.Generator, speed: float) -> None:
        self._figure, self._phase, self._pedals = Figure(rng, 1), rng.uniform(0, 2 * math.pi), rng.random() < 0.8
        self._pelvis = rigid.from_vectors(np.array([0, rng.uniform(0.25, 0.7), 0]), np.array([-0.22, 0, 0.98]))
        rear, front, crank = (-0.5, 0, _WHEEL), (0.58, 0, _WHEEL), (-0.05, 0, 0.29)
        saddle, head = (-0.22, 0, 0.9), (0.36, 0, 1.02)
        angles = np.linspace(0, 2 * math.pi, 11)
        rim = (_WHEEL - 0.02) * np.stack([np.cos(angles), 0 * angles, np.sin(angles)], 1)
        tyres = [*pairwise(rim + rear), *pairwise(rim + front)]
        frame: list[tuple] = [*pairwise([front, head, saddle, rear, crank, head]), (crank, saddle)]
        frame.append(((0.36, -0.3, 1.03), (0.36, 0.3, 1.04)))
        starts, ends = np.array(tyres + frame).swapaxes(0, 1)
        model, paint = Model(), rng.uniform(0.1, 0.7, 3) ** 2
        for number, length in enumerate(np.linalg.norm(ends - starts, axis=1)):
            model.add(Shape.CYLINDER, (0, 0, 0), (0.045, 0.045, length), 0.015 if number < len(tyres) else paint)
        self._bicycle = replace(model.parts(), pose=_along(starts, ends))

    def after(self, distance: float) -> Parts:
        angle = self._phase + self._pedals * 2 * math.pi * distance / _GEAR
        pedal = np.array([_CRANK * math.cos(angle), 0.13, -_CRANK * math.sin(angle)])
        tips = [*np.add(np.outer(_SIDES, pedal), (-0.1, 0, 0.37)), (0.34, -0.26, 1.08), (0.34, 0.26, 1.08)]
        return Parts.join([self._figure.posed(self._pelvis, np.array(tips)), self._bicycle])


def _along(tops: np.ndarray, bottoms: np.ndarray) -> np.ndarray:
    """N×4×4 poses midway between N×3 ends, with z towards the first and no twist."""
    up = (tops - bottoms) / np.linalg.norm(tops - bottoms, axis=1, keepdims=True)
    forwards = -up @ _FORWARDS / np.hypot(up[:, :1], up[:, 2:])
    poses = np.tile(np.eye(4), (len(up), 1, 1))
    poses[:, :3] = np.stack([forwards, np.cross(up, forwards), up, (tops + bottoms) / 2], 2)
    return poses

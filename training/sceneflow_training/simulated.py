"""The simulated data set of both networks: short drives, rendered once, with a file for each frame."""

from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from sceneflow_perception.errors import check_image_size
from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation import Drive, Rig, scaled_camera
from sceneflow_training.preparation import Sources, prepare, write_arrays
from sceneflow_training.settings import Share

_SIGNAL_CYCLE = 18  # seconds in which a drive goes, turns, brakes and stands
_LIDAR_VIEW = 130.0  # degrees, which hold any of the cameras' views
_FIRST_SEED = 1000  # low seeds are left to the demo and to tests of the trained weights


@dataclass(frozen=True)
class Simulation:
    size: tuple[int, int] = (375, 1242)
    """Height and width."""
    drives: PositiveInt = 300
    validation_drives: PositiveInt = 20
    """Other worlds, lighting and rigs than any that training sees."""
    frames: Annotated[int, Field(ge=2)] = 6
    """Of each drive."""
    rigs: Literal["varied", "kitti"] = "varied"
    tumbling: Share = 0.0
    """The share of drives among tumbling objects instead of along a street."""
    crowds: Share = 0.0
    """The share of the streets that are full of walkers and cyclists."""
    timed: bool = False
    """Sweeps take a whole frame, and the camera fires at another instant than the LiDAR faces its way."""
    rates: tuple[PositiveFloat, PositiveFloat] = (10.0, 10.0)
    """The least and the most frames a second. A low rate stands for fast traffic."""

    def __post_init__(self) -> None:
        check_image_size(self.size[1], self.size[0])


def render(simulation: Simulation, sources: Sources, *, stereo: bool) -> tuple[list[list[Path]], list[list[Path]]]:
    """The frames of each training drive and of each validation drive. Asking for more drives keeps those made."""
    origin = {name: getattr(simulation, name) for name in ("size", "rigs", "tumbling", "rates")}
    origin |= {name: value for name in ("crowds", "timed") if (value := getattr(simulation, name))}
    folder = sources.folder("simulated", stereo=stereo, **origin)
    counts = simulation.drives, simulation.validation_drives
    seeds = [[_FIRST_SEED + 2 * number + odd for number in range(count)] for odd, count in enumerate(counts)]
    files = {
        seed: [folder / f"{seed:06d}" / f"{frame:03d}.npz" for frame in range(simulation.frames)]
        for seed in seeds[0] + seeds[1]
    }
    jobs = {frames[-1]: partial(_render_drive, simulation, seed, frames, stereo) for seed, frames in files.items()}
    prepare(folder, jobs, sources.workers)
    return [files[seed] for seed in seeds[0]], [files[seed] for seed in seeds[1]]


def _render_drive(simulation: Simulation, seed: int, files: list[Path], stereo: bool) -> None:
    random, (height, width) = np.random.default_rng(seed), simulation.size
    rig = Rig.random(seed, width, height) if simulation.rigs == "varied" else Rig(scaled_camera(width, height))
    scene = "tumbling" if random.random() < simulation.tumbling else "street"
    others = np.random.default_rng([seed, 1])
    rate, lag = others.uniform(min(simulation.rates), max(simulation.rates)), 0.0
    scene = "crowd" if others.random() < simulation.crowds and scene == "street" else scene
    if simulation.timed:
        rig = replace(rig, sweep_time=min(1 / rate, 0.2), lidar_view=_LIDAR_VIEW)
        lag = rig.sweep_time * rate * (0.5 + others.uniform(-1, 1) ** 3 / 2)  # mostly near when it faces forwards
    drive = Drive(seed, rig, scene=scene, rate=rate)
    for index, file in enumerate(files, int(random.integers(round(_SIGNAL_CYCLE * rate)))):
        pixels = drive.pixel_truth(index + lag)
        write_arrays(
            file,
            camera=astuple(drive.camera),
            baseline=rig.baseline,
            image=drive.image(index + lag),
            **_sweep_in_view(drive, index, lag),
            flow=pixels.optical_flow,
            depth=pixels.depth.astype(np.float16),
            next_depth=(pixels.depth + pixels.displacement[..., 2]).astype(np.float16),
            moving=pixels.moving,
            segments=np.where(pixels.instance > 0, pixels.instance % 255 + 1, 0).astype(np.uint8),
            **({"right_image": drive.right_image(index + lag)} if stereo else {}),
        )


def _sweep_in_view(drive: Drive, index: int, lag: float) -> dict[str, np.ndarray]:
    """As a node has it for an image `lag` frames later: deskewed, but with movers where the beams met them."""
    truth, times = drive.truth(index, sensor="lidar"), drive.sweep(index).times
    to_camera = rigid.invert(drive.pose(index + lag))
    extrinsics, motion = to_camera @ drive.pose(index, "lidar"), rigid.invert(to_camera @ drive.pose(index + lag + 1))
    points, velocity = rigid.apply(extrinsics, truth.points), rigid.rotate(extrinsics, truth.velocity)
    points = points if times is None else points + velocity * times[:, None]
    seen = drive.camera.sees(points)
    displacement = rigid.apply(motion, points[seen] + velocity[seen] * np.float32(truth.dt)) - points[seen]
    return {"points": points[seen], "displacement": displacement, "ego_motion": motion}

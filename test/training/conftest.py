"""Tiny data sets in the official layouts, from the simulator."""

import numpy as np
import pytest
import torch
from support.training import SMALL_CAMLIFLOW, SMALL_SIMULATION, TWO_STEPS, train

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.io.flow_files import write_image, write_pfm
from sceneflow_perception.simulation import Drive, Rig, layouts, scaled_camera
from sceneflow_perception.simulation.rig import things_rig
from sceneflow_training.camliflow.driving import FOCAL_LENGTHS, SEQUENCES

RIG = Rig(scaled_camera(192, 58), beams=16, columns=256)


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """These networks are too small to share out, and waiting threads make a busy machine crawl."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def things(tmp_path_factory):
    root = tmp_path_factory.mktemp("things")
    for seed, split in enumerate(("train", "val")):
        layouts.write_things([Drive(seed, things_rig(96, 64), scene="tumbling")], root, 3 - seed, split=split)
    return root


@pytest.fixture(scope="session")
def kitti2015(tmp_path_factory):
    root = tmp_path_factory.mktemp("kitti2015")
    layouts.write_kitti_scene_flow([Drive(seed, RIG) for seed in (0, 1)], root)
    return root


@pytest.fixture(scope="session")
def kitti_raw(tmp_path_factory):
    root = tmp_path_factory.mktemp("kitti_raw")
    layouts.write_kitti_raw(Drive(0, RIG), root, 5)
    return root


@pytest.fixture(scope="session")
def driving(tmp_path_factory):
    """Three frames of a wall 10 m away, which slides 2 px to the right a frame while the data says it nears."""
    root, (height, width) = tmp_path_factory.mktemp("driving"), (64, 96)
    wall = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)

    def file(*parts):
        root.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
        return root.joinpath(*parts)

    for sequence in SEQUENCES:
        camera = Camera(width, height, *[FOCAL_LENGTHS[sequence.parts[0]]] * 2, 0, 0)
        for number in (1, 2, 3):
            name, ones = f"{number:04d}", np.ones((height, width))
            write_image(file("frames_finalpass", sequence, "left", f"{name}.png"), np.roll(wall, 2 * number, 1))
            write_pfm(file("disparity", sequence, "left", f"{name}.pfm"), ones * (camera.fx / 10 + number))
            for way, sign in (("Future", 1), ("Past", -1)):
                motion = sequence, f"into_{way.lower()}", "left"
                write_pfm(file("disparity_change", *motion, f"{name}.pfm"), ones * sign)
                flow = ones[..., None] * (2 * sign, 0, 0)
                write_pfm(file("optical_flow", *motion, f"OpticalFlowInto{way}_{name}_L.pfm"), flow)
    return root


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def camliflow_weights(tmp_path_factory, cache):
    """The result of a short `camliflow-sim`."""
    out = tmp_path_factory.mktemp("camliflow-sim")
    settings = *SMALL_CAMLIFLOW, *SMALL_SIMULATION, *TWO_STEPS, "batch_size=2", "augment.crop=64,128"
    assert train("camliflow-sim", out, *settings, cache=cache) == 0
    return out / "weights.safetensors"

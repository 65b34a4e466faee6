"""Settings small enough to train with in a test, and a run through the real command."""

import json

import torch

from sceneflow_perception.cli import main

SMALL_CAMLIFLOW = [
    "network.channels=8,8,16",
    "network.points=128,64,32",
    "network.neighbours=8",
    "network.search_radius=2",
    "network.aligned_channels=8",
    "network.image_decoder_channels=8,8",
    "network.point_decoder_channels=8,8",
    "network.context_channels=8,8",
    "network.context_dilations=1,2",
    "network.upsampler_channels=8",
]
SMALL_RAFT_MSF = ["size=128,128", "iterations=1", "batch_size=1", "augment.crop=0,0"]
SMALL_SIMULATION = [
    "simulation.size=64,192",
    "simulation.drives=1",
    "simulation.validation_drives=1",
    "simulation.frames=4",
    "simulation.rigs=kitti",
    "simulation.tumbling=0",
]
TWO_STEPS = ["epochs=1", "epoch_steps=2"]


def command(recipe, out, *settings, **flags):
    """The words after `sceneflow`. A flag whose value is True has none."""
    words = ["train", recipe, "--out", str(out), "--device", "cpu"]
    for name, value in ({"workers": 0} | flags).items():
        words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return [*words, "--set", *settings] if settings else words


def train(recipe, out, *settings, **flags):
    return main(command(recipe, out, *settings, **flags))


def checkpoint(out):
    return torch.load(out / "checkpoint.pt", weights_only=True)


def validations(out):
    """The metrics by step."""
    return {(each := json.loads(line))["step"]: each["metrics"] for line in (out / "metrics.jsonl").open()}

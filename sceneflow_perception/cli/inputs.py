"""What a command reads, which none of its outputs may touch."""

import argparse
from pathlib import Path

from sceneflow_perception.geometry.kitti_calibration import calibration_files
from sceneflow_perception.io import Recording
from sceneflow_perception.writing.output import Input


def inputs_of(arguments: argparse.Namespace, *recordings: Recording) -> list[Input]:
    """The recordings' files, and those of --weights and --calibration."""
    inputs = [source for recording in recordings for source in recording.sources]
    if weights := getattr(arguments, "weights", None):
        inputs.append(Path(weights).expanduser())
    if calibration := getattr(arguments, "calibration", None):
        inputs += calibration_files(Path(calibration).expanduser()).values()
    return inputs

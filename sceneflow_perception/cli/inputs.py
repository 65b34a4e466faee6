"""What a command reads, which none of its outputs may touch."""

import argparse
from pathlib import Path

from sceneflow_perception.geometry.kitti_calibration import calibration_files
from sceneflow_perception.io import Recording
from sceneflow_perception.writing.output import Input


def inputs_of(arguments: argparse.Namespace, *recordings: Recording) -> list[Input]:
    """The recordings' files, and those of --weights, --body-mask and --calibration."""
    inputs = [source for recording in recordings for source in recording.sources]
    inputs += [Path(path).expanduser() for name in ("weights", "body_mask") if (path := getattr(arguments, name, None))]
    if calibration := getattr(arguments, "calibration", None):
        inputs += calibration_files(Path(calibration).expanduser()).values()
    return inputs

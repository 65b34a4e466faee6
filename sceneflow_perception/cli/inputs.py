"""What a command reads: opening it, and keeping the outputs off it."""

import argparse
from dataclasses import fields
from pathlib import Path

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import FootageOptions, Recording, open_recording
from sceneflow_perception.io.footage.source import MAX_SIZE
from sceneflow_perception.writing.output import Input

INPUT_HELP = "a ROS 2 or ROS 1 bag, a data set's folder, a video, or a folder of images"


def add_footage_options(parser: argparse.ArgumentParser, *, with_settings: bool = False) -> None:
    """Commands `with_settings` have --calibration among those, and estimate on a frame about every 0.1 s."""
    group = parser.add_argument_group("videos and folders of images", "They need --focal, --fov or --calibration.")
    group.add_argument("--focal", type=float, metavar="PX", help="the focal length, in pixels of the full picture")
    group.add_argument("--fov", type=float, metavar="DEG", help="the field of view across the upright picture's width")
    if not with_settings:
        group.add_argument("--calibration", metavar="FILE", help="the camera's calibration file")
        group.add_argument(
            "--thin", action="store_true", help="keep only the frames that a node uses, about 0.1 s apart"
        )
    group.add_argument(
        "--fps", type=float, metavar="HZ", help="frames a second, for a folder or in place of a video's times"
    )
    group.add_argument(
        "--max-size", type=int, metavar="PX", help=f"scale a longer side down to this (default: {MAX_SIZE})"
    )
    parser.set_defaults(thin=with_settings, with_settings=with_settings)


def open_input(arguments: argparse.Namespace, path: Path | None = None) -> Recording:
    """INPUT, or `path`, with the flags of `add_footage_options`."""
    from sceneflow_perception.io.footage.recording import Footage  # --help needs only this module's flags

    names = {each.name for each in fields(FootageOptions)}
    options = FootageOptions(**{name: value for name, value in vars(arguments).items() if name in names})
    recording = open_recording(path or arguments.input, options)
    if isinstance(recording, Footage):
        if recording.lens.camera is None:
            raise SceneFlowError(f"{recording.path} does not describe its lens; pass --focal, --fov or --calibration")
        return recording
    own = [] if arguments.with_settings else [f"--{name}" for name in ("calibration", "thin") if getattr(options, name)]
    if flags := options.flags + own:
        recording.close()
        raise SceneFlowError(f"{flags[0]} is for videos and folders of images, not for {recording.path}; leave it out")
    return recording


def inputs_of(arguments: argparse.Namespace, *recordings: Recording) -> list[Input]:
    """The recordings' files, and those of --weights, --body-mask and --calibration."""
    from sceneflow_perception.stream.calibration_files import rig_files

    inputs = [source for recording in recordings for source in recording.sources]
    inputs += [Path(path).expanduser() for name in ("weights", "body_mask") if (path := getattr(arguments, name, None))]
    if calibration := getattr(arguments, "calibration", None):
        inputs += rig_files(calibration)
    return inputs

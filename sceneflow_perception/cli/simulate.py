"""`sceneflow simulate`: write a generated drive with exact ground truth."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from sceneflow_perception.errors import SceneFlowError

_MAX_SCENES = 100_000
_RIG_OPTIONS = ("baseline", "camera_height", "image_noise", "blur", "beams", "range_noise", "cameras", "body")
_TIMING = ("sweep_time", "sweep_start", "camera_rate", "camera_phase")
_TRIPLES = ("camera_angles", "lidar_position", "lidar_angles")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument("path", type=Path, nargs="?", metavar="OUTPUT", help="a new folder, or a .mcap file")
    output.add_argument("--out", type=Path, metavar="OUTPUT", help="the same, as in the other commands")
    layouts = ["bag", "kitti", "kitti-2015", "things"]
    parser.add_argument("--layout", choices=layouts, default="bag", help="a bag (default), or a data set's folders")
    scenes = ["street", "crowd", "tumbling", "indoor", "corridor"]
    parser.add_argument("--scene", choices=scenes, help="default: street, or tumbling for things")
    parser.add_argument("--plain-walls", action="store_true", help="indoors, no texture on walls, floor or ceiling")
    parser.add_argument("--seed", type=int, default=0, help="picks the scene, its traffic and its weather (default 0)")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--frames", type=int, help="frames in a drive (default 30, or 10 for things)")
    length.add_argument("--seconds", type=float, help="the same as a duration")
    parser.add_argument("--rate", type=float, default=10.0, help="sweeps a second, and images too (default 10)")
    parser.add_argument(
        "--scenes", type=int, default=1, help="drives from consecutive seeds, for kitti-2015 and things"
    )
    parser.add_argument("--split", choices=["train", "val"], help="for things (default train)")
    parser.add_argument("--stereo", action="store_true", help="add the right camera to a bag; folders always have it")
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    parser.add_argument("--force", action="store_true", help="replace an earlier simulation of the same name")

    sensors = parser.add_argument_group("sensors", "The defaults are close to KITTI's; indoors, a small robot's.")
    sensors.add_argument("--size", type=_size, metavar="WxH", help="of the images (default 1242x375; things: 960x540)")
    sensors.add_argument(
        "--random-rig", action="store_true", help="draw the settings below from the seed, unless given"
    )
    sensors.add_argument("--focal", type=float, metavar="PX", help="focal length (default: 81 degrees across)")
    sensors.add_argument("--baseline", type=float, metavar="M", help="default 0.54")
    sensors.add_argument("--camera-height", type=float, metavar="M", help="default 1.65")
    sensors.add_argument("--image-noise", type=float, metavar="LEVELS", help="standard deviation (default 1)")
    sensors.add_argument("--blur", type=float, metavar="PX", help="standard deviation (default 0.4)")
    sensors.add_argument("--beams", type=int, metavar="N", help="16 to 128 (default 64)")
    sensors.add_argument("--range-noise", type=float, metavar="M", help="standard deviation (default 0.02)")
    sensors.add_argument(
        "--lidar-position", type=float, nargs=3, metavar=("X", "Y", "Z"), help="metres from the camera"
    )
    for name in ("--camera-angles", "--lidar-angles"):
        sensors.add_argument(name, type=float, nargs=3, metavar=("ROLL", "PITCH", "YAW"), help="degrees")
    sensors.add_argument("--cameras", type=int, metavar="N", help="0 to 6, round the robot (default 1)")
    sensors.add_argument("--body", choices=["car", "robot"], help="the robot's own, in its images and sweeps")

    timing = parser.add_argument_group("timing", "For bags. By default, all of a frame is measured at its stamp.")
    timing.add_argument("--sweep-time", type=float, metavar="S", help="of a revolution, such as 0.1; adds point times")
    timing.add_argument("--sweep-start", type=float, metavar="S", help="from the stamp to the first firing (default 0)")
    timing.add_argument("--camera-rate", type=float, metavar="HZ", help="images a second (default: --rate)")
    timing.add_argument("--camera-phase", type=float, metavar="S", help="from the first sweep to the first image")


def main(arguments: argparse.Namespace) -> None:
    _check_options(arguments)
    # Imported here so that --help and mistakes do not wait for torch.
    from sceneflow_perception.simulation import bag, layouts

    path, layout, force = arguments.out or arguments.path, arguments.layout, arguments.force
    frames, drives = _frame_count(arguments), _drives(arguments)
    if layout == "bag":
        bag.write_bag(next(drives), path, frames, stereo=arguments.stereo, force=force)
    elif layout == "kitti":
        path = layouts.write_kitti_raw(next(drives), path, frames, force=force)
    else:
        with tqdm(drives, total=arguments.scenes, unit="scene", leave=False, disable=None) as counted:
            if layout == "things":
                layouts.write_things(counted, path, frames, split=arguments.split or "train", force=force)
            else:
                layouts.write_kitti_scene_flow(counted, path, force=force)
    print(f"Wrote {arguments.scenes * frames} frames to {path}")


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", text)):
        raise argparse.ArgumentTypeError(f"expected a size such as 640x192, got {text!r}")
    return int(match[1]), int(match[2])


def _check_options(arguments: argparse.Namespace) -> None:
    layout = arguments.layout
    if not 1 <= arguments.scenes <= _MAX_SCENES:
        raise SceneFlowError(f"expected 1 to {_MAX_SCENES:,} scenes, got {arguments.scenes}")
    if arguments.scenes > 1 and layout in ("bag", "kitti"):
        raise SceneFlowError(f"--layout {layout} holds one drive; --scenes is for kitti-2015 and things")
    if arguments.split and layout != "things":
        raise SceneFlowError("--split is for --layout things")
    if arguments.plain_walls and arguments.scene not in ("indoor", "corridor"):
        raise SceneFlowError("--plain-walls is for --scene indoor and corridor")
    if layout == "kitti-2015" and (arguments.frames, arguments.seconds) != (None, None):
        raise SceneFlowError("a kitti-2015 scene always has four frames; use --scenes for more")
    if arguments.seconds is not None and not 0 < arguments.seconds * arguments.rate < 1e9:
        raise SceneFlowError(f"cannot simulate {arguments.seconds} seconds at {arguments.rate} frames a second")


def _frame_count(arguments: argparse.Namespace) -> int:
    if arguments.seconds is not None:
        return round(arguments.seconds * arguments.rate)
    default = {"things": 10, "kitti-2015": 4}.get(arguments.layout, 30)
    return default if arguments.frames is None else arguments.frames


def _drives(arguments: argparse.Namespace) -> Iterator:
    from sceneflow_perception.networks.device import resolve_device
    from sceneflow_perception.simulation import Drive, Indoor, Rig, indoor_rig, scaled_camera, things_rig
    from sceneflow_perception.simulation.scenes import SCENES

    things, device = arguments.layout == "things", str(resolve_device(arguments.device))
    scene = arguments.scene or ("tumbling" if things else "street")
    if isinstance(settings := SCENES[scene], Indoor):
        scene = replace(settings, plain_walls=arguments.plain_walls)
    given = {name: value for name in _RIG_OPTIONS + _TIMING if (value := getattr(arguments, name)) is not None}
    given |= {name: tuple(value) for name in _TRIPLES if (value := getattr(arguments, name))}
    size = arguments.size or ()
    standard = things_rig(*size) if things else Rig(scaled_camera(*size)) if size else Rig()
    if isinstance(scene, Indoor) and not things:
        standard = indoor_rig(*size)
    fixed: dict = {"baseline": Rig.baseline} if arguments.layout == "kitti-2015" else {}
    if things:
        fixed = {"camera": standard.camera, "baseline": standard.baseline}
    for seed in range(arguments.seed, arguments.seed + arguments.scenes):
        rig = Rig.random(abs(seed), *size) if arguments.random_rig else standard
        rig = replace(rig, **fixed | given)
        if arguments.focal is not None:
            rig = replace(rig, camera=replace(rig.camera, fx=arguments.focal, fy=arguments.focal))
        yield Drive(seed, rig, scene=scene, rate=arguments.rate, device=device)

"""`sceneflow bench`: the speed and memory of each estimator and interface, on simulated input."""

import argparse
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sceneflow_perception.benchmark.clip import SIZES, Size
from sceneflow_perception.benchmark.measurement import HEADING, Measurement, as_json
from sceneflow_perception.benchmark.plan import INTERFACES, in_new_process, measure
from sceneflow_perception.cli.setting_options import add_setting_options, given_settings
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.interrupts import deferred, until_interrupted
from sceneflow_perception.ros.entry_points import require_ros
from sceneflow_perception.settings.options import Options
from sceneflow_perception.settings.parameters import declared
from sceneflow_perception.settings.specs import SPECS
from sceneflow_perception.writing.atomic import naming_full_disk
from sceneflow_perception.writing.output import Output

_MAX_SECONDS = 3600
_OPTIONS = {parameter.name for parameter in declared(Options)} - {"camera_height"}  # the simulator knows that


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def several(flag: str, text: str, **options: Any) -> None:
        parser.add_argument(flag, nargs="+", action="extend", help=text, **options)

    sizes = ", ".join(f"{name} ({size})" for name, size in SIZES.items())
    several("--estimator", f"{', '.join(SPECS)} (default: all)", choices=[*SPECS, "all"], metavar="NAME")
    several("--size", f"{sizes}, WxH/BEAMS or all (default: kitti)", type=_sizes, metavar="SIZE")
    interfaces = f"{', '.join(INTERFACES)} or all (default: api node)"
    several("--interface", interfaces, choices=[*INTERFACES, "all"], metavar="NAME")
    several("--weights", "default: the installed ones, or else random ones", default=[], metavar="FILE")
    parser.add_argument("--device", default="auto", help="of the networks: auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--seconds", type=float, default=4.0, help="of each timing of api and node (default: 4)")
    parser.add_argument("--frames", type=int, default=20, help="of the drive for the commands and soak (default: 20)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures")
    parser.add_argument("--force", action="store_true", help="replace earlier figures in that file")
    add_setting_options(parser, _OPTIONS)


def main(arguments: argparse.Namespace) -> None:
    names = _chosen(arguments.estimator or ["all"], tuple(SPECS))
    interfaces = _chosen(arguments.interface or ["api", "node"], INTERFACES)
    sizes = list(dict.fromkeys(size for group in arguments.size or [_sizes("kitti")] for size in group))
    options = {name: value for name, value in given_settings(arguments).items() if name in _OPTIONS}
    lengths = {"seconds": arguments.seconds, "frames": arguments.frames}
    _check(arguments, interfaces)
    output = arguments.json and Output(arguments.json, arguments.force, map(Path, arguments.weights))
    with TemporaryDirectory(prefix="sceneflow-") as folder, naming_full_disk(folder):
        scratch, device = Path(folder), arguments.device
        hardware = in_new_process("hardware.describe_hardware", device)
        subjects = in_new_process("subjects.choose_subjects", names, arguments.weights, device, options, scratch)
        print(f"{_describe(hardware)}\n\n{HEADING}", flush=True)
        done: list[Measurement] = []
        finished, measurements = False, measure(interfaces, subjects, sizes, scratch, **lengths)
        with deferred():
            try:
                for measurement in until_interrupted(measurements, "measurement"):
                    done.append(measurement)
                    print(measurement.text(), flush=True)
                finished = True
            finally:  # a late failure keeps the earlier figures
                if output and done:
                    output.write_json(as_json(hardware, options | lengths, done), finished=finished)


def _check(arguments: argparse.Namespace, interfaces: list[str]) -> None:
    if not 0 <= arguments.seconds <= _MAX_SECONDS:
        raise SceneFlowError(f"expected 0 to {_MAX_SECONDS} seconds, got {arguments.seconds}")
    if arguments.frames < 3:
        raise SceneFlowError(f"expected at least 3 frames, got {arguments.frames}")
    if "live" in interfaces:
        require_ros()


def _describe(hardware: dict[str, Any]) -> str:
    machine = "{cpu}, {cores} cores ({threads} in use, load {load}), {memory_gb} GB".format(**hardware)
    software = ", ".join(f"{name} {version}" for name, version in hardware["software"].items())
    return "\n".join(filter(None, [machine, hardware["gpu"], software]))


def _chosen(given: list[str], known: tuple[str, ...]) -> list[str]:
    return [name for name in known if name in given or "all" in given]


def _sizes(text: str) -> list[Size]:
    if text == "all" or text in SIZES:
        return [size for name, size in SIZES.items() if text in (name, "all")]
    if not (match := re.fullmatch(r"(\d+)[xX×](\d+)(?:/(\d+))?", text)):
        raise argparse.ArgumentTypeError(f"expected {', '.join(SIZES)}, all, or a size like 1280x720/32, got {text!r}")
    return [Size(int(match[1]), int(match[2]), int(match[3] or SIZES["kitti"].beams))]

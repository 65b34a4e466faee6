"""The `sceneflow` command. Each subcommand is a module here with `add_arguments(parser)` and `main(arguments)`."""

import argparse
import atexit
import gc
import importlib
import logging
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from sceneflow_perception import interrupts
from sceneflow_perception.errors import exit_code
from sceneflow_perception.spinning import limit_spinning

COMMANDS = {
    "demo": "simulate a drive, play it to the live node and score the result",
    "run": "estimate scene flow on a bag, a KITTI folder, a video or images",
    "node": "start a live ROS 2 node",
    "play": "publish a recording",
    "convert": "turn a recording into a bag",
    "simulate": "write a generated drive with exact ground truth",
    "view": "look at a result in 3D",
    "doctor": "explain a recording's problems",
    "eval": "measure accuracy",
    "bench": "measure speed",
    "weights": "list, fetch or import weight files",
    "train": "train a network, or adapt one to your own recording",
    "reproduce": "print a paper's table beside what this package measures",
}


class _Once(argparse.Action):
    """Refuses a flag's second value, which argparse would silently put in the place of the first."""

    _given = False

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if self._given:
            raise argparse.ArgumentError(self, "given more than once; keep one")
        self._given = True
        setattr(namespace, self.dest, values)


class _SwitchOnce(_Once, argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        super().__call__(parser, namespace, not str(option_string).startswith("--no-"))


class _Version(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        from importlib.metadata import distributions  # slow to import

        print(
            "sceneflow", next((each.version for each in distributions(name="sceneflow_perception")), "(not installed)")
        )
        parser.exit()


class _Parser(argparse.ArgumentParser):
    """Its subcommands' parsers are of the same class."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # else "-1,0,2" and "-1e-3" count as unknown flags
        self.register("action", None, _Once)
        self.register("action", argparse.BooleanOptionalAction, _SwitchOnce)  # type: ignore[arg-type]


def main(argv: Sequence[str] | None = None) -> int:
    limit_spinning()
    if argv is None:
        collect_less()
    words = list(sys.argv[1:] if argv is None else argv)
    program, code = " ".join(["sceneflow", *words[:1]]), 0

    def work() -> None:
        nonlocal code
        code = _run(words)

    def stoppable() -> int:
        interrupts.kept.clear()
        if not (number := interrupts.until_stopped(work, exiting=argv is None)):
            return code
        print(f"{program}: interrupted; kept {', '.join(interrupts.kept) or 'nothing new'}", file=sys.stderr)
        return 128 + number

    return exit_code(program, stoppable)


def collect_less() -> None:
    """In a process of our own. Full collections of the libraries' objects, as they load and at exit, take 0.5 s."""
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it would print pages of what it takes for leaks
        gc.freeze()


def run_step(words: list[str], *unshown: str) -> None:
    """Run a command as a part of another, and show it as a user would type it."""
    logging.getLogger(__name__).info("$ %s", shlex.join(["sceneflow", *words]))
    _run([*words, *unshown])


def _run(words: list[str]) -> int:
    parser = _Parser(prog="sceneflow", description="Optical flow and scene flow for robots.")
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="print the version and exit"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # only the chosen command pays for its imports
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
    arguments = parser.parse_args(words)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("sceneflow_perception").setLevel(logging.INFO)
    return module.main(arguments) or 0

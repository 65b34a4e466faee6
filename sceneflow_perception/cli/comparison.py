"""`eval --compare`: further runs, each of which changes some of the command's settings."""

import argparse
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import NoReturn

from sceneflow_perception.cli.replay_options import ROLES
from sceneflow_perception.cli.setting_options import flag
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.settings.specs import MODES, SPECS
from sceneflow_perception.stream.settings import Settings

_SHARED = ("truth", "boxes", "boxes_in_view", "start", "duration", "split", "scenes", "pairs", "logs", "submission")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SceneFlowError(f"--compare: {message}; give NAME=VALUE for any of this command's settings")


def add_compare_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compare",
        action="append",
        nargs="+",
        metavar="NAME=VALUE",
        help="add a run with these settings changed, such as mode=lidar, or for `bag` another bag of results; "
        "may be repeated",
    )


def variations(
    arguments: argparse.Namespace, add_arguments: Callable[[argparse.ArgumentParser], None]
) -> dict[str, argparse.Namespace]:
    """By name. `add_arguments` declares the benchmark's flags."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    add_arguments(parser)
    if arguments.compare and arguments.submission:
        raise SceneFlowError("a submission holds one run; leave out --compare or --submission")
    return {" ".join(words): _varied(arguments, words, parser) for words in arguments.compare or ()}


def names_a_bag(words: list[str]) -> bool:
    return len(words) == 1 and (Path(words[0]).expanduser().exists() or "=" not in words[0])


def _varied(arguments: argparse.Namespace, words: list[str], parser: argparse.ArgumentParser) -> argparse.Namespace:
    varied, defaults = copy(arguments), vars(parser.parse_args(["input"]))
    varied.compared_with = arguments
    if "truth" in defaults and names_a_bag(words):
        vars(varied).update({name: value for name, value in defaults.items() if name not in _SHARED})
        varied.input = Path(words[0])
        return varied
    changes = [(name.replace("-", "_"), value) for name, _, value in (word.partition("=") for word in words)]
    flags = []
    for (name, value), word in zip(changes, words, strict=True):
        if "=" not in word or name not in defaults or name == "input":
            parser.error(f"there is no setting in {word!r}")
        if name in _SHARED:
            raise SceneFlowError(f"--compare cannot change {name}, as all runs are scored on the same data")
        switch = {"true": flag(name), "false": flag(f"no_{name}")}.get(value.lower())
        flags.append(switch or f"{flag(name)}={value}")
    for name in _overridden(dict(changes)) & defaults.keys():
        setattr(varied, name, defaults[name])
    return parser.parse_args([*flags, "--", str(arguments.input)], varied)


def _overridden(changes: dict[str, str]) -> set[str]:
    """The settings that a run does not inherit: its own, and those that its sensors have no use for."""
    names = set(changes)
    if names & {"mode", "estimator"}:
        names |= {"mode", "estimator", "weights"}
    spec = SPECS.get(changes.get("estimator", ""))
    if (mode := changes.get("mode", spec.mode if spec else "")) in MODES:
        names |= {each.name for each in Settings.parameters()} - {each.name for each in Settings.parameters(mode)}
        names |= set(ROLES) - MODES[mode]
    return names

"""The flags of the commands that replay a recording."""

import argparse
from collections.abc import Collection

from sceneflow_perception.estimators.registry import MODES
from sceneflow_perception.io.discovery import ROLE_TYPES
from sceneflow_perception.stream.settings import Settings, parameters


def add_replay_options(parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
    """`--mode`, a flag for each input topic, and one for each setting or for `only` some."""
    parser.add_argument("--mode", choices=["camlidar", "mono"], help="the sensors to use (default: camlidar)")
    topics = parser.add_argument_group("topics", "Needed only where the recording has several candidates.")
    for role in ROLE_TYPES:
        topics.add_argument(_flag(role), metavar="TOPIC")
    settings = parser.add_argument_group("settings", "The same as the nodes' parameters.")
    for parameter in parameters():
        if only is not None and parameter.name not in only:
            continue
        remarks = [f"{parameter.mode} only"] if parameter.mode else []
        remarks += [f"default: {parameter.default}"] if parameter.default != "" else []
        text = parameter.description + (f" ({'; '.join(remarks)})" if remarks else "")
        if isinstance(parameter.default, bool):
            settings.add_argument(_flag(parameter.name), action=argparse.BooleanOptionalAction, help=text)
        else:
            kind = type(parameter.default)
            metavar = "|".join(parameter.choices) or ("TEXT" if kind is str else "NUMBER")
            settings.add_argument(_flag(parameter.name), type=kind, metavar=metavar, help=text)


def settings_from(arguments: argparse.Namespace) -> Settings:
    values = {parameter.name: getattr(arguments, parameter.name, None) for parameter in parameters()}
    mode = arguments.mode or MODES.get(values["estimator"] or "", "camlidar")
    return Settings.from_mapping(mode, {name: value for name, value in values.items() if value is not None})


def topics_from(arguments: argparse.Namespace) -> dict[str, str | None]:
    return {role: getattr(arguments, role) for role in ROLE_TYPES}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"

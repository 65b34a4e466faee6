"""A flag for each of a pipeline's settings."""

import argparse
from collections.abc import Collection
from typing import Any

from sceneflow_perception.settings.specs import MODES
from sceneflow_perception.stream.settings import Settings

REPEATABLE = {"image": "other_images", "points": "other_points"}  # a flag's further values go to these settings


def add_setting_options(parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
    settings = parser.add_argument_group("settings", "The same as the nodes' parameters.")
    for parameter in Settings.parameters():
        if parameter.name in REPEATABLE.values() or (only is not None and parameter.name not in only):
            continue
        modes = [mode for mode in MODES if any(each.name == parameter.name for each in Settings.parameters(mode))]
        remarks = [f"{' and '.join(modes)} only"] if len(modes) < len(MODES) else []
        remarks += [f"default: {parameter.default}"] if parameter.default != "" else []
        text = parameter.description + (f" ({'; '.join(remarks)})" if remarks else "")
        if isinstance(parameter.default, bool):
            settings.add_argument(flag(parameter.name), action=argparse.BooleanOptionalAction, help=text)
        else:
            kind = type(parameter.default)
            metavar = "|".join(parameter.choices) or ("TEXT" if kind is str else "NUMBER")
            settings.add_argument(flag(parameter.name), type=kind, metavar=metavar, help=text)


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    values = {parameter.name: getattr(arguments, parameter.name, None) for parameter in Settings.parameters()}
    return {name: value for name, value in values.items() if value is not None}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"

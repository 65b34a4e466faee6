"""The flags of the commands that replay a recording."""

import argparse
from collections.abc import Collection

from sceneflow_perception.cli.setting_options import add_setting_options, flag, given_settings
from sceneflow_perception.io.discovery import ROLE_TYPES
from sceneflow_perception.settings.specs import MODES
from sceneflow_perception.stream.settings import Settings


def add_replay_options(parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
    """`--mode`, a flag for each input topic, and one for each setting or for `only` some."""
    parser.add_argument("--mode", choices=MODES, help="the sensors to use (default: camlidar)")
    topics = parser.add_argument_group("topics", "Needed only where the recording has several candidates.")
    for role in ROLE_TYPES:
        topics.add_argument(flag(role), metavar="TOPIC")
    add_setting_options(parser, only)


def settings_from(arguments: argparse.Namespace) -> Settings:
    return Settings.from_mapping(arguments.mode or "", given_settings(arguments))


def topics_from(arguments: argparse.Namespace) -> dict[str, str | None]:
    return {role: getattr(arguments, role) for role in ROLE_TYPES}

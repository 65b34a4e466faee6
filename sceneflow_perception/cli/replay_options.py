"""The flags of the commands that replay a recording."""

import argparse
from collections.abc import Collection

from sceneflow_perception.cli.setting_options import add_setting_options, flag, given_settings
from sceneflow_perception.io.discovery import ROLE_TYPES, implied_mode
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.settings.specs import MODES, SPECS
from sceneflow_perception.stream.settings import Settings


def add_replay_options(parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
    """`--mode`, a flag for each input topic, and one for each setting or for `only` some."""
    parser.add_argument("--mode", choices=MODES, help="the sensors to use (default: those that the recording has)")
    topics = parser.add_argument_group("topics", "Needed only where the recording has several candidates.")
    for role in ROLE_TYPES:
        if role == "image":
            topics.add_argument(flag(role), metavar="TOPIC", action="append", help="repeat it for further cameras")
        else:
            topics.add_argument(flag(role), metavar="TOPIC")
    add_setting_options(parser, only)
    parser.set_defaults(other_images=None)


def settings_from(arguments: argparse.Namespace, recording: Recording | None = None) -> Settings:
    """Where no flag tells the mode, a recording with one kind of sensor does."""
    given, mode = given_settings(arguments), arguments.mode or ""
    if others := (arguments.image or [])[1:]:
        given["other_images"] = " ".join(others)
    if recording and not mode and given.get("estimator") not in SPECS:
        mode = implied_mode(recording)
        if mode and any(name for role, name in topics_from(arguments).items() if role not in MODES[mode]):
            mode = ""  # the user has named a topic that discovery would pass over
    return Settings.from_mapping(mode, given)


def topics_from(arguments: argparse.Namespace) -> dict[str, str | None]:
    return {role: getattr(arguments, role) for role in ROLE_TYPES} | {"image": (arguments.image or [None])[0]}

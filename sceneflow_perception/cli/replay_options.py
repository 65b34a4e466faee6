"""The flags of the commands that replay a recording."""

import argparse
from collections.abc import Collection

from sceneflow_perception.cli.inputs import add_footage_options
from sceneflow_perception.cli.setting_options import REPEATABLE, add_setting_options, flag, given_settings
from sceneflow_perception.cli.span_options import add_span_options
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.settings.specs import MODES, SPECS
from sceneflow_perception.stream.settings import Settings

ROLES = ("image", "camera_info", "points", "odom")


def add_replay_options(parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
    """`--mode`, a flag for each input topic, those for videos, and one for each setting or for `only` some."""
    parser.add_argument("--mode", choices=MODES, help="the sensors to use (default: those that the recording has)")
    topics = parser.add_argument_group("topics", "Needed only where the recording has several candidates.")
    for role in ROLES:
        if role in REPEATABLE:
            text = f"repeat it for further {'cameras' if role == 'image' else 'LiDARs'}"
            topics.add_argument(flag(role), metavar="TOPIC", action="append", help=text)
        else:
            topics.add_argument(flag(role), metavar="TOPIC")
    add_footage_options(parser, with_settings=True)
    add_setting_options(parser, only)
    parser.set_defaults(**dict.fromkeys(REPEATABLE.values()))


def add_source_options(parser: argparse.ArgumentParser) -> None:
    """For the commands that also take a bag of results."""
    parser.add_argument("--node", metavar="NAME", help="whose results to take, where the bag holds several nodes'")
    add_span_options(parser)
    add_replay_options(parser)


def settings_from(arguments: argparse.Namespace, recording: Recording | None = None) -> Settings:
    """Where no flag tells the mode, a recording with one kind of sensor does."""
    from sceneflow_perception.io.discovery import implied_mode  # --help needs only this module's flags
    from sceneflow_perception.io.footage.recording import Footage

    given, mode = given_settings(arguments), arguments.mode or ""
    for role, name in REPEATABLE.items():
        if others := (getattr(arguments, role) or [])[1:]:
            given[name] = " ".join(others)
    if isinstance(recording, Footage):  # its lens has rectified the frames, and is in its CameraInfo
        given = {name: value for name, value in given.items() if name not in ("calibration", "rectify")}
        spec = SPECS.get(given.get("estimator", ""))
        if "points" in MODES[mode := mode or (spec.mode if spec else "mono")]:
            raise SceneFlowError(f"{recording.path} has no LiDAR, which {mode} mode needs; use mono mode")
    if recording and not mode and given.get("estimator") not in SPECS:
        mode = implied_mode(recording)
        if mode and any(name for role, name in topics_from(arguments).items() if role not in MODES[mode]):
            mode = ""  # the user has named a topic that discovery would pass over
    return Settings.from_mapping(mode, given)


def topics_from(arguments: argparse.Namespace) -> dict[str, str | None]:
    topics = {role: getattr(arguments, role) for role in ROLES}
    return topics | {role: (topics[role] or [None])[0] for role in REPEATABLE}

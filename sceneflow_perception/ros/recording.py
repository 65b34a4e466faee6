"""What a flow node takes from the recording that it expects: topics, transforms and settings."""

import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.discovery import find_topics, implied_settings
from sceneflow_perception.ros.settings import NodeSettings
from sceneflow_perception.stream.messages import Message

_FIRST_TRANSFORMS = 200  # of a recording's /tf: enough to meet extrinsics that are published there


class Expected(NamedTuple):
    settings: NodeSettings
    topics: dict[str, str]
    """By role, before remapping."""
    transforms: list[tuple[str, Message]]
    """Each with its role: tf or tf_static."""


def expect_recording(settings: NodeSettings, remapped: Mapping[str, str]) -> Expected:
    """`remapped` holds the user's topics, by role. Without a recording, `inputs` are named as their roles."""
    topics = {role: role for role in sorted(settings.inputs)} | settings.camera_topics | settings.lidar_topics
    if not settings.recording:
        return Expected(settings, topics, [])
    with open_recording(settings.recording) as recording:
        try:
            found = find_topics(recording, settings, remapped)
        except SceneFlowError as error:
            raise SceneFlowError(_in_ros_words(str(error))) from None
        transforms = [
            (role, record.message)
            for role, limit in (("tf_static", None), ("tf", _FIRST_TRANSFORMS))
            if role in found
            for record in itertools.islice(recording.messages([found[role]]), limit)
        ]
        topics = {role: role if role in remapped else found.get(role, topic) for role, topic in topics.items()}
        topics |= {role: topic for role, topic in found.items() if role.startswith("points/")}
        return Expected(implied_settings(recording, settings), topics, transforms)


def _in_ros_words(text: str) -> str:
    """A remedy that names `sceneflow run`'s flags, as a node's user would apply it."""
    text = re.sub(r"pass --mode (\w+)", r"start the \1 node", text)
    return re.sub(r"(?<= )--([a-z-]+)", lambda flag: f"{flag[1].replace('-', '_')}:=", text)

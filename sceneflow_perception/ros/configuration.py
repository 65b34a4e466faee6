"""What a flow node was told to do, from its parameters, its remappings and the recording that it expects."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rclpy.node import Node

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.registry import Mode
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.discovery import find_topics, implied_settings
from sceneflow_perception.io.kitti_drive import find_drives
from sceneflow_perception.ros.entry_points import require_full_ros
from sceneflow_perception.ros.parameters import declare, read, unused_files
from sceneflow_perception.stream.messages import Message
from sceneflow_perception.stream.settings import Parameter, Settings, parameters

INPUTS: dict[Mode, tuple[str, ...]] = {
    "camlidar": ("image", "camera_info", "points"),
    "mono": ("image", "camera_info", "odom"),
}
_NODE_PARAMETERS = (
    Parameter(
        "sync",
        "nearest",
        "How images and sweeps are paired: by nearest stamp, or by message_filters' approximate or exact policy.",
        choices=("nearest", "approximate", "exact"),
        mode="camlidar",
    ),
    Parameter(
        "recording",
        "",
        "A bag or KITTI folder that will be played. It supplies the inputs' topics, static transforms and settings.",
    ),
)
_FIRST_TRANSFORMS = 200  # of a recording's /tf: enough to meet a mounting that is published there


@dataclass(frozen=True)
class Configuration:
    settings: Settings
    topics: dict[str, str]
    """By role, before remapping."""
    sync: str
    warnings: list[str]
    transforms: list[tuple[str, Message]] = field(default_factory=list)
    """The recording's, each with its role: tf or tf_static."""


def node_parameters(mode: Mode) -> list[Parameter]:
    return [*parameters(mode), *(parameter for parameter in _NODE_PARAMETERS if parameter.mode in (None, mode))]


def configure(node: Node, mode: Mode, arguments: Sequence[str]) -> Configuration:
    """Check and declare the node's parameters."""
    values, warnings = read(node, node_parameters(mode))
    warnings += unused_files(arguments, node)
    if values["calibration"] and len(drives := find_drives(Path(values["calibration"]).expanduser())) == 1:
        values["calibration"] = str(drives[0].calibration)  # people name the folder that they play
    own = {name: values.pop(name) for name in ("sync", "recording") if name in values}
    sync = own.get("sync", "nearest")
    if sync != "nearest":
        require_full_ros(f"sync {sync}, unlike sync nearest,", "message_filters")
    configuration = Configuration(Settings(mode, **values), {role: role for role in INPUTS[mode]}, sync, warnings)
    if own["recording"]:
        configuration = _for_recording(configuration, own["recording"], node)
    declare(node, node_parameters(mode), vars(configuration.settings) | own)
    return configuration


def _for_recording(configuration: Configuration, path: str, node: Node) -> Configuration:
    settings = configuration.settings
    remapped = {
        role: topic
        for role in configuration.topics
        if (topic := node.resolve_topic_name(role)) != node.resolve_topic_name(role, only_expand=True)
    }
    with open_recording(path) as recording:
        try:
            found = find_topics(recording, settings.mode, remapped, calibrated=bool(settings.calibration))
        except SceneFlowError as error:
            raise SceneFlowError(_in_ros_words(str(error))) from None
        transforms = [
            (role, record.message)
            for role, limit in (("tf_static", None), ("tf", _FIRST_TRANSFORMS))
            if role in found
            for record in itertools.islice(recording.messages([found[role]]), limit)
        ]
        topics = {role: role if role in remapped else found.get(role, role) for role in configuration.topics}
        settings = implied_settings(recording, settings)
    return replace(configuration, settings=settings, topics=topics, transforms=transforms)


def _in_ros_words(text: str) -> str:
    """A remedy that names `sceneflow run`'s flags, as a node's user would apply it."""
    text = text.replace("pass --mode mono", "start the mono node")
    return re.sub(r"(?<= )--([a-z-]+)", lambda flag: f"{flag[1].replace('-', '_')}:=", text)

"""`sceneflow convert`: any recording to a rosbag2 MCAP."""

import argparse
from collections import Counter
from pathlib import Path

from tqdm import tqdm

from sceneflow_perception.cli.inputs import INPUT_HELP, add_footage_options, open_input
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.interrupts import deferred, until_interrupted
from sceneflow_perception.io import Recording, Topic
from sceneflow_perception.io.bag import TYPESTORE
from sceneflow_perception.io.bag_writer import BagWriter
from sceneflow_perception.stream.formats import standard_type


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help=INPUT_HELP)
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument("bag", type=Path, nargs="?", metavar="BAG", help="a rosbag2 folder, or a bare .mcap file")
    output.add_argument("--out", type=Path, metavar="BAG", help="the same, as in the other commands")
    parser.add_argument("--force", action="store_true", help="replace an earlier output of sceneflow")
    add_footage_options(parser)


def main(arguments: argparse.Namespace) -> None:
    path = arguments.out or arguments.bag
    written: Counter[str] = Counter()
    with open_input(arguments) as recording:
        topics = [topic for topic in recording.topics.values() if topic.count]
        obstacles = {topic.name: _obstacle(recording, topic) for topic in topics}
        kept = {topic.name: topic.count for topic in topics if not obstacles[topic.name]}
        if not kept:
            raise SceneFlowError(f"{recording.path} has no topic of a standard ROS type; there is nothing to convert")
        with (
            deferred(),
            BagWriter(path, arguments.force, recording.metadata, recording.sources) as bag,
            tqdm(recording.messages(kept), total=sum(kept.values()), leave=False, disable=None) as records,
        ):
            for topic, time_ns, message in until_interrupted(records, "message"):
                bag.write(topic, message, time_ns)
                written[topic] += 1
            if not written:
                raise SceneFlowError(f"none of the messages in {recording.path} is readable; record or copy it again")
    print(f"Wrote {path}")
    for each in topics:
        lost = each.count - written[each.name]
        count = f"{written[each.name]}{f', without {lost} that could not be read' * (lost > 0)}"
        kind = " as ".join(dict.fromkeys([each.type, standard_type(each.type)]))
        print(f"  {each.name} ({kind}): {count if each.name in kept else f'left out, {obstacles[each.name]}'}")


def _obstacle(recording: Recording, topic: Topic) -> str:
    """Why a topic cannot be converted, if it cannot. A vendor's type may lack its decoder."""
    if standard_type(topic.type) not in TYPESTORE.types:
        return "not a standard ROS 2 type"
    try:
        if standard_type(topic.type) != topic.type:
            recording.first(topic.name)
    except SceneFlowError as error:
        return str(error)
    return ""

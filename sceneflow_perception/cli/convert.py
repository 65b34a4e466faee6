"""`sceneflow convert`: a KITTI folder or another bag to a rosbag2 MCAP."""

import argparse
from pathlib import Path

from tqdm import tqdm

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.bag import TYPESTORE
from sceneflow_perception.io.bag_writer import BagWriter, check_bag_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a KITTI raw or tracking folder, or a bag")
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument("bag", type=Path, nargs="?", metavar="BAG", help="a rosbag2 folder, or a bare .mcap file")
    output.add_argument("--out", type=Path, metavar="BAG", help="the same, as in the other commands")
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")


def main(arguments: argparse.Namespace) -> None:
    path = arguments.out or arguments.bag
    check_bag_output(path, arguments.force, [arguments.input])
    with open_recording(arguments.input) as recording:
        kept = [topic for topic in recording.topics.values() if topic.type in TYPESTORE.types and topic.count]
        if not kept:
            raise SceneFlowError(f"{recording.path} has no topic of a standard ROS type; there is nothing to convert")
        with BagWriter(path, arguments.force, recording.metadata) as bag:
            total = sum(topic.count for topic in kept)
            for topic, time_ns, message in tqdm(recording.messages(), total=total, leave=False, disable=None):
                bag.write(topic, message, time_ns)
    print(f"Wrote {path}")
    for each in recording.topics.values():
        if each.count:
            print(
                f"  {each.name} ({each.type}): {each.count if each in kept else 'left out, not a standard ROS 2 type'}"
            )

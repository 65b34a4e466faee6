"""The flags for several inputs."""

import argparse
from pathlib import Path


def add_fleet_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("more_inputs", type=Path, nargs="*", default=[], metavar="INPUT", help="further recordings")
    group = parser.add_argument_group(
        "several recordings",
        "With several inputs or one of these flags, each output is a folder with an entry for each input, and the "
        "report ranks them. What is finished is skipped. In the name of a file to read, {name} and {folder} stand "
        "for each input's.",
    )
    group.add_argument("--jobs", type=int, metavar="N", help="recordings at a time (default: 1, or a cluster's slots)")
    group.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler, such as tcp://HOST:8786")


def is_fleet(arguments: argparse.Namespace) -> bool:
    """The flags count, so that a script's outputs keep their layout when its pattern matches only one input."""
    return bool(arguments.more_inputs) or arguments.jobs is not None or arguments.cluster is not None

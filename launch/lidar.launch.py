"""Scene flow from a LiDAR alone."""

from pathlib import Path
from runpy import run_path

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return run_path(str(Path(__file__).with_name("common.py")))["describe"]("lidar")

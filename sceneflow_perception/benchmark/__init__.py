"""Measuring speed. Only `node` and the commands that `commands` starts need ROS or rosbags."""

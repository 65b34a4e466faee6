"""The networks: torch modules with no I/O and no ROS, and their weight files."""

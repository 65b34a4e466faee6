"""The scene of a camera with a LiDAR: the ego-motion, the ground and the rigid movers."""

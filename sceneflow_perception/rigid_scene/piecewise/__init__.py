"""A camera + LiDAR scene as a static world and a few rigid movers, fitted to both sensors at once."""

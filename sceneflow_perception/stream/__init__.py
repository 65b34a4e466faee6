"""From ROS messages to results and back, for live nodes and replay alike. Nothing here imports rclpy."""

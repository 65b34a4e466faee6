"""From each result's movers to objects that last: ids, boxes, filtered velocities and times to collision."""

from sceneflow_perception.tracking.detections import Detections
from sceneflow_perception.tracking.tracker import Tracked, Tracker, warm_up_tracking

__all__ = ["Detections", "Tracked", "Tracker", "warm_up_tracking"]

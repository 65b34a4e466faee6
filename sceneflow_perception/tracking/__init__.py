"""From each result's movers to objects that last: ids, boxes, filtered velocities and times to collision."""

from sceneflow_perception.tracking.detections import Detections
from sceneflow_perception.tracking.tracker import Tracker, warm_up_tracking

__all__ = ["Detections", "Tracker", "warm_up_tracking"]

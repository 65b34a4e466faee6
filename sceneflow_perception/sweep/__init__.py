"""Scene flow for a whole sweep, from the LiDAR alone: prepare, ego_motion, rigid_scene and Memory.add, in turn."""

from sceneflow_perception.sweep.ego import ego_motion
from sceneflow_perception.sweep.fusion import Prior
from sceneflow_perception.sweep.memory import Memory
from sceneflow_perception.sweep.results import EgoMotion, RigidObject, RigidScene
from sceneflow_perception.sweep.scan import Scan, landmarks, prepare
from sceneflow_perception.sweep.scene import rigid_scene

__all__ = [
    "EgoMotion",
    "Memory",
    "Prior",
    "RigidObject",
    "RigidScene",
    "Scan",
    "ego_motion",
    "landmarks",
    "prepare",
    "rigid_scene",
]

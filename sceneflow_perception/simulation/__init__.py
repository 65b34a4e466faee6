"""Generated drives with exact ground truth."""

from sceneflow_perception.simulation.body import BODY
from sceneflow_perception.simulation.drive import Drive
from sceneflow_perception.simulation.indoor import Indoor
from sceneflow_perception.simulation.lidar import Sweep
from sceneflow_perception.simulation.lighting import Look
from sceneflow_perception.simulation.rig import KITTI_CAMERA, Rig, indoor_rig, scaled_camera, things_rig
from sceneflow_perception.simulation.view import PixelTruth

__all__ = [
    "BODY",
    "KITTI_CAMERA",
    "Drive",
    "Indoor",
    "Look",
    "PixelTruth",
    "Rig",
    "Sweep",
    "indoor_rig",
    "scaled_camera",
    "things_rig",
]

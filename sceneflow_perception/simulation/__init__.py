"""Generated drives with exact ground truth."""

from sceneflow_perception.simulation.drive import Drive, PixelTruth, Sweep
from sceneflow_perception.simulation.lighting import Look
from sceneflow_perception.simulation.rig import KITTI_CAMERA, Rig, scaled_camera, things_rig

__all__ = ["KITTI_CAMERA", "Drive", "Look", "PixelTruth", "Rig", "Sweep", "scaled_camera", "things_rig"]

"""CamLiFlow (Liu et al., CVPR 2022): optical flow and scene flow from two images and two point clouds."""

from sceneflow_perception.networks.camliflow.config import CamLiFlowConfig
from sceneflow_perception.networks.camliflow.network import CamLiFlow, CamLiFlowPrediction, EncodedFrame
from sceneflow_perception.networks.camliflow.prior import RigidPrior

__all__ = ["CamLiFlow", "CamLiFlowConfig", "CamLiFlowPrediction", "EncodedFrame", "RigidPrior"]

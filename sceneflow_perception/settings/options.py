"""The estimators' options. Each one's spec says which of them it takes."""

from dataclasses import dataclass
from typing import Any

from sceneflow_perception.networks.device import GPU_PATHS, GpuPath
from sceneflow_perception.settings.parameters import setting
from sceneflow_perception.settings.quality import PRESETS, Preset

MAX_NETWORK_PIXELS = 1920 * 1200
MOVING_SPEED = 0.5  # m/s over the ground; anything slower counts as static


@dataclass(frozen=True, kw_only=True)
class Options:
    quality: str = setting(
        "high", "Lower ones save time on small computers: fewer pixels, points and iterations.", choices=tuple(PRESETS)
    )
    refine: bool = setting(True, "Find the ego-motion and make the static part of a network's flow rigid.")
    gpu_path: GpuPath = setting(  # noqa: RUF009
        "plain",
        "How a network runs on a GPU: plain torch, or fast kernels and graphs in half precision or in float32.",
        choices=GPU_PATHS,
    )
    max_pixels: int = setting(
        0, "CamLiFlow scales larger images down to this area; 0 chooses.", limits=(128 * 128, MAX_NETWORK_PIXELS)
    )
    camera_height: float = setting(
        0.0, "Metres from the ground to the camera, for scale; 0 if unknown.", limits=(0.001, 100)
    )
    stride: int = setting(0, "Pixels between the points of the published cloud; 0 chooses.", limits=(1, 4096))
    iterations: int = setting(0, "Refinement iterations of raft-msf; 0 leaves them to quality.", limits=(1, 1000))
    mirror: bool = setting(False, "Average raft-msf with a second pass on the mirrored images.")
    learned_scale: bool = setting(
        False, "Without camera_height or odometry, take raft-msf's own scale. It holds for a rig like KITTI's only."
    )
    coverage: str = setting(
        "camera",
        "The LiDAR's points that a result holds: the whole sweep, or those in the camera's view.",
        choices=("sweep", "camera"),
    )
    moving_speed: float = setting(
        MOVING_SPEED, "Metres a second over the ground, from which a thing counts as moving.", limits=(0.2, 100)
    )
    robot_radius: float = setting(
        0.5, "Metres around the sensor that an object must not enter, for its time to collision.", limits=(0, 100)
    )
    auto_calibrate: bool = setting(
        True,
        "Check the cameras' calibration while running, and correct small errors of rotation and clock, but not TF.",
    )
    body_box: Any = setting(  # noqa: RUF009
        "", "The robot's own body, to ignore: x y z of two opposite corners in the LiDAR's frame.", array=True
    )
    body_mask: Any = setting(  # noqa: RUF009
        "", "An image that is white where the first camera sees the robot's own body.", array=True
    )
    threads: int = setting(0, "The most CPU threads that work at a time; 0 is one for each core.", limits=(1, 4096))
    lidar_to_camera: Any = None
    """4×4 that says where the LiDAR's rays start and which way is up. In Python only."""
    size: tuple[int, int] | None = None
    """The height and width at which raft-msf works, by default those of `quality`. In Python only."""

    @property
    def preset(self) -> Preset:
        return PRESETS[self.quality]

"""From bodies of sparse points to optical flow and a moving mask for every pixel."""

import cv2
import numpy as np

from sceneflow_perception.estimators.piecewise.compiled import kernel
from sceneflow_perception.estimators.piecewise.scene import Scene
from sceneflow_perception.estimators.piecewise.surface import CELL
from sceneflow_perception.estimators.piecewise.view import View
from sceneflow_perception.frames import MOVING, STATIC, UNKNOWN
from sceneflow_perception.geometry.camera import MIN_DEPTH


def dense_motion(view: View, next_view: View, scene: Scene, free_flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """H×W×2 flow and the H×W mask. `free_flow` stays where it fits the images better than the rigid model."""
    camera, surface = view.camera, view.surface
    owner = surface.owner
    # Around a point the flow is that of its plane: a homography.
    motions = scene.motions[scene.bodies].astype(np.float32)
    rigid_flow = np.empty((camera.height, camera.width, 2), np.float32)
    distance = np.empty((camera.height, camera.width), np.float32)
    lens = (float(camera.fx), float(camera.fy), float(camera.cx), float(camera.cy))
    _rigid_flow(
        owner,
        surface.points,
        surface.pixels,
        surface.planes,
        scene.bodies,
        scene.motions,
        lens,
        surface.reach,
        rigid_flow,
        distance,
    )
    grid = camera.pixel_grid()

    def error(flow):
        warped = cv2.remap(next_view.textures[0], grid + flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.blur(np.minimum(cv2.absdiff(warped, view.textures[0]), 1.5), (15, 15))

    full = np.repeat(np.repeat(owner, 2, 0), 2, 1)[: camera.height, : camera.width]
    measured = distance < surface.reach
    margin = np.where(measured, np.where(scene.seen[full], 0.25, 0.5), 0.05)
    free = (error(free_flow) + margin < error(rigid_flow)) & camera.contains(grid + rigid_flow)
    flow = np.where(free[..., None], free_flow, rigid_flow)
    mask = np.where(free, UNKNOWN, np.where(scene.bodies[full] > 0, MOVING, STATIC)).astype(np.uint8)
    return flow, mask


@kernel
def _rigid_flow(owner, points, pixels, planes, bodies, motions, lens, reach, flow, distance):
    fx, fy, cx, cy = lens
    for row in range(flow.shape[0]):
        for column in range(flow.shape[1]):
            point = owner[row // CELL, column // CELL]
            x, y = (column - cx) / fx, (row - cy) / fy
            gap = np.sqrt((column - pixels[point, 0]) ** 2 + (row - pixels[point, 1]) ** 2)
            own = 1 / points[point, 2]
            w = planes[point, 0] * x + planes[point, 1] * y + planes[point, 2]
            w = max(own + (w - own) * min(1.0, reach / gap), 0.0)
            b = bodies[point]
            X = motions[b, 0, 0] * x + motions[b, 0, 1] * y + motions[b, 0, 2] + motions[b, 0, 3] * w
            Y = motions[b, 1, 0] * x + motions[b, 1, 1] * y + motions[b, 1, 2] + motions[b, 1, 3] * w
            Z = max(motions[b, 2, 0] * x + motions[b, 2, 1] * y + motions[b, 2, 2] + motions[b, 2, 3] * w, 0.05)
            flow[row, column, 0] = fx * X / Z + cx - column
            flow[row, column, 1] = fy * Y / Z + cy - row
            distance[row, column] = gap

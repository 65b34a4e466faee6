import numpy as np

from sceneflow_perception import MovingObject, SceneFlow
from sceneflow_perception.drawing.boxes import Trails
from sceneflow_perception.geometry import rigid
from sceneflow_perception.geometry.camera import BODY_TO_OPTICAL

TWIST = np.array([5.0, 0, 0, 0, 0, 0.3])


def seen_at(seconds, axes):
    """A walker that crosses at 1 m/s, from a turning robot. Also the 4×4 from the world to the result's axes."""
    to_flow, none = axes @ rigid.invert(rigid.from_twist(TWIST, seconds)), np.empty((0, 3), np.float32)
    walker = MovingObject(3, np.array([20, seconds, 1]), np.array([0, 1, 0]), np.eye(3), np.array([1, 1, 2]))
    ego_motion = axes @ rigid.from_twist(-TWIST, 0.1) @ rigid.invert(axes)
    objects = (walker.transformed(to_flow),)
    return SceneFlow(
        round(seconds * 1e9), 0.1, None, none, none, none[:, 0], None, ego_motion, objects=objects
    ), to_flow


def test_a_trail_lies_on_the_ground_through_dropped_frames_and_ends_with_a_loop():
    trails, times = Trails(), [0.1, 0.5, 0.6, 1.0, 1.5, 2.0, 2.5, 3.0, 3.3]
    for seconds, axes in zip(times, [np.eye(4), BODY_TO_OPTICAL] * 5, strict=False):
        flow, to_flow = seen_at(seconds, axes)
        path = trails.follow(flow, rigid.invert(axes))[3]
    np.testing.assert_allclose(rigid.apply(rigid.invert(to_flow), path), [[20, y, 0] for y in times[1:]], atol=1e-6)
    assert len(trails.follow(seen_at(0.1, np.eye(4))[0], np.eye(4))[3]) == 1

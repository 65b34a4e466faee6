"""Tracked objects in other projects' messages: Autoware's and vision_msgs'."""

import os
from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from sceneflow_perception.frames import MovingObject
from sceneflow_perception.stream.messages import UNKNOWN_VARIANCE, Message, Messages

_AUTOWARE, _VISION = "autoware_perception_msgs/msg/", "vision_msgs/msg/"
TRACKED_OBJECTS, DETECTIONS = f"{_AUTOWARE}TrackedObjects", f"{_VISION}Detection3DArray"

_UNKNOWN_CLASS, _BOUNDING_BOX = 0, 0
_SIGN_UNKNOWN = 1  # a box points the way it goes, and a car may reverse
_POSE_COVARIANCE = np.diag([0.25] * 3 + [0.1] * 3)  # m² and rad². It is not estimated, and zeros would claim certainty
_UUID_TAIL = os.urandom(12)  # so that another node's objects, or this one's after a restart, are other objects


def tracked_objects(objects: list[MovingObject], header: Message, messages: Messages, moving_speed: float) -> Message:
    """Autoware has the pose in the header's frame, but the twist and its covariance in the object's own."""
    new, unknown = messages.new, np.eye(6) * UNKNOWN_VARIANCE

    def tracked(mover: MovingObject, pose: Message) -> Message:
        velocity, covariance = np.zeros(6), unknown.copy()
        velocity[:3] = mover.velocity @ mover.rotation
        covariance[:3, :3] = mover.rotation.T @ mover.velocity_covariance @ mover.rotation
        kinematics = new(
            f"{_AUTOWARE}TrackedObjectKinematics",
            pose_with_covariance=pose,
            twist_with_covariance=messages.twist(velocity, covariance),
            acceleration_with_covariance=new("geometry_msgs/msg/AccelWithCovariance", covariance=unknown.flatten()),
            orientation_availability=_SIGN_UNKNOWN,
            is_stationary=bool(np.linalg.norm(mover.velocity) < moving_speed),
        )
        uuid = np.frombuffer(int(mover.id).to_bytes(4, "big") + _UUID_TAIL, np.uint8)
        return new(
            f"{_AUTOWARE}TrackedObject",
            object_id=new("unique_identifier_msgs/msg/UUID", uuid=uuid),
            existence_probability=1.0,
            classification=[new(f"{_AUTOWARE}ObjectClassification", label=_UNKNOWN_CLASS, probability=1.0)],
            kinematics=kinematics,
            shape=new(f"{_AUTOWARE}Shape", type=_BOUNDING_BOX, dimensions=messages.vector(mover.size)),
        )

    return new(TRACKED_OBJECTS, header=header, objects=list(map(tracked, objects, _poses(objects, messages))))


def detections(objects: list[MovingObject], header: Message, messages: Messages) -> Message:
    new = messages.new

    def detection(mover: MovingObject, pose: Message) -> Message:
        hypothesis = new(f"{_VISION}ObjectHypothesis", class_id="unknown", score=1.0)
        return new(
            f"{_VISION}Detection3D",
            header=header,
            results=[new(f"{_VISION}ObjectHypothesisWithPose", hypothesis=hypothesis, pose=pose)],
            bbox=new(f"{_VISION}BoundingBox3D", center=pose.pose, size=messages.vector(mover.size)),
            id=str(mover.id),
        )

    return new(DETECTIONS, header=header, detections=list(map(detection, objects, _poses(objects, messages))))


def _poses(objects: list[MovingObject], messages: Messages) -> Iterator[Message]:
    """Their x is ahead and their z up, also where the header's frame is an optical one."""
    quaternions = Rotation.from_matrix(np.array([each.rotation for each in objects])).as_quat() if objects else ()
    for mover, quaternion in zip(objects, quaternions, strict=True):
        pose = messages.pose(mover.centre, quaternion)
        yield messages.new("geometry_msgs/msg/PoseWithCovariance", pose=pose, covariance=_POSE_COVARIANCE.flatten())

"""Finding the sensors' topics in a recording."""

import logging
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.kitti_drive import find_drives
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.io.sensor_topics import as_one_rig, candidates, frame_of, lidars, pictures, unreadable
from sceneflow_perception.settings.specs import FIRST_CAMERA
from sceneflow_perception.stream.calibration import names_rectified_images
from sceneflow_perception.stream.calibration_files import read_rig
from sceneflow_perception.stream.calibration_files.given import GivenCalibration
from sceneflow_perception.stream.formats import ROLE_TYPES, TF_TYPES, explain_type, standard_type, unreadable_sensor
from sceneflow_perception.stream.settings import (
    AnySettings,
    Settings,
    further_lidars,
    info_beside,
    role_of,
    without_transport,
)

logger = logging.getLogger(__name__)

_IMAGE_PIPELINE_NAME = re.compile(r"image(_raw|_mono|_color|_rect|_rect_color)?")
_HOW_MANY = {"image": "one or, beside a LiDAR, several by repeating", "points": "one, or several by repeating"}
_USUAL_CAMERAS = "/kitti/camera_color_left/", "/ring_front_center/"  # of a converted KITTI drive, and of Argoverse 2


def find_topics(
    recording: Recording, settings: Settings, chosen: Mapping[str, str | None] | None = None
) -> dict[str, str]:
    """The topic of each of the settings' inputs, of any further LiDARs, and of tf and tf_static.

    `chosen` holds the user's choices, and "" for odom does without.
    """
    chosen = {role: name for role, name in (chosen or {}).items() if name is not None}
    for role in chosen.keys() - settings.inputs:
        if chosen[role]:
            raise SceneFlowError(f"{settings.mode} mode does not use --{role}; leave it out, or change --mode")
    topics = {role: _existing(recording, role, name) for role, name in chosen.items() if name}
    settings = with_calibration_located(settings)
    if "image" in settings.inputs - topics.keys():
        topics["image"] = _find_image(recording, settings)
    described = GivenCalibration(settings, topics.get("image", ""), candidates(recording, "image")).cameras
    if "camera_info" in settings.inputs - topics.keys() and FIRST_CAMERA not in described:
        try:
            topics["camera_info"] = _find_camera_info(recording, topics["image"])
        except SceneFlowError as error:
            if settings.needs_images or candidates(recording, "camera_info"):
                raise
            recording.note(str(error))
    for camera, name in settings.other_cameras.items():
        if (image := _existing(recording, "image", name)) in topics.values():
            raise SceneFlowError(f"{image} is given twice; name each camera once")
        topics[role_of("image", camera)] = image
        if camera not in described:
            topics[role_of("camera_info", camera)] = _find_camera_info(recording, image)
    if "points" in settings.inputs - topics.keys():
        topics["points"], *others = _find_lidars(recording, merge=not settings.other_points)
        topics |= further_lidars(others)
    for role, name in settings.lidar_topics.items():
        if (points := _existing(recording, "points", name)) in topics.values():
            raise SceneFlowError(f"{points} is given twice; name each LiDAR once")
        topics[role] = points
    if "odom" in settings.inputs - chosen.keys() and (found := candidates(recording, "odom")):
        if len(found) > 1 and "points" in settings.inputs:
            logger.info("odometry comes from TF, if at all; --odom chooses among %s", ", ".join(found))
        elif len(found) > 1 and settings.camera_height:
            recording.note(f"the scale comes from the camera's height; --odom chooses among {', '.join(found)}")
        else:
            topics["odom"] = _only(found, "odom")
    return topics | _find_transforms(recording, topics["image" if "image" in topics else "points"])


def implied_mode(recording: Recording) -> str:
    """The mode for a recording that has only one kind of sensor. For any other it is empty."""
    camera, lidar = bool(pictures(recording)), bool(candidates(recording, "points"))
    if camera == lidar:
        return ""
    mode, missing = ("mono", "PointCloud2 topic") if camera else ("lidar", "camera images")
    if reason := unreadable(recording, "points" if camera else "image"):
        recording.note(f"{reason}; meanwhile the mode is {mode}")
    else:
        logger.warning("%s has no %s, so the mode is %s", recording.path, missing, mode)
    return mode


def implied_settings(recording: Recording, settings: AnySettings) -> AnySettings:
    """The settings, with the camera's height filled in where the recording knows it and the user gave none."""
    takes_height = any(parameter.name == "camera_height" for parameter in settings.parameters(settings.mode))
    if takes_height and not settings.camera_height and "camera_height" in recording.metadata:
        return replace(settings, camera_height=float(recording.metadata["camera_height"]))
    return settings


def _existing(recording: Recording, role: str, name: str) -> str:
    fitting = [topic.name for topic in recording.topics.values() if topic.type in ROLE_TYPES[role] and topic.count]
    for candidate in fitting:
        if candidate.strip("/") == name.strip("/"):
            return candidate
    if (topic := recording.topics.get(name) or recording.topics.get(f"/{name}")) and unreadable_sensor(topic.type):
        raise SceneFlowError(explain_type(topic.name, topic.type))
    kind, offer = posixpath.basename(ROLE_TYPES[role][0]), ", ".join(fitting)
    raise SceneFlowError(
        f"{recording.path} has no {kind} on {name}; " + (f"choose from {offer}" if offer else "it has none")
    )


def _only(names: list[str], role: str) -> str:
    if len(names) > 1:
        flag = f"--{role.replace('_', '-')}"
        how = _HOW_MANY.get(role, "one with")
        raise SceneFlowError(f"several topics could be the {role} input; choose {how} {flag}: {', '.join(names)}")
    return names[0]


def _missing(recording: Recording, role: str, what: str, remedy: str) -> SceneFlowError:
    if reason := unreadable(recording, role):
        return SceneFlowError(f"{recording.path}: {reason}; or {remedy}")
    if "estimator" in recording.metadata:
        remedy = "it holds results, so name the recording that they came from, or use `sceneflow eval bag`"
    held = [f"{name} as {kind}" for name, kind, count in recording.topics.values() if count]
    return SceneFlowError(
        f"{recording.path} has no {what}; {remedy} (it has {', '.join(held[:20])}{', ...' * (len(held) > 20)})"
    )


def _find_lidars(recording: Recording, merge: bool) -> list[str]:
    if not (names := lidars(recording)):
        raise _missing(recording, "points", "PointCloud2 topic", "pass --mode mono to use the camera alone")
    if merge and len(names) > 1 and (rig := as_one_rig(recording, names)):
        logger.info("using %s as one sweep; --points chooses fewer", ", ".join(rig))
        return rig
    return [_only(names, "points")]


def _find_transforms(recording: Recording, sensor: str) -> dict[str, str]:
    topics = [topic for topic in recording.topics.values() if topic.type in TF_TYPES and topic.count]
    found = {}
    for role in ("tf_static", "tf"):
        if names := [topic.name for topic in topics if posixpath.basename(topic.name) == role]:
            # In a bag of several robots, that of the sensor's namespace.
            found[role] = max(names, key=lambda name: (sensor.startswith(name.removesuffix(role)), len(name)))
    foxglove = sorted((count, name) for name, kind, count in topics if standard_type(kind) != kind)  # named freely
    return found or {role: name for role, (_, name) in zip(("tf", "tf_static"), foxglove[::-1], strict=False)}


def _find_image(recording: Recording, settings: Settings) -> str:
    if not (names := pictures(recording)):
        raise _missing(recording, "image", "camera images", "record images, or name their topic with --image")
    rig = read_rig(settings.calibration)
    in_file = [each for label, each in rig.cameras.items() if rig.chosen in ("", label)]
    described = [name for name in names if any(each.took(name) for each in in_file)]
    described = (
        described or [name for name in names if settings.calibration or info_beside(name) in recording.topics] or names
    )
    best_of_camera: dict[str, str] = {}
    for name in sorted(described, key=_preference):
        folder, base = posixpath.split(without_transport(name))
        best_of_camera.setdefault(folder if _IMAGE_PIPELINE_NAME.fullmatch(base) else f"{folder}/{base}", name)
    cameras = sorted(best_of_camera.values())
    image = _only([name for name in cameras if name.startswith(_USUAL_CAMERAS)] or cameras, "image")
    if len(names) > 1:
        logger.info("using %s; --image chooses among %s", image, ", ".join(names))
    return image


def _preference(name: str) -> tuple[bool, bool, bool]:
    """Among one camera's topics: colour, then lossless, then already rectified."""
    base = posixpath.basename(without_transport(name))
    return base in ("image_mono", "image_rect"), name != without_transport(name), not names_rectified_images(base)


def _find_camera_info(recording: Recording, image: str) -> str:
    names = candidates(recording, "camera_info")
    for beside in (f"{image}/camera_info", info_beside(image)):
        if beside in recording.topics and recording.topics[beside].count:
            return beside
    image_frame = frame_of(recording, image)
    taken = {info_beside(other) for other in candidates(recording, "image")}
    same_frame = [name for name in names if image_frame and frame_of(recording, name) == image_frame]
    if fitting := same_frame or [name for name in names if name not in taken]:
        return _only(fitting, "camera_info")
    others = f", or choose among {', '.join(names)} with --camera-info" if names else ""
    kind = recording.topics[image].type
    image += f" ({kind})" * (standard_type(kind) != kind)
    raise SceneFlowError(f"{recording.path} has no CameraInfo for {image}; pass a file with --calibration{others}")


def with_calibration_located(settings: AnySettings) -> AnySettings:
    """People name the KITTI drive that they play, whose calibration lies beside it."""
    drives = find_drives(Path(settings.calibration).expanduser()) if settings.calibration else []
    return replace(settings, calibration=str(drives[0].calibration)) if len(drives) == 1 else settings

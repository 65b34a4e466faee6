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
from sceneflow_perception.stream.calibration import names_rectified_images
from sceneflow_perception.stream.messages import frame_name
from sceneflow_perception.stream.settings import AnySettings, Settings, info_beside, role_of

logger = logging.getLogger(__name__)

ROLE_TYPES = {
    "image": ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"),
    "camera_info": ("sensor_msgs/msg/CameraInfo",),
    "points": ("sensor_msgs/msg/PointCloud2",),
    "odom": ("nav_msgs/msg/Odometry",),
}
_TF_TYPE = "tf2_msgs/msg/TFMessage"
# Depth cameras' and Ouster's pictures of distance, which are no camera's view.
_NOT_A_PICTURE = re.compile(r"depth|disparity|/(range|signal|intensity|noise|reflec|nearir)_image$", re.IGNORECASE)
_IMAGE_PIPELINE_NAME = re.compile(r"image(_raw|_mono|_color|_rect|_rect_color)?")
_KITTI_CAMERA = "/kitti/camera_color_left/"  # of the four that converters write, the one that KITTI's folders use


def find_topics(
    recording: Recording, settings: Settings, chosen: Mapping[str, str | None] | None = None
) -> dict[str, str]:
    """The topic of each of the settings' inputs, and of tf and tf_static.

    `chosen` holds the user's choices, and "" for odom does without.
    """
    chosen = {role: name for role, name in (chosen or {}).items() if name is not None}
    for role in chosen.keys() - settings.inputs:
        if chosen[role]:
            raise SceneFlowError(f"{settings.mode} mode does not use --{role}; leave it out, or change --mode")
    topics = {role: _existing(recording, role, name) for role, name in chosen.items() if name}
    if "image" in settings.inputs - topics.keys():
        topics["image"] = _find_image(recording, calibrated=bool(settings.calibration))
    if "camera_info" in settings.inputs - topics.keys() and not settings.calibration:
        try:
            topics["camera_info"] = _find_camera_info(recording, topics["image"])
        except SceneFlowError as error:
            if settings.needs_images or _candidates(recording, "camera_info"):
                raise
            recording.note(str(error))
    for camera, name in settings.other_cameras.items():
        if (image := _existing(recording, "image", name)) in topics.values():
            raise SceneFlowError(f"{image} is given twice; name each camera once")
        topics[role_of("image", camera)] = image
        topics[role_of("camera_info", camera)] = _find_camera_info(recording, image)
    if "points" in settings.inputs - topics.keys():
        if not (found := _candidates(recording, "points")):
            raise SceneFlowError(
                f"{recording.path} has no PointCloud2 topic; pass --mode mono to use the camera alone, or convert the"
                f" LiDAR's packets to clouds ({_inventory(recording)})"
            )
        topics["points"] = _only(found, "points")
    if "odom" in settings.inputs - chosen.keys() and (found := _candidates(recording, "odom")):
        if len(found) > 1 and "points" in settings.inputs:
            logger.info("odometry comes from TF, if at all; --odom chooses among %s", ", ".join(found))
        elif len(found) > 1 and settings.camera_height:
            recording.note(f"the scale comes from the camera's height; --odom chooses among {', '.join(found)}")
        else:
            topics["odom"] = _only(found, "odom")
    sensor = topics["image" if "image" in topics else "points"]
    for role in ("tf_static", "tf"):
        names = [topic.name for topic in recording.topics.values() if topic.type == _TF_TYPE and topic.count]
        names = [name for name in names if posixpath.basename(name) == role]
        if names:  # in a bag of several robots, that of the sensor's namespace
            topics[role] = max(names, key=lambda name: (sensor.startswith(name.removesuffix(role)), len(name)))
    return topics


def implied_mode(recording: Recording) -> str:
    """The mode for a recording that has only one kind of sensor. For any other it is empty."""
    camera, lidar = bool(_pictures(recording)), bool(_candidates(recording, "points"))
    if camera == lidar:
        return ""
    mode, missing = ("mono", "PointCloud2 topic") if camera else ("lidar", "camera images")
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
    kind, offer = posixpath.basename(ROLE_TYPES[role][0]), ", ".join(fitting)
    raise SceneFlowError(
        f"{recording.path} has no {kind} on {name}; " + (f"choose from {offer}" if offer else "it has none")
    )


def _candidates(recording: Recording, role: str) -> list[str]:
    """The topics that could play a role. Results and ground truth, which stand beside an `interval`, cannot."""
    return sorted(
        topic.name
        for topic in recording.topics.values()
        if topic.type in ROLE_TYPES[role]
        and topic.count
        and posixpath.join(posixpath.dirname(topic.name), "interval") not in recording.topics
    )


def _only(names: list[str], role: str) -> str:
    if len(names) > 1:
        flag = f"--{role.replace('_', '-')}"
        how = "one or, beside a LiDAR, several by repeating" if role == "image" else "one with"
        raise SceneFlowError(f"several topics could be the {role} input; choose {how} {flag}: {', '.join(names)}")
    return names[0]


def _inventory(recording: Recording) -> str:
    names = [topic.name for topic in recording.topics.values() if topic.count]
    return f"it has {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"


def _pictures(recording: Recording) -> list[str]:
    return [name for name in _candidates(recording, "image") if not _NOT_A_PICTURE.search(name)]


def _find_image(recording: Recording, calibrated: bool) -> str:
    if not (names := _pictures(recording)):
        raise SceneFlowError(
            f"{recording.path} has no camera images; record them, or name their topic with --image"
            f" ({_inventory(recording)})"
        )
    described = [name for name in names if calibrated or info_beside(name) in recording.topics] or names
    best_of_camera: dict[str, str] = {}
    for name in sorted(described, key=_preference):
        folder, base = posixpath.split(name.removesuffix("/compressed"))
        best_of_camera.setdefault(folder if _IMAGE_PIPELINE_NAME.fullmatch(base) else f"{folder}/{base}", name)
    cameras = sorted(best_of_camera.values())
    image = _only([name for name in cameras if name.startswith(_KITTI_CAMERA)] or cameras, "image")
    if len(names) > 1:
        logger.info("using %s; --image chooses among %s", image, ", ".join(names))
    return image


def _preference(name: str) -> tuple[bool, bool, bool]:
    """Among one camera's topics: colour, then lossless, then already rectified."""
    base = posixpath.basename(name.removesuffix("/compressed"))
    return base in ("image_mono", "image_rect"), name.endswith("/compressed"), not names_rectified_images(base)


def _find_camera_info(recording: Recording, image: str) -> str:
    names = _candidates(recording, "camera_info")
    for beside in (f"{image}/camera_info", info_beside(image)):
        if beside in recording.topics and recording.topics[beside].count:
            return beside

    def frame(topic: str) -> str | None:
        message = recording.first(topic)
        return None if message is None else frame_name(message.header.frame_id)

    image_frame = frame(image)
    taken = {info_beside(other) for other in _candidates(recording, "image")}
    same_frame = [name for name in names if image_frame and frame(name) == image_frame]
    if fitting := same_frame or [name for name in names if name not in taken]:
        return _only(fitting, "camera_info")
    others = f", or choose among {', '.join(names)} with --camera-info" if names else ""
    raise SceneFlowError(f"{recording.path} has no CameraInfo for {image}; pass a file with --calibration{others}")


def with_calibration_located(settings: AnySettings) -> AnySettings:
    """People name the KITTI drive that they play, whose calibration lies beside it."""
    drives = find_drives(Path(settings.calibration).expanduser()) if settings.calibration else []
    return replace(settings, calibration=str(drives[0].calibration)) if len(drives) == 1 else settings

"""The YAML and JSON layouts of calibration tools."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.geometry import lenses, rigid
from sceneflow_perception.stream.calibration import from_matrices
from sceneflow_perception.stream.calibration_files.rig import Rig, RigCamera
from sceneflow_perception.stream.calibration_files.values import Section, rigid_transform
from sceneflow_perception.stream.messages import frame_name

# camera_calibration's key, the key in a saved CameraInfo message, and the allowed numbers of values.
_MATRICES = (
    ("camera_matrix", "k", (0, 9)),
    ("distortion_coefficients", "d", ()),
    ("rectification_matrix", "r", (0, 9)),
    ("projection_matrix", "p", (0, 12)),
)
_KALIBR_DISTORTIONS = {"radtan": (4, 5), "plumb_bob": (4, 5), "equidistant": (4,), "fov": (1,), "none": ()}
_KALIBR_WIDE_MODELS = {"eucm": lenses.extended_unified, "ds": lenses.double_sphere}
_DIRECT_VISUAL_COEFFICIENTS = {
    "plumb_bob": 5,
    "rational_polynomial": 8,
    "fisheye": 4,
    "equidistant": 4,
    "omnidir": 4,
    "atan": 1,
}
_ANGLES, _QUATERNION = ("roll", "pitch", "yaw"), ("qx", "qy", "qz", "qw")

Projection = Callable[[np.ndarray], np.ndarray]


def parse_rig(document: Section) -> Rig:
    if any(key in document for key in ("camera_matrix", "projection_matrix", "k", "p")):
        return _camera_calibration(document)
    if "CameraMat" in document or "CameraExtrinsicMat" in document:
        return _autoware_ai(document)
    chain = {name: each for name, each in document.sections().items() if re.fullmatch(r"(?i)cam\d{1,3}", name)}
    if any("intrinsics" in each or "camera_model" in each for each in chain.values()):
        return _kalibr(chain)
    if "intrinsics" in document:  # a section that was cut from a chain
        return _kalibr({"cam0": document})
    if "intrinsics" in document["camera"] or "results" in document:
        return _direct_visual(document)
    if "child_frame_id" in document:
        return _transform_stamped(document)
    if links := _sensor_kit(document):
        return Rig(links=links)
    raise SceneFlowError(
        "no camera_matrix, and none of the keys of Kalibr, Autoware or direct_visual_lidar_calibration; give the file"
        " that one of those tools, or ROS's camera_calibration, wrote"
    )


def _camera_calibration(document: Section) -> Rig:
    """ROS's camera_calibration, a saved CameraInfo, or OpenCV's calibration sample."""
    document.refuse_misspelt(*(key for key, _, _ in _MATRICES), "image_width", "image_height", "distortion_model")
    k, d, r, p = (document.numbers(key if key in document else short, *counts) for key, short, counts in _MATRICES)
    sides = [f"image_{side}" if f"image_{side}" in document else side for side in ("width", "height")]
    size = np.concatenate([document.numbers(side, 0, 1) for side in sides])
    model = "fisheye" if document.text("fisheye_model") == "1" else document.text("distortion_model")
    return Rig({"camera": _camera(k, d, model, size, r, p)})


def _autoware_ai(document: Section) -> Rig:
    """Its calibration_publisher sends CameraExtrinsicMat to TF as the pose of the optical frame in the LiDAR's."""
    document.refuse_misspelt("CameraExtrinsicMat", "CameraMat", "DistCoeff", "ImageSize", "DistModel")
    cameras, extrinsics = {}, None
    if "CameraMat" in document:
        k, d, size = (
            document.numbers("CameraMat", 9),
            document.numbers("DistCoeff"),
            document.numbers("ImageSize", 0, 2),
        )
        cameras["camera"] = _camera(k, d, document.text("DistModel"), size)
    if "CameraExtrinsicMat" in document:
        pose = _transform(document, "CameraExtrinsicMat")
        extrinsics = None if np.array_equal(pose, np.eye(4)) else rigid.invert(pose)  # the identity is a placeholder
    if not cameras and extrinsics is None:
        raise SceneFlowError("CameraExtrinsicMat is the identity, and there is no CameraMat; finish the calibration")
    return Rig(cameras, extrinsics)


def _kalibr(chain: dict[str, Section]) -> Rig:
    """T_cn_cnm1 takes points from the previous camera to this one."""
    cameras: dict[str, RigCamera] = {}
    pose: np.ndarray | None = np.eye(4)
    for name in sorted(chain, key=lambda name: int(name[3:])):
        section = chain[name]
        section.refuse_misspelt(
            "camera_model", "intrinsics", "distortion_model", "distortion_coeffs", "resolution", "rostopic"
        )
        if cameras and pose is not None:
            linked = "T_cn_cnm1" in section and f"cam{int(name[3:]) - 1}" in cameras
            pose = _transform(section, "T_cn_cnm1") @ pose if linked else None
        cameras[name.lower()] = replace(_kalibr_camera(section), topic=section.text("rostopic"), from_reference=pose)
    return Rig(cameras)


def _kalibr_camera(section: Section) -> RigCamera:
    """`intrinsics` ends in fu fv pu pv, after the model's own parameters."""
    model, distortion = section.text("camera_model").lower(), section.text("distortion_model").lower()
    allowed = {"pinhole": [*_KALIBR_DISTORTIONS], "omni": ["radtan", "none"], "eucm": ["none"], "ds": ["none"]}
    if distortion not in allowed.get(model, ()):
        raise SceneFlowError(
            f"{section.label('camera_model')} {model!r} with the distortion_model {distortion!r} is none of Kalibr's:"
            f" {', '.join(f'{each}-{other}' for each, others in allowed.items() for other in others)}"
        )
    intrinsics = section.numbers("intrinsics", {"pinhole": 4, "omni": 5}.get(model, 6))
    d, size = (
        section.numbers("distortion_coeffs", *_KALIBR_DISTORTIONS[distortion]),
        section.numbers("resolution", 0, 2),
    )
    if distortion == "none" and d.any():
        raise SceneFlowError(f"{section.label('distortion_coeffs')} has values, but the model is none; name the model")
    own, k = intrinsics[:-4], _matrix(*intrinsics[-4:])
    if model in _KALIBR_WIDE_MODELS:
        return _wide_camera(k, partial(_KALIBR_WIDE_MODELS[model], *own), size)
    if model == "omni":
        return _wide_camera(k, partial(lenses.unified, *own, *_padded(d, 4)), size)
    if distortion == "fov":
        return _wide_camera(k, partial(lenses.field_of_view, *d), size)
    return _camera(k, d, distortion, size)


def _direct_visual(document: Section) -> Rig:
    """T_lidar_camera takes points from the camera to the LiDAR."""
    results, section, cameras = document["results"], document["camera"], {}
    if "T_lidar_camera" not in results and ("results" in document or not section.entries):
        raise SceneFlowError("results has no T_lidar_camera; run direct_visual_lidar_calibration's `calibrate` step")
    document.refuse_misspelt("results")
    if section.entries:
        section.refuse_misspelt("camera_model", "intrinsics", "distortion_coeffs")
        cameras["cam0"] = replace(_direct_visual_camera(section), topic=document["meta"].text("image_topic"))
    return Rig(cameras, rigid.invert(_transform(results, "T_lidar_camera")) if results.entries else None)


def _direct_visual_camera(section: Section) -> RigCamera:
    """`intrinsics` starts with fx fy cx cy. The tool cuts or pads the coefficients to the model's number."""
    if (model := section.text("camera_model").lower()) not in _DIRECT_VISUAL_COEFFICIENTS:
        raise SceneFlowError(
            f"the camera_model {model!r} is not supported; calibrate as one of {', '.join(_DIRECT_VISUAL_COEFFICIENTS)}"
        )
    intrinsics, size = section.numbers("intrinsics", 5 if model == "omnidir" else 4), np.zeros(0)
    k, d = _matrix(*intrinsics[:4]), _padded(section.numbers("distortion_coeffs"), _DIRECT_VISUAL_COEFFICIENTS[model])
    if model == "omnidir":
        return _wide_camera(k, partial(lenses.unified, intrinsics[4], *d), size)
    return _wide_camera(k, partial(lenses.field_of_view, *d), size) if model == "atan" else _camera(k, d, model, size)


def _sensor_kit(document: Section) -> dict[str, tuple[str, np.ndarray]]:
    """Autoware's PARENT: CHILD: pose, with URDF's angles or, from TIER IV's CalibrationTools, a quaternion."""
    links = {}
    for parent, children in document.sections().items():
        for child, pose in children.sections().items():
            if any(key in pose for key in ("x", *_ANGLES, *_QUATERNION)):
                values = np.concatenate([pose.scalars(*"xyz"), _quaternion(pose)])
                links[frame_name(child)] = frame_name(parent), rigid_transform(values, pose.name)
    return links


def _quaternion(pose: Section) -> np.ndarray:
    if "qw" in pose:
        return pose.scalars(*_QUATERNION)
    if np.abs(angles := pose.scalars(*_ANGLES)).max() > 6.3:
        raise SceneFlowError(f"{pose.name} has an angle of over a turn; give radians, not degrees")
    return Rotation.from_euler("xyz", angles).as_quat()


def _transform_stamped(document: Section) -> Rig:
    """The tf.json of TIER IV's interactive calibrator."""
    transform = document["transform"]
    values = np.concatenate([transform["translation"].scalars(*"xyz"), transform["rotation"].scalars(*"xyzw")])
    parent, child = frame_name(document["header"].text("frame_id")), frame_name(document.text("child_frame_id"))
    return Rig(links={child: (parent, rigid_transform(values, "transform"))})


def _transform(section: Section, key: str) -> np.ndarray:
    return rigid_transform(section.numbers(key), section.label(key))


def _camera(
    k: np.ndarray, d: np.ndarray, model: str, size: np.ndarray, r: np.ndarray | None = None, p: np.ndarray | None = None
) -> RigCamera:
    matrices = _padded(k, 9), d, _padded(r, 9), _padded(p, 12)
    if k.any() and not (k[3] == k[6] == k[7] == 0):
        raise SceneFlowError("the camera's matrix must be fx 0 cx, 0 fy cy, 0 0 1; give it row by row")
    sides = (int(size[0]), int(size[1])) if len(size) == 2 and size.all() else None
    raw, rectified = (replace(from_matrices(*matrices, model, rectified=each), size=sides) for each in (False, True))
    return RigCamera(raw, rectified)


def _wide_camera(k: np.ndarray, projection: Projection, size: np.ndarray) -> RigCamera:
    """The rectified camera has the lens's own scale at the centre."""
    step = 1e-4  # radians
    with np.errstate(all="ignore"):
        scale = projection(np.array([np.sin(step), 0, np.cos(step)]))[0] / step
    pinhole = _camera(k * [scale, 1, 1, 1, scale, 1, 1, 1, 1], np.zeros(0), "", size).rectified
    return RigCamera(replace(pinhole, raw_matrix=k.reshape(3, 3), projection=projection), pinhole)


def _matrix(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    return np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1])


def _padded(values: np.ndarray | None, count: int) -> np.ndarray:
    return np.concatenate([[] if values is None else values, np.zeros(count)])[:count]

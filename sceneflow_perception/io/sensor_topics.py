"""Which of a recording's topics are a camera's pictures, and which are its LiDARs."""

import logging
import posixpath
import re
from contextlib import suppress
from itertools import islice

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.stream.formats import ROLE_TYPES, TF_TYPES, explain_type, standard_type, unreadable_sensor
from sceneflow_perception.stream.messages import frame_name
from sceneflow_perception.stream.settings import without_transport
from sceneflow_perception.stream.transforms import TransformTree, names_fixed_frame

logger = logging.getLogger(__name__)

_OUSTER_IMAGE = re.compile(r"/(range|signal|intensity|noise|reflec|nearir)_image$")
_DEPTH = re.compile("depth|disparity", re.IGNORECASE)
_DEPTH_VALUES = re.compile("16|32f|64f|depth", re.IGNORECASE)  # in an encoding or a format
_INFRARED = re.compile(r"infra|thermal|(?<![a-z])n?ir(?![a-z])", re.IGNORECASE)
# A stream of depth, as against a device such as front_depth_camera.
_DEPTH_STREAM = re.compile(r"(depth|disparity)(?![a-z_]*cam)[^/]*(/[^/]*)?$", re.IGNORECASE)


def candidates(recording: Recording, role: str) -> list[str]:
    """The topics that could play a role. Results and ground truth, which stand beside an `interval`, cannot."""
    return sorted(
        topic.name
        for topic in recording.topics.values()
        if topic.type in ROLE_TYPES[role]
        and topic.count
        and posixpath.join(posixpath.dirname(topic.name), "interval") not in recording.topics
    )


def frame_of(recording: Recording, topic: str) -> str:
    with suppress(SceneFlowError):  # reading it says why, if it is chosen
        if (message := recording.first(topic)) is not None:
            return frame_name(message.header.frame_id)
    return ""


def pictures(recording: Recording) -> list[str]:
    """Without images of distance. What may be a coloured one counts only if there is nothing else."""
    names = [name for name in candidates(recording, "image") if not _shows_distance(recording, name)]
    return [name for name in names if not _DEPTH_STREAM.search(without_transport(name))] or names


def lidars(recording: Recording) -> list[str]:
    """The cloud topics that are closest to what LiDARs measured, each LiDAR's once if that can be told."""
    if len(names := candidates(recording, "points")) < 2:
        return names
    frames = {name: frame_of(recording, name) for name in names}
    is_standard = {name: standard_type(kind := recording.topics[name].type) == kind for name in names}
    decoded = {frames[name] for name in names if is_standard[name]}
    best = [name for name in names if is_standard[name] or (frames[name] and frames[name] not in decoded)] or names
    best = [name for name in best if "radar" not in name.lower() and "optical" not in frames[name]] or best
    best = [name for name in best if not names_fixed_frame(frames[name])] or best
    if len(best) < len(names):
        logger.info("using %s; --points chooses among %s", ", ".join(best), ", ".join(names))
    return best


def as_one_rig(recording: Recording, names: list[str]) -> list[str]:
    """The topics with the largest clouds first, if each is another LiDAR's and static transforms join them all."""
    tree, frames = TransformTree(), [frame_of(recording, name) for name in names]
    static = [name for name, kind, _ in recording.topics.values() if kind in TF_TYPES and name.endswith("tf_static")]
    with suppress(SceneFlowError):
        for record in islice(recording.messages(static), 100):
            for transform in record.message.transforms:
                tree.add(transform, static=True)
    merged_already = any(posixpath.basename(frame).startswith("base_") for frame in frames)
    if merged_already or len(set(frames)) < len(frames) or len({tree.ancestors(frame)[-1] for frame in frames}) > 1:
        return []
    clouds = {name: cloud for name in names if (cloud := recording.first(name)) is not None}
    return sorted(clouds, key=lambda name: -int(clouds[name].width) * int(clouds[name].height))


def unreadable(recording: Recording, role: str) -> str:
    """A sentence on the topics that may be the missing input but cannot be read, if there are any."""
    found = [topic for topic in recording.topics.values() if topic.count and unreadable_sensor(topic.type) == role]
    return explain_type(found[0].name, found[0].type) if found else ""


def _shows_distance(recording: Recording, name: str) -> bool:
    if _OUSTER_IMAGE.search(without_transport(name)):
        return True
    if _DEPTH.search(name) and not _INFRARED.search(name):
        with suppress(SceneFlowError):
            image = recording.first(name)
            described = getattr(image, "encoding", getattr(image, "format", ""))
            return bool(_DEPTH_VALUES.search(described)) and not re.match("rgb|bgr|bayer", described)
    return False

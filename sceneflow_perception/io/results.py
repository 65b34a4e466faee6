"""Results read back from a bag that holds a flow node's topics."""

from collections.abc import Collection, Iterator
from typing import Any

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.recording import Recording
from sceneflow_perception.stream.decoding import decode_result
from sceneflow_perception.stream.messages import frame_name, stamp_ns
from sceneflow_perception.stream.outputs import output_types
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.transforms import TransformTree

TRUTH_NAMESPACE = "/ground_truth"

_OUTPUTS = tuple(name for name in output_types("mono") if name != "optical_flow_color")
_OPEN_STAMPS = 4  # in a live recording, one result's messages may arrive among the next one's


def result_namespaces(recording: Recording) -> list[str]:
    """The nodes whose results a recording holds, such as `/camlidar_flow`, and TRUTH_NAMESPACE if it is there."""
    types, found = output_types("mono"), set()
    for topic in recording.topics.values():
        namespace, _, name = topic.name.rpartition("/")
        if name in ("scene_flow", "interval") and topic.type == types[name] and topic.count:
            found.add(namespace)
    return sorted(found)


def choose_namespace(recording: Recording, chosen: str | None = None) -> str | None:
    """The node that the user named, else the only one. None if the recording holds no node's results."""
    present = result_namespaces(recording)
    if chosen is not None:
        if (namespace := f"/{chosen.strip('/')}") not in present:
            raise SceneFlowError(
                f"{recording.path} has no results under {namespace}; it has {', '.join(present) or 'none'}"
            )
        return namespace
    nodes = [namespace for namespace in present if namespace != TRUTH_NAMESPACE]
    if len(nodes) > 1:
        raise SceneFlowError(f"{recording.path} holds the results of {' and '.join(nodes)}; choose one with --node")
    return nodes[0] if nodes else None


def read_results(recording: Recording, namespace: str, outputs: Collection[str] = _OUTPUTS) -> Iterator[Result]:
    """One node's results, in order and in constant memory. What was not recorded, or not asked for, is unknown."""
    present = {name for name, topic in recording.topics.items() if topic.count}
    names = {f"{namespace}/{name}": name for name in outputs if f"{namespace}/{name}" in present}
    essential = {"camera_info", "interval"}
    if missing := sorted(essential - set(names.values())):
        raise SceneFlowError(f"{recording.path} lacks {namespace}/{missing[0]}; record all of the node's topics")
    tree = static_transforms(recording)
    for messages in _by_stamp(recording, names, tree):
        if essential <= messages.keys():
            yield decode_result(messages, cloud_to_camera(messages, tree))
        else:
            recording.note(f"{namespace} has results without their camera_info or interval; skipping them")


def static_transforms(recording: Recording) -> TransformTree:
    tree = TransformTree()
    for record in recording.messages([name for name in recording.topics if name.endswith("/tf_static")]):
        for transform in record.message.transforms:
            tree.add(transform, static=True)
    return tree


def _by_stamp(recording: Recording, names: dict[str, str], tree: TransformTree) -> Iterator[dict[str, Any]]:
    waiting: dict[int, dict[str, Any]] = {}
    for topic, _, message in recording.messages([*names, *(name for name in recording.topics if name.endswith("/tf"))]):
        if topic not in names:
            for transform in message.transforms:
                tree.add(transform, static=False)
            continue
        waiting.setdefault(stamp_ns(message), {})[names[topic]] = message
        if len(waiting) > _OPEN_STAMPS:
            yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()


def cloud_to_camera(messages: dict[str, Any], tree: TransformTree) -> Any:
    info, placed = messages["camera_info"], messages.get("scene_flow", messages.get("ego_motion"))
    if placed is None:
        return None
    return tree.lookup(frame_name(info.header.frame_id), frame_name(placed.header.frame_id), stamp_ns(info))

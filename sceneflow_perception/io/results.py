"""Results read back from a bag that holds a flow node's topics."""

from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.recording import Record, Recording
from sceneflow_perception.io.seeking import messages_since, seek_time
from sceneflow_perception.io.span import WHOLE, Span
from sceneflow_perception.stream.decoding import OF_SWEEP, READABLE, decode_result
from sceneflow_perception.stream.messages import frame_name, stamp_ns
from sceneflow_perception.stream.outputs import output_types
from sceneflow_perception.stream.result import Result
from sceneflow_perception.stream.transforms import TransformTree
from sceneflow_perception.timeline import MAX_DELAY_NS

TRUTH_NAMESPACE = "/ground_truth"

_OPEN_INTERVALS = 4  # in a live recording, one result's messages may arrive among the next one's


def result_namespaces(recording: Recording) -> list[str]:
    """The nodes whose results a recording holds, such as `/camlidar_flow`, and TRUTH_NAMESPACE if it is there."""
    types = output_types("mono")
    found: dict[str, set[str]] = {"scene_flow": set(), "interval": set()}
    for topic in recording.topics.values():
        namespace, _, name = topic.name.rpartition("/")
        if name in found and topic.type == types[name] and topic.count:
            found[name].add(namespace)
    nodes = found["scene_flow"] | found["interval"]
    further_cameras = {each for each in nodes - found["scene_flow"] if each.rpartition("/")[0] in nodes - {""}}
    return sorted(nodes - further_cameras)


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


def read_results(
    recording: Recording, namespace: str, outputs: Collection[str] = READABLE, span: Span = WHOLE
) -> Iterator[Result]:
    """One node's results, in order and in constant memory. What was not recorded, or not asked for, is unknown.

    A slow camera's flow is a companion of the result with its stamp. Further cameras are not read.
    """
    present = {name for name, topic in recording.topics.items() if topic.count}
    names = {f"{namespace}/{name}": name for name in outputs if f"{namespace}/{name}" in present}
    if missing := _missing(set(names.values())):
        raise SceneFlowError(f"{recording.path} lacks {namespace}/{min(missing)}; record all of the node's topics")
    tree = static_transforms(recording)
    topics = [*names, *(name for name in recording.topics if name.endswith("/tf"))]
    lead = max(names, key=lambda name: recording.topics[name].count)
    first_ns = stamp_ns(first) if span.start and (first := recording.first(lead)) else None
    since_ns = 0 if first_ns is None else seek_time(recording, (), lead, first_ns + round(span.start * 1e9))
    results = _by_stamp(messages_since(recording, topics, lead, since_ns), names, tree)
    for messages in span.select(results, lambda each: stamp_ns(next(iter(each.values()))), first_ns):
        if _missing(set(messages)):
            recording.note(f"{namespace} has results without their camera_info or interval; skipping them")
        elif "interval" in messages or messages["scene_flow"].width:
            result = decode_placed(messages, tree)
            if "objects" in messages and result.objects_frame is None:
                frame = messages["objects"].header.frame_id
                recording.note(f"TF does not lead from the cloud to {frame!r}, so objects are left out; record /tf too")
            yield result


def _missing(outputs: set[str]) -> set[str]:
    """What it takes to read them. A cloud's points tell their own interval."""
    if outputs - OF_SWEEP:
        return {"camera_info", "interval"} - outputs
    return set() if "scene_flow" in outputs else {"interval"} - outputs


def static_transforms(recording: Recording) -> TransformTree:
    tree = TransformTree()
    for record in recording.messages([name for name in recording.topics if name.endswith("/tf_static")]):
        for transform in record.message.transforms:
            tree.add(transform, static=True)
    return tree


def _by_stamp(records: Iterator[Record], names: dict[str, str], tree: TransformTree) -> Iterator[dict[str, Any]]:
    """A slow camera's `interval` comes with its flow, some sweeps after their cloud."""
    waiting: dict[int, dict[str, Any]] = {}
    intervals: deque[int] = deque(maxlen=_OPEN_INTERVALS)  # the stamps of the latest
    for topic, _, message in records:
        if topic not in names:
            for transform in message.transforms:
                tree.add(transform, static=False)
            continue
        waiting.setdefault(stamp := stamp_ns(message), {})[names[topic]] = message
        if names[topic] == "interval":
            intervals.append(stamp)
        while len(waiting) > _OPEN_INTERVALS:
            oldest = next(iter(waiting))
            if abs(stamp - oldest) < MAX_DELAY_NS and (oldest in intervals or "interval" not in waiting[oldest]):
                break
            yield waiting.pop(oldest)
    yield from waiting.values()


def decode_placed(messages: dict[str, Any], tree: TransformTree) -> Result:
    """`decode_result`, with the transforms that TF has."""
    placed = messages.get("scene_flow", messages.get("ego_motion"))

    def cloud_to(target: Any) -> Any:
        if target is None or placed is None:
            return None
        return tree.lookup(frame_name(target.header.frame_id), frame_name(placed.header.frame_id), stamp_ns(target))

    return decode_result(messages, cloud_to(messages.get("camera_info")), cloud_to(messages.get("objects")))

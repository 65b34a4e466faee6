"""Reading a recording from shortly before a stamp, with all that it takes to go on from there."""

import heapq
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import takewhile

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io.recording import Record, Recording
from sceneflow_perception.stream.formats import ROLE_TYPES
from sceneflow_perception.stream.messages import stamp_ns
from sceneflow_perception.stream.video import VideoDecoder, video_codec
from sceneflow_perception.timeline import MAX_DELAY_NS

LEAD_IN_NS = 10_000_000_000  # tf2 keeps transforms for this long, so their publishers repeat them sooner
_RARE = 0.1  # of the leading topic's messages


def seek_time(recording: Recording, topics: Collection[str], lead: str, stamp: int) -> int:
    """The time of recording to read from, or 0 if the stamps of the topic `lead` do not keep pace with that."""
    if (first := next(recording.messages([lead]), None)) is None:
        return 0
    lag, lead_in = first.time_ns - stamp_ns(first.message), LEAD_IN_NS
    cameras = [topic for topic in topics if recording.topics[topic].type in ROLE_TYPES["image"]]
    while (since := stamp + lag - lead_in) > first.time_ns:
        if there := next(recording.messages([lead], since), None):
            if abs(there.time_ns - stamp_ns(there.message) - lag) > MAX_DELAY_NS:
                break
            if all(_decodes_by(recording.messages([each], since), stamp + lag - MAX_DELAY_NS) for each in cameras):
                return since
        lead_in *= 3
    return 0


def messages_since(recording: Recording, topics: Collection[str], lead: str, since_ns: int) -> Iterator[Record]:
    """Rare topics are read from their start, since their messages stay in force."""
    most = _RARE * recording.topics[lead].count
    rare = {
        each for each in topics if since_ns and (each.endswith("tf_static") or recording.topics[each].count <= most)
    }
    streams = recording.messages(rare), recording.messages(set(topics) - rare, since_ns)
    return heapq.merge(*streams, key=lambda record: record.time_ns) if rare else streams[1]


def _decodes_by(images: Iterator[Record], time_ns: int) -> bool:
    """Video needs a key frame."""
    decoder = None
    for record in takewhile(lambda record: record.time_ns < time_ns, images):
        if (codec := video_codec(record.message)) is None:
            return True
        decoder = decoder or VideoDecoder(codec)
        with suppress(SceneFlowError):
            if decoder.add(record.message):
                return True
    return decoder is None

"""ffmpeg_image_transport's packets."""

from sceneflow_perception.stream.formats.definitions import COMPRESSED_IMAGE, deserialize
from sceneflow_perception.stream.messages import Message, rosbags_messages

TYPE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"


def read(data: bytes, encoding: str) -> Message:
    packet = deserialize(TYPE, data, encoding)
    return rosbags_messages().new(COMPRESSED_IMAGE, header=packet.header, format=packet.encoding, data=packet.data)

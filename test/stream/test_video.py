from contextlib import suppress

import av
import numpy as np
import pytest
from support.drivers import grey, mosaic
from support.streams import MS, START, build, frames
from support.vendors import encoded

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.stream import video
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.messages import stamp_ns

IMAGES = [np.roll(frames(1)[0].image[:64, :96], 5 * index, 1) for index in range(20)]


def packet(index, data, described):
    header = build.header(START + index * 100 * MS, "camera")
    return build.new("sensor_msgs/msg/CompressedImage", header=header, format=described, data=data)


def decoded(packets, described):
    """The indices of the images that come out, each of which must be the right one for its stamp."""
    messages = [packet(*each, described) for each in packets]
    decoder, images = video.VideoDecoder(video.video_codec(messages[0])), []
    for message in messages:
        with suppress(SceneFlowError):
            images += decoder.add(message)
    images += decoder.flush()
    indices = [(stamp_ns(image) - START) // (100 * MS) for image in images]
    for index, image in zip(indices, images, strict=True):
        assert np.abs(grey(decode_image(image)).astype(int) - grey(IMAGES[index])).mean() < 4
    return indices


CODECS = [("libx264", "h264_nvenc"), ("libx265", "hevc;yuv420p;bgr8;rgb8")]


@pytest.mark.parametrize(("encoder", "described"), CODECS)
def test_b_frames_get_their_own_stamps_however_their_packets_are_stamped(encoder, described):
    packets = encoded(IMAGES, encoder, reorder=True, g="8")
    assert [index for index, _ in packets] != list(range(20))
    assert decoded(packets, described) == list(range(20))
    assert decoded([(order, data) for order, (_, data) in enumerate(packets)], described) == list(range(20))


@pytest.mark.parametrize(("encoder", "described"), CODECS)
def test_after_a_late_start_or_a_lost_packet_there_is_no_image_until_a_key_frame(encoder, described):
    packets = encoded(IMAGES, encoder, g="8")
    assert decoded(packets[3:], described) == list(range(8, 20))
    assert decoded(packets[:3] + packets[4:], described) == [0, 1, 2, *range(8, 20)]
    assert decoded([each for each in packets for _ in range(2)], described) == list(range(20))


@pytest.mark.parametrize("profile", ["baseline", "high"])
def test_frame_numbers_may_wrap(profile):
    assert decoded(encoded(IMAGES, profile=profile), "H.264") == list(range(20))


def test_the_size_limit_holds(monkeypatch):
    monkeypatch.setattr(video, "MAX_PIXELS", 5000)
    with pytest.raises(SceneFlowError, match="over the limit"):
        video.VideoDecoder("h264").add(packet(*encoded(IMAGES[:1])[0], "h264"))


def test_a_mosaic_that_was_encoded_as_luma():
    color = np.tile(np.uint8([200, 120, 30]), (16, 24, 1))
    planes = np.vstack([mosaic(color, "grbg"), np.zeros((8, 24), np.uint8)])
    image = video.VideoImage(
        None, "hevc;yuv420p;bayer_grbg8;bayer_grbg8", av.VideoFrame.from_ndarray(planes, "yuv420p")
    )
    np.testing.assert_array_equal(decode_image(image), color)

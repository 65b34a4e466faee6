import functools
import struct
import zlib
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import drivers
from support.streams import build, frames

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.stream.images import check_image, decode_image

HEADER = build.header(1, "camera")
COLOR = np.array([200, 120, 30], np.uint8)
FLAT = np.tile(COLOR, (16, 24, 1))


raw = functools.partial(drivers.raw, HEADER)


def compressed(data, described):
    data = np.frombuffer(bytes(data), np.uint8)
    return build.new("sensor_msgs/msg/CompressedImage", header=HEADER, format=described, data=data)


@given(
    order=st.sampled_from(["rgb", "bgr", "rgba", "bgra", "mono"]),
    bits=st.sampled_from([8, 16]),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    padding=st.integers(0, 7),
    big_endian=st.booleans(),
)
def test_any_layout_gives_the_same_colours(order, bits, shape, padding, big_endian):
    rgba = np.random.default_rng(0).integers(0, 256, (*shape, 4), np.uint8)
    rgba[0, 0] = 255
    channels = [0] if order == "mono" else ["rgba".index(letter) for letter in order]
    pixels = rgba[..., channels] if bits == 8 else rgba[..., channels].astype(np.uint16) << 8 | 3
    expected = rgba[..., [0, 0, 0] if order == "mono" else [0, 1, 2]]
    np.testing.assert_array_equal(decode_image(raw(pixels, f"{order}{bits}", padding, big_endian)), expected)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_sensor_that_fills_part_of_16_bits_is_not_dark(bits):
    pixels = np.full((4, 4), 200 << (bits - 8), np.uint16)
    assert (decode_image(raw(pixels, "mono16")) == 200).all()


def test_the_noise_of_a_dark_16_bit_frame_is_not_brightened():
    noise = np.random.default_rng(0).normal(400, 100, (64, 96)).clip(0).astype(np.uint16)
    assert decode_image(raw(noise, "bayer_rggb16")).max() < 4


def test_a_jpeg_may_be_padded_as_usb_cam_does():
    data = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))[1].tobytes()
    whole = decode_image(compressed(data, "jpeg"))
    np.testing.assert_array_equal(decode_image(compressed(data + bytes(5000), "jpeg")), whole)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(pattern):
    pixels = drivers.mosaic(FLAT, pattern)
    png = compressed(cv2.imencode(".png", pixels)[1], f"bayer_{pattern}8; png compressed ")
    for message in raw(pixels, f"bayer_{pattern}8", 3), raw(pixels * np.uint16(257), f"bayer_{pattern}16"), png:
        np.testing.assert_array_equal(decode_image(message), FLAT)


@pytest.mark.parametrize("encoding", ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21"])
def test_yuv(encoding):
    y, u, v = 131, 77, 170  # COLOR by BT.601
    if encoding.startswith("nv"):
        chroma = np.tile([u, v] if encoding == "nv12" else [v, u], (8, 12))
        message = replace(raw(np.vstack([np.full((16, 24), y), chroma]).astype(np.uint8), encoding, 2), height=16)
    else:
        pair = [[u, y], [v, y]] if encoding in ("yuv422", "uyvy") else [[y, u], [y, v]]
        message = raw(np.tile(np.array(pair, np.uint8), (16, 12, 1)), encoding, 2)
    np.testing.assert_allclose(decode_image(message).astype(int), FLAT, atol=2)


@pytest.mark.parametrize(
    ("suffix", "described"),
    [(".png", "png"), (".jpg", "jpeg"), (".jpg", ""), (".tiff", "tiff"), (".png", "rgb8; png compressed bgr8")],
)
def test_compressed(suffix, described):
    message = compressed(cv2.imencode(suffix, FLAT[..., ::-1])[1], described)
    np.testing.assert_allclose(decode_image(message).astype(int), FLAT, atol=2)


def test_a_size_that_is_only_claimed_is_refused_before_decoding():
    png = bytearray(cv2.imencode(".png", FLAT)[1])
    png[16:24] = struct.pack(">II", 30_000, 30_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(cv2.imencode(".jpg", FLAT)[1])
    start = jpeg.index(b"\xff\xc0") + 5
    jpeg[start : start + 4] = struct.pack(">HH", 30_000, 30_000)
    huge = replace(raw(FLAT, "rgb8"), width=30_000, height=30_000)
    for message in compressed(png, "png"), compressed(jpeg, "jpeg"), huge:
        with pytest.raises(SceneFlowError, match="30000x30000 is over the limit"):
            check_image(message)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"encoding": "32FC1"}, "'32FC1' is not supported"),
        ({"step": 24}, "does not fit"),
        ({"data": np.zeros(5, np.uint8)}, "does not fit its 5 bytes"),
        ({"width": 0}, "empty"),
    ],
)
def test_a_bad_image_names_its_fault(change, cause):
    with pytest.raises(SceneFlowError, match=cause):
        decode_image(replace(raw(FLAT, "rgb8"), **change))


@given(
    encoding=st.sampled_from(["rgb8", "mono16", "bayer_rggb8", "yuyv", "nv21", "bgra16"]),
    sizes=st.tuples(*[st.integers(0, 7) | st.just(2**32 - 1)] * 2, st.integers(0, 60), st.integers(0, 400)),
)
def test_any_header_gives_an_image_of_its_size_or_our_error(encoding, sizes):
    width, height, step, length = sizes
    message = replace(raw(FLAT, encoding), width=width, height=height, step=step, data=np.zeros(length, np.uint8))
    with suppress(SceneFlowError):
        assert decode_image(message).shape == (height, width, 3)


@given(
    suffix=st.sampled_from([".png", ".jpg"]),
    cut=st.integers(0, 700),
    place=st.integers(0, 70),
    byte=st.binary(max_size=2),
)
def test_a_damaged_file_gives_an_image_or_our_error(suffix, cut, place, byte):
    data = bytearray(cv2.imencode(suffix, FLAT)[1])[:cut]
    data[place : place + len(byte)] = byte
    with suppress(SceneFlowError):
        assert decode_image(compressed(data, "")).shape[2] == 3


def scene16(offset=0, gain=4):
    return (offset + gain * drivers.grey(frames(1)[0].image).astype(int)).astype(np.uint16)


@pytest.mark.parametrize(("offset", "gain"), [(0, 4), (51_000, 4), (7_800, 2), (30_000, 40)])
@pytest.mark.parametrize("spot", [None, 0, 65535])
def test_thermal_and_infrared_keep_their_contrast_despite_an_offset_glints_and_dead_pixels(offset, gain, spot):
    pixels = scene16(offset, gain)
    if spot is not None:
        pixels[:20, :100] = spot
    shown, grey = decode_image(raw(pixels, "mono16"))[20:, :, 0], scene16(0, 1)[20:]
    assert shown.std() > 0.7 * grey.std() and np.corrcoef(shown.ravel(), grey.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(("stored", "is_mosaic"), [("mono8", False), ("", True)])
def test_image_transport_has_demosaiced_a_jpeg_if_it_says_mono(stored, is_mosaic):
    data = cv2.imencode(".jpg", drivers.mosaic(FLAT, "rggb"), [cv2.IMWRITE_JPEG_QUALITY, 100])[1]
    expected = FLAT if is_mosaic else np.dstack([drivers.mosaic(FLAT, "rggb")] * 3)
    image = decode_image(compressed(data, f"bayer_rggb8; jpeg compressed {stored}"))
    np.testing.assert_allclose(image.astype(int), expected, atol=3)

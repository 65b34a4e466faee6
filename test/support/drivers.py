"""Two frames of the small drive as real drivers write them, and as broken ones do. Live and replay tests share them."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import KDTree
from support.ros_sensors import restamped
from support.streams import CAMERA, LIDAR_TO_CAMERA, MS, SPEED, START, build, cloud, drive, edited

from sceneflow_perception.geometry import rigid
from sceneflow_perception.stream.clouds import decode_cloud
from sceneflow_perception.stream.decoding import decode_optical_flow, decode_scene_flow, decode_twist, vectors
from sceneflow_perception.stream.images import decode_image
from sceneflow_perception.stream.messages import stamp_ns

BOARD_SPEED = 3.0
VELOCITY = rigid.rotate(rigid.invert(LIDAR_TO_CAMERA), np.array([0, 0, SPEED]))  # in the LiDAR's axes


def clean(count=2):
    return drive(count, lidar_offset=0)[1:]


def raw(header, pixels, encoding, padding=0, big_endian=False):
    rows = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<"), order="C")
    rows = np.pad(rows.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)), constant_values=77)
    message = build.image(header, pixels, encoding)
    return replace(message, step=rows.shape[1], data=rows.ravel(), is_bigendian=int(big_endian))


def mosaic(rgb, pattern):
    channels = np.reshape(["rgb".index(letter) for letter in pattern], (2, 2))
    return np.take_along_axis(rgb, np.tile(channels, (len(rgb) // 2, rgb.shape[1] // 2))[..., None], 2)[..., 0]


def images(convert, encoding="rgb8", messages=None, **layout):
    return edited(messages or clean(), "image", lambda m: raw(m.header, convert(decode_image(m)), encoding, **layout))


def clouds(convert):
    return edited(clean(), "points", lambda m: cloud(stamp_ns(m), convert(decode_cloud(m).points)))


def grey(rgb):
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def yuyv(rgb):
    return np.dstack([grey(rgb), np.full(rgb.shape[:2], 128, np.uint8)])


def spinning(fields, size, start, time_of, beams=1):
    """Sweeps of 0.1 s that begin `start` seconds after their stamps. `fields` are (name, type, offset), time last."""

    def skew(message):
        points = decode_cloud(message).points
        times = start + np.linspace(0, 0.1, len(points))
        names, formats, offsets = zip(("x", "f4", 0), ("y", "f4", 4), ("z", "f4", 8), *fields, strict=True)
        count = -(-len(points) // beams) * beams  # an organised cloud has zeros where there was no return
        table = np.zeros(count, {"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
        columns = *(points - np.outer(times, VELOCITY)).T, time_of(times, stamp_ns(message))
        for name, column in zip((*"xyz", names[-1]), columns, strict=True):
            table[name][: len(points)] = column
        shape = {"height": beams, "width": count // beams, "row_step": count // beams * size}
        return replace(build.cloud(message.header, table), **shape)

    return edited(clean(), "points", skew)


def distorted(model, coefficients):
    """Raw images, whose rectified camera is the small drive's."""
    undistort = cv2.fisheye.undistortPoints if model == "equidistant" else cv2.undistortPoints
    d, pixels = np.array(coefficients), CAMERA.pixel_grid()
    sources = undistort(pixels.reshape(-1, 1, 2), CAMERA.matrix, d, P=CAMERA.matrix).reshape(pixels.shape)
    messages = images(lambda rgb: cv2.remap(rgb, sources, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE))
    return edited(messages, "camera_info", lambda info: replace(info, distortion_model=model, d=d))


def binned_region(info):
    matrix = np.array([[2, 0, 40], [0, 2, 20], [0, 0, 1]]) @ CAMERA.matrix
    region = replace(info.roi, x_offset=40, y_offset=20, width=2 * CAMERA.width, height=2 * CAMERA.height)
    sensor = {"width": 1000, "height": 400, "k": matrix.ravel(), "p": np.column_stack([matrix, np.zeros(3)]).ravel()}
    return replace(info, binning_x=2, binning_y=2, roi=region, **sensor)


def free_running(*gaps):
    """Sweeps without point times, measured these milliseconds after their images."""
    remaining = iter(gaps)

    def later(message):
        gap, points = next(remaining), rigid.apply(LIDAR_TO_CAMERA, decode_cloud(message).points)
        on_board = (points[:, 2] < 7.1) & (points[:, 1] < 1.5)
        points += (np.outer(on_board, [BOARD_SPEED, 0, 0]) - [0, 0, SPEED]) * gap / 1000
        return cloud(stamp_ns(message) + gap * MS, rigid.apply(rigid.invert(LIDAR_TO_CAMERA), points))

    return edited(clean(), "points", later)


def thirty_hertz():
    """Each sweep falls between two images. Those that the sweeps do not take are black."""
    messages = free_running(16, 16)
    black = restamped(dict(images(np.zeros_like))["image"], START)
    extra = [("image", restamped(black, START + time * MS)) for time in (33, 67, 133)]
    return sorted(messages + extra, key=lambda entry: stamp_ns(entry[1]))


def repeating(role, change=lambda message: message):
    first = dict(clean(1))[role]
    return edited(clean(), role, lambda m: m if stamp_ns(m) == START else restamped(change(first), stamp_ns(m)))


def re_encoded(image):
    pixels = cv2.imdecode(cv2.imencode(".jpg", decode_image(image))[1], cv2.IMREAD_COLOR)
    return build.image(image.header, pixels, "rgb8")


def ordinary():
    """By name, messages that must give the clean result."""
    velodyne = [("intensity", "f4", 12), ("ring", "u2", 16), ("time", "f4", 18)]
    ouster = [("intensity", "f4", 16), ("ring", "u2", 26), ("range", "u4", 32), ("t", "u4", 20)]
    hesai = [("intensity", "f4", 12), ("ring", "u2", 16), ("timestamp", "f8", 18)]
    livox = [("intensity", "f4", 12), ("tag", "u1", 16), ("line", "u1", 17), ("timestamp", "f8", 18)]
    return {
        "bgra, padded": images(lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA), "bgra8", padding=5),
        "12 bits, big-endian": images(lambda rgb: grey(rgb).astype(np.uint16) << 4, "mono16", big_endian=True),
        "Bayer": images(lambda rgb: mosaic(rgb, "gbrg"), "bayer_gbrg8"),
        "usb_cam": images(yuyv, "yuv422_yuy2"),
        "Velodyne": spinning(velodyne, 22, -0.1, lambda times, _: times),
        "Ouster": spinning(ouster, 48, 0, lambda times, _: times * 1e9, beams=128),
        "Hesai": spinning(hesai, 26, 0, lambda times, stamp: times + stamp / 1e9),
        "Livox": spinning(livox, 26, 0, lambda times, stamp: times * 1e9 + stamp),
        "plumb_bob": distorted("plumb_bob", [-0.1, 0.02, 0.001, -0.001, 0]),
        "rational": distorted("rational_polynomial", [0.1, 0.02, 0.001, -0.001, 0, 0.2, 0.01, 0]),
        "equidistant": distorted("equidistant", [0.1, 0.02, 0, 0]),
        "binning and ROI": edited(clean(), "camera_info", binned_region),
        "free-running LiDAR": free_running(-30, 40),
        "30 Hz camera": thirty_hertz(),
        "every message twice": [entry for entry in clean() for _ in range(2)],
    }


def faulty():
    """By what the diagnostics say of them, messages that must give no velocity."""
    return {
        "LiDAR repeats one sweep": repeating("points"),
        "sweeps are empty": clouds(lambda points: points[:0]),
        "millimetres": clouds(lambda points: points * 1000),
    }


def bad_cameras():
    """By what the diagnostics say of them, messages with which the LiDAR goes on."""
    return {
        "shows no texture": images(np.zeros_like),
        "camera repeats one image": repeating("image", re_encoded),
        "a body frame": clouds(lambda points: rigid.rotate(rigid.invert(LIDAR_TO_CAMERA), points)),
    }


def in_turn(cases):
    """(name, first stamp, messages), with a pause before each case."""
    for index, (name, messages) in enumerate(cases.items(), 1):
        shift = index * 10_000 * MS
        yield name, START + shift, [(role, restamped(each, stamp_ns(each) + shift)) for role, each in messages]


def assert_like_clean(name, published, expected):
    """`published` holds a result's messages by output, and `expected` is the clean Result."""
    points, flow = decode_scene_flow(published["scene_flow"]), expected.flow
    distances, nearest = KDTree(flow.points).query(rigid.apply(LIDAR_TO_CAMERA, vectors(points)))
    errors = np.linalg.norm(rigid.rotate(LIDAR_TO_CAMERA, vectors(points, "d")) - flow.displacement[nearest], axis=1)
    assert len(points) > 0.95 * len(flow.points), name
    assert np.percentile(distances, 90) < 0.02, name
    assert np.isnan(errors).mean() < 0.001 and np.nanmean(errors) < 0.02, name
    assert np.nanmean(np.abs(decode_optical_flow(published["optical_flow"]) - flow.optical_flow)) < 0.2, name
    np.testing.assert_allclose(decode_twist(published["ego_motion"])[:3], VELOCITY, atol=0.15, err_msg=name)


def with_late_sweeps(count, frames_late, honest):
    """Sweeps that come `frames_late` frames after the images of their stamps, or before them if that is negative.

    If `honest`, a delay is the cause. If not, they were measured as they came, and the LiDAR's clock is wrong.
    """
    arrivals = []
    for role, message in clean(count):
        time, shift = stamp_ns(message), frames_late * 100 * MS * (role == "points")
        arrivals.append((time + shift, role, message) if honest else (time, role, restamped(message, time - shift)))
    return sorted(arrivals, key=lambda entry: entry[0])

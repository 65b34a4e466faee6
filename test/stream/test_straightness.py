from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.streams import START, build

from sceneflow_perception.geometry.camera import Camera
from sceneflow_perception.stream.observation import Decoder
from sceneflow_perception.stream.pairing import Capture
from sceneflow_perception.stream.sensor_geometry import SensorGeometry
from sceneflow_perception.stream.settings import Settings

CAMERA, LENS = Camera(640, 480, 400, 400, 319.5, 239.5), np.array([-0.25, 0.05, 0, 0, 0])
HEADER = build.header(START, "camera")


def tiles(distorted):
    pixels = CAMERA.pixel_grid()
    if distorted:
        pixels = cv2.undistortPoints(pixels.reshape(-1, 1, 2), CAMERA.matrix, LENS, P=CAMERA.matrix).reshape(
            480, 640, 2
        )
    return np.uint8(128 + 100 * np.tanh(20 * np.sin(pixels / 40)).prod(-1))


@pytest.mark.parametrize("rectify", ["auto", "always"])
@pytest.mark.parametrize("topic", ["image_raw", "image_rect"])
@pytest.mark.parametrize("distorted", [False, True])
def test_straight_edges_overrule_the_topics_name_but_not_the_user(distorted, topic, rectify):
    settings = Settings("mono", rectify=rectify)
    geometry = SensorGeometry(settings, topic)
    geometry.add("camera_info", replace(build.camera_info(HEADER, CAMERA), d=LENS))
    seen = Decoder(settings, geometry).decode(Capture(START, build.image(HEADER, tiles(distorted), "mono8")))
    error = np.abs(seen.first.image()[..., 0].astype(int) - tiles(False)).mean()
    assert (error < 3) == (distorted or rectify == "auto")
    assert bool(seen.problems) == (rectify == "auto" and distorted != (topic == "image_raw"))

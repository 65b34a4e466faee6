import pytest
from support.streams import drive, write_bag

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.io import open_recording
from sceneflow_perception.io.discovery import find_topics
from sceneflow_perception.stream.settings import Settings

MESSAGES = dict(drive(1))


def found(tmp_path, names, mode="camlidar", **chosen):
    def role(name):
        return "camera_info" if "info" in name else "points" if "points" in name or "scene" in name else "image"

    path = write_bag(tmp_path / "bag", [(name, MESSAGES[role(name)]) for name in names.split()])
    with open_recording(path) as recording:
        return " ".join(sorted(find_topics(recording, Settings(mode), chosen).values()))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("/image /camera_info /points", "/camera_info /image /points"),
        ("/c/image_raw/compressed /c/camera_info /points", "/c/camera_info /c/image_raw/compressed /points"),
        ("/c/image_raw /c/image_raw/compressed /c/camera_info /points", "/c/camera_info /c/image_raw /points"),
        (
            "/c/image_raw /c/image_rect /c/image_rect_color /c/camera_info /points",
            "/c/camera_info /c/image_rect_color /points",
        ),
        (
            "/c/image /c/camera_info /depth/image /depth/camera_info /debug/boxes /points",
            "/c/camera_info /c/image /points",
        ),
        ("/image /points", "/image /points"),
        ("/c/image /calibration/info /points", "/c/image /calibration/info /points"),
        ("/c/image /c/camera_info /points /a/interval /a/scene_flow /a/camera_info", "/c/camera_info /c/image /points"),
    ],
)
def test_topics_are_found(tmp_path, names, expected):
    assert found(tmp_path, names) == expected


def test_the_users_choice_settles_it(tmp_path):
    names = "/a/image /a/camera_info /b/image /b/camera_info /points"
    assert found(tmp_path, names, "mono", image="b/image") == "/b/camera_info /b/image"


@pytest.mark.parametrize(
    ("names", "chosen", "cause"),
    [
        ("/a/image /a/camera_info /b/image /b/camera_info /points", {}, "--image: /a/image, /b/image"),
        ("/image /camera_info /a/points /b/points", {}, "--points: /a/points, /b/points"),
        ("/image /camera_info", {}, "no PointCloud2 topic; pass --mode mono"),
        ("/image /points", {"mode": "mono"}, "no CameraInfo for /image; pass a file with --calibration"),
        ("/points", {}, "no camera images"),
        ("/image /camera_info /points", {"points": "/image"}, "no PointCloud2 on /image; choose from /points"),
    ],
)
def test_candidates_are_listed(tmp_path, names, chosen, cause):
    with pytest.raises(SceneFlowError, match=cause):
        found(tmp_path, names, **chosen)

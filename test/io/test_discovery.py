import numpy as np
import pytest
from support.streams import START, build, cloud, drive, transforms, write_bag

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
        ("/depth_cam/image_raw /depth_cam/camera_info /points", "/depth_cam/camera_info /depth_cam/image_raw /points"),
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


def test_depth_is_told_by_its_values_and_not_by_the_cameras_name(tmp_path):
    deep = build.image(MESSAGES["image"].header, np.ones((4, 4), np.uint16), "16UC1")
    topics = {"/front_depth_camera/image_raw": MESSAGES["image"], "/front_depth_camera/image": deep}
    topics |= {"/rear/depth/image_colored": MESSAGES["image"], "/info": MESSAGES["camera_info"]}
    with open_recording(write_bag(tmp_path / "bag", topics.items())) as recording:
        assert find_topics(recording, Settings("mono"))["image"] == "/front_depth_camera/image_raw"


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ("left top", ["/top", "/left"]),
        ("top odom camera_optical", ["/top"]),
        ("top of_another_robot", None),
        ("top base_link", None),
    ],
)
def test_the_lidars_of_one_rig_are_taken_together(tmp_path, frames, expected):
    links = transforms(START, *(("base_link", child, np.eye(4)) for child in ("top", "left", "camera_optical")))
    clouds = [(f"/{name}", cloud(START, np.ones((9 if name == "top" else 5, 3)), name)) for name in frames.split()]
    with open_recording(write_bag(tmp_path / "bag", [("tf_static", links), *clouds])) as recording:
        if expected:
            assert list(find_topics(recording, Settings("lidar")).values()) == [*expected, "/tf_static"]
        else:
            with pytest.raises(SceneFlowError, match="several by repeating --points"):
                find_topics(recording, Settings("lidar"))
            both = find_topics(recording, Settings("lidar", other_points=frames.split()[1]), {"points": "top"})
            assert both["points/2"] == f"/{frames.split()[1]}"

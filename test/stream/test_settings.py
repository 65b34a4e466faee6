import pytest

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.stream.settings import Settings


@pytest.mark.parametrize("mode", ["camlidar", "mono", "lidar"])
def test_the_declared_defaults_are_valid_settings(mode):
    defaults = {parameter.name: parameter.default for parameter in Settings.parameters(mode)}
    assert Settings.from_mapping(mode, defaults) == Settings(mode)
    assert ("time_offset" in defaults, "camera_height" in defaults) == (mode == "camlidar", mode == "mono")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"time_ofset": 1.0}, "did you mean time_offset"),
        ({"camera_height": 1.0}, "does not apply to camlidar"),
        ({"estimator": "raft-msf"}, "one of auto, camliflow"),
        ({"max_stamp_gap": float("nan")}, "between 0 and 0.5"),
        ({"time_offset": "0.1"}, "type float"),
        ({"refine": 1}, "type bool"),
    ],
)
def test_a_mistake_is_named(values, cause):
    with pytest.raises(SceneFlowError, match=cause):
        Settings.from_mapping("camlidar", values)


def test_a_lidar_has_only_the_settings_that_affect_it():
    assert {each.name for each in Settings.parameters("lidar")} == {
        "estimator",
        "moving_speed",
        "robot_radius",
        "threads",
        "body_box",
        "other_points",
        "deskew",
        "target_frame",
    }


def test_the_estimator_gets_the_whole_sweep_and_not_the_extrinsics_text():
    arguments = Settings(lidar_to_camera="1 0 0 0 0 1 0 0 0 0 1 0").estimator_arguments
    assert arguments["coverage"] == "sweep" and "lidar_to_camera" not in arguments


def test_further_cameras_get_valid_and_distinct_names():
    topics = ["/camera/back/image_raw/compressed", "/back/color/image_rect", "/2/image", "/image", "~/a-b/left_image"]
    settings = Settings(other_images=str(topics))
    assert settings.other_cameras == dict(
        zip(["back", "back_3", "camera2", "camera", "a_b_left_image"], topics, strict=True)
    )
    assert settings.camera_topics["camera_info/back"] == "/camera/back/camera_info"

import pytest

from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.stream.settings import Settings


@pytest.mark.parametrize("mode", ["camlidar", "mono"])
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

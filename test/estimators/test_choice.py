"""Choosing an estimator."""

import subprocess
import sys

import pytest
from support.pretended_cuda import pretend_cuda
from support.weights import write_recipe_checkpoint, write_small_camliflow

from sceneflow_perception import SceneFlowError, create_estimator
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA, warm_up_frames


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SCENEFLOW_WEIGHTS", str(tmp_path / "installed"))
    pretend_cuda(monkeypatch, 0)
    return tmp_path / "installed"


@pytest.fixture
def weights(tmp_path):
    return write_small_camliflow(tmp_path / "small.safetensors")


@pytest.mark.parametrize(("mode", "name"), [(None, "geometric"), ("camlidar", "geometric"), ("mono", "geometric-mono")])
def test_auto_without_weights_says_how_to_get_them(mode, name, caplog):
    assert create_estimator("auto", WARM_UP_CAMERA, mode=mode, weights="").name == name
    assert f"auto chose {name}: no weights" in caplog.text
    assert "sceneflow weights fetch" in caplog.text


@pytest.mark.parametrize(
    ("gpus", "device", "name", "reason"),
    [
        (0, "auto", "geometric", "no usable CUDA device"),
        (1, "cpu", "geometric", "`device` is cpu"),
        (1, "auto", "camliflow", ""),
    ],
)
def test_auto_takes_installed_weights_only_with_cuda(monkeypatch, folder, gpus, device, name, reason):
    write_small_camliflow(folder / "own.safetensors")
    pretend_cuda(monkeypatch, gpus)
    choice = choose_estimator(device=device)
    assert (choice.name, choice.device) == (name, "cpu" if reason else "cuda")
    assert [reason in warning for warning in choice.warnings] == ([True] if reason else [])


def test_auto_takes_the_network_of_a_weight_file(weights, specs, tmp_path):
    choice = choose_estimator(weights=weights)
    assert (choice.name, choice.spec.mode, choice.spec.window_size, choice.device) == (
        "camliflow",
        "camlidar",
        2,
        "cpu",
    )
    choice = choose_estimator(weights=write_recipe_checkpoint(tmp_path / "file.ckpt", specs, "raft-msf"))
    assert (choice.name, choice.spec.mode, choice.spec.window_size, choice.warnings) == ("raft-msf", "mono", 3, ())


def test_a_named_network_takes_its_installed_weights(folder):
    path = write_small_camliflow(folder / "own.safetensors")
    assert choose_estimator("camliflow").weights == path


def test_auto_ignores_the_options_of_the_estimator_that_it_passed_over():
    choice = choose_estimator(mode="mono", iterations=4, camera_height=1.5, stride=None)
    assert choice.options == {"camera_height": 1.5}
    assert "auto chose geometric-mono, which ignores the option iterations" in choice.warnings


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("flownet", {}, "unknown estimator 'flownet'; choose auto, camliflow, geometric, raft-msf"),
        ("auto", {"mode": "stereo"}, "unknown mode 'stereo'"),
        ("geometric", {"mode": "mono"}, "geometric is for mode camlidar, not mono; choose auto, raft-msf, geometric-m"),
        ("camliflow", {}, "needs weights and none are installed; run `sceneflow weights fetch camliflow-kitti`"),
        ("camliflow", {"weights": "absent.pt"}, "absent.pt does not exist"),
        ("camliflow", {"weights": "."}, "is a folder"),
        ("camliflow", {"weights": "camliflow-things"}, "run `sceneflow weights fetch camliflow-things`"),
        ("auto", {"weights": ..., "mode": "mono"}, "holds weights for camliflow, not for raft-msf"),
        ("geometric", {"weights": ...}, "geometric takes no weights"),
        ("geometric", {"device": "cuda"}, "runs on the CPU only"),
        ("geometric", {"refine": False}, "geometric has no option refine"),
        ("auto", {"iteration": 3}, "has no option iteration"),
        ("camliflow", {"weights": ..., "mirror": True}, "no option mirror; its options are refine, max_pixels"),
        ("camliflow", {"weights": ..., "max_pixels": 0}, "max_pixels must be between"),
        ("camliflow", {"weights": ..., "device": "cuda"}, "device cuda is absent"),
        ("auto", {"device": "cuda:1"}, "device cuda:1 is absent"),
        ("auto", {"device": "gpu"}, "unknown device 'gpu'"),
    ],
)
def test_wrong_settings_are_explained(weights, name, settings, message):
    settings = {key: weights if value is ... else value for key, value in settings.items()}
    with pytest.raises(SceneFlowError, match=message):
        create_estimator(name, WARM_UP_CAMERA, **settings)


def test_the_warm_up_scene_takes_an_estimator_all_the_way():
    result = create_estimator("geometric", WARM_UP_CAMERA).estimate(warm_up_frames(2))
    assert result.ego_motion[2, 3] == pytest.approx(-0.4, abs=0.03)
    assert result.moving.any()


def test_auto_without_weights_warms_up_without_torch():
    code = (
        "import sys; from sceneflow_perception.estimators.choice import choose_estimator\n"
        "from sceneflow_perception import Estimator\n"
        "for mode in ('camlidar', 'mono'): Estimator(choose_estimator(mode=mode)).warm_up()\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b"False\n"

import numpy as np
import pytest
from support.weights import write_small_camliflow

import sceneflow_perception as sf
from sceneflow_perception.benchmark.subjects import choose_subjects
from sceneflow_perception.flow import dis
from sceneflow_perception.flow.warm_up import WARM_UP_CAMERA, warm_up_frames
from sceneflow_perception.networks.camliflow import CamLiFlow
from sceneflow_perception.networks.raft_msf.network import RaftMsf
from sceneflow_perception.rigid_scene import camera_scene
from sceneflow_perception.settings.quality import PRESETS

CAMERA = WARM_UP_CAMERA.resized(1040, 320)


def spy(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append((args, kwargs)) or function(*args, **kwargs))
    return calls


def estimate(name, quality, **settings):
    estimator = sf.create_estimator(name, CAMERA, quality=quality, device="cpu", **settings)
    flow = estimator.estimate(warm_up_frames(estimator.spec.window_size, CAMERA))
    assert flow.optical_flow.shape == (CAMERA.height, CAMERA.width, 2)
    return flow


@pytest.mark.parametrize("name", ["geometric", "geometric-mono"])
@pytest.mark.parametrize("quality", ["medium", "low"])
def test_a_classical_estimator_finds_the_motion_from_fewer_pixels(monkeypatch, name, quality):
    calls = spy(monkeypatch, camera_scene if name == "geometric" else dis, "dense_flow")
    flow = estimate(name, quality)
    assert calls[0][0][0].size == pytest.approx(PRESETS[quality].working_pixels, rel=0.01)
    np.testing.assert_allclose(flow.ego_motion[:3, 3], [0, 0, -0.4], atol=0.02)
    assert 0.02 < flow.moving.mean() < 0.3


@pytest.mark.parametrize(("settings", "pixels"), [({}, 960 * 540 / 4), ({"max_pixels": 20_000}, 20_000)])
def test_camliflow_takes_fewer_pixels_and_points(monkeypatch, tmp_path, settings, pixels):
    calls = spy(monkeypatch, CamLiFlow, "encode")
    flow = estimate("camliflow", "low", weights=str(write_small_camliflow(tmp_path / "w.safetensors")), **settings)
    _, image, cloud, _ = calls[0][0]
    assert image.numel() / 3 == pytest.approx(pixels, rel=0.02) and cloud.shape[1] == 512 / 4
    assert len(flow.points) == CAMERA.sees(warm_up_frames(1, CAMERA)[0].points).sum()


def test_raft_msf_takes_the_presets_size_and_iterations_unless_they_are_given(monkeypatch, tmp_path):
    weights = choose_subjects(["raft-msf"], [], "cpu", {}, tmp_path)[0].choice.weights
    calls = spy(monkeypatch, RaftMsf, "decode")
    for own in ({"iterations": 1}, {"size": (128, 128)}):
        estimator = sf.create_estimator("raft-msf", WARM_UP_CAMERA, weights=weights, device="cpu", quality="low", **own)
        estimator.estimate(warm_up_frames(3))
    assert [(args[1].shape[2:], kwargs["iterations"]) for args, kwargs in calls] == [((192, 624), 1), ((128, 128), 4)]


def test_an_unknown_quality_is_refused():
    with pytest.raises(sf.SceneFlowError, match="quality must be one of high, medium, low, got 'best'"):
        sf.create_estimator("geometric", CAMERA, quality="best")

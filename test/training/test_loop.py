import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from support.commands import contents, interrupted, on_a_full_disk
from support.training import SMALL_CAMLIFLOW, SMALL_SIMULATION, checkpoint, command, train, validations
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sceneflow_perception.networks.weights.files import read_weights
from sceneflow_training import loop
from sceneflow_training.batches import Batches
from sceneflow_training.camliflow.pair import Pair
from sceneflow_training.recipes import RECIPES

SETTINGS = [*SMALL_CAMLIFLOW, *SMALL_SIMULATION, "batch_size=1", "augment.crop=64,128", "warmup_steps=2"]
SETTINGS += ["epochs=4", "epoch_steps=5", "validate_every=1", "learning_rate=2e-3"]
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


@pytest.fixture
def run(tmp_path, cache):
    return lambda *settings, **flags: train("camliflow-sim", tmp_path, *SETTINGS, *settings, cache=cache, **flags)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory, cache):
    out = tmp_path_factory.mktemp("uninterrupted")
    assert train("camliflow-sim", out, *SETTINGS, cache=cache) == 0
    return out


def assert_same_run(out, other):
    ours, theirs = checkpoint(out)["states"], checkpoint(other)["states"]
    torch.testing.assert_close(ours["network"], theirs["network"], rtol=0, atol=0)
    torch.testing.assert_close(ours["optimiser"]["state"], theirs["optimiser"]["state"], rtol=0, atol=0)
    assert validations(out).items() >= validations(other).items()


def test_a_run_learns_and_keeps_its_best_weights(uninterrupted):
    history = validations(uninterrupted)
    assert list(history) == [0, 5, 10, 15, 20]
    assert history[20]["epe3d"] < history[0]["epe3d"]
    notes = read_weights(uninterrupted / "weights.safetensors", "camliflow").description.notes
    assert notes["metrics"] == history[notes["step"]]
    assert notes["metrics"]["fl"] == min(history[step]["fl"] for step in (5, 10, 15, 20))
    assert notes["run"]["recipe"] == "camliflow-sim"


def test_a_checkpoint_from_before_a_setting_existed_continues(run, tmp_path, uninterrupted):
    assert run(steps=10) == 0
    content = checkpoint(tmp_path)
    del content["identity"]["simulation.rates"], content["identity"]["network.rigid_prior"]
    torch.save(content, tmp_path / "checkpoint.pt")
    assert run("network.rigid_prior=true") == 1
    assert run() == 0
    assert_same_run(tmp_path, uninterrupted)


def test_tensorboard_has_curves_and_pictures(uninterrupted):
    events = EventAccumulator(str(uninterrupted / "tensorboard")).Reload()
    assert [each.step for each in events.Scalars("training/total")] == [1, 20]
    assert len(events.Scalars("validation/epe2d")) == 5
    picture = events.Images("validation/example_0")[-1]
    assert (picture.width, picture.height) == (192, 3 * 64)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "terminate"])
def test_a_killed_run_continues_exactly(number, run, tmp_path, cache, uninterrupted):
    # A kill meets the writing of a checkpoint; a request to stop meets a loader's worker.
    flags = {"checkpoint_minutes": 0} if number == signal.SIGKILL else {"workers": 1}
    words = command("camliflow-sim", tmp_path, *SETTINGS, cache=cache, **flags)
    with subprocess.Popen(
        [sys.executable, "-m", "sceneflow_perception", *words], env=ONE_THREAD, start_new_session=True
    ) as process:
        while process.poll() is None and not (tmp_path / "checkpoint.pt").exists():
            time.sleep(0.002)
        os.killpg(process.pid, number)
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert 0 < checkpoint(tmp_path)["progress"]["step"] < 20
    assert run() == 0
    assert_same_run(tmp_path, uninterrupted)


def test_limits_pause_a_run_with_usable_weights(run, tmp_path, uninterrupted, caplog):
    assert run(minutes=1e-9) == 0
    assert checkpoint(tmp_path)["progress"]["step"] == 1 and "paused" in caplog.text
    assert read_weights(tmp_path / "weights.safetensors").description.notes["step"] == 1
    assert run(steps=6) == 0
    assert checkpoint(tmp_path)["progress"]["step"] == 7
    assert run() == 0
    assert_same_run(tmp_path, uninterrupted)
    finished = (tmp_path / "weights.safetensors").stat().st_mtime_ns
    assert run() == 0 and (tmp_path / "weights.safetensors").stat().st_mtime_ns == finished


def test_another_run_is_not_overwritten(run, tmp_path, capsys):
    assert run(steps=1) == 0
    before = (tmp_path / "checkpoint.pt").read_bytes()
    assert run("learning_rate=1") == 1
    assert "holds a run with learning_rate=0.002" in capsys.readouterr().err
    assert run(weights=tmp_path / "weights.safetensors", force=True) == 1
    assert "destroy the input" in capsys.readouterr().err
    with FileLock(tmp_path / "lock"):
        assert run(force=True) == 1
    assert "another command is training" in capsys.readouterr().err
    assert (tmp_path / "checkpoint.pt").read_bytes() == before
    (tmp_path / "notes.txt").write_text("mine")
    assert run("seed=1", steps=1, force=True) == 0
    assert checkpoint(tmp_path)["identity"]["seed"] == "1" and (tmp_path / "notes.txt").exists()
    assert not (tmp_path / "run.replaced").exists() and len(list((tmp_path / "tensorboard").iterdir())) == 1


@pytest.mark.parametrize("name", ["checkpoint.pt", "weights.safetensors", "metrics.jsonl", "lock"])
def test_a_users_file_under_one_of_our_names_is_never_replaced(run, tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert run() == run(force=True) == 1
    assert "--force" not in capsys.readouterr().err and (tmp_path / name).read_text() == "mine"


def test_signals_under_force_lose_neither_run(run, tmp_path, cache):
    assert run(steps=1) == 0
    (mine := tmp_path / "tensorboard/events.out.tfevents.mine").write_text("mine")
    earlier = {content for content in contents(tmp_path).values() if content}
    words = command("camliflow-sim", tmp_path, *SETTINGS, "seed=1", cache=cache, force=True)
    assert "the earlier run in" in interrupted(words, at="sceneflow_training.learner.Learner.step", call=2)
    assert checkpoint(tmp_path)["progress"]["step"] == 2 and mine.exists()
    assert set(contents(tmp_path / "run.replaced").values()) == earlier - {b"mine"}


@pytest.mark.parametrize("share", [0.5, 0.001], ids=["checkpoint", "tensorboard"])
def test_a_full_disk_names_the_file(share, tmp_path, cache, uninterrupted):
    words = command("camliflow-sim", tmp_path, *SETTINGS, cache=cache, steps=1)
    room = int(share * (uninterrupted / "checkpoint.pt").stat().st_size)
    assert f"cannot write {tmp_path}" in on_a_full_disk(words, room)


@pytest.mark.parametrize(("content", "message"), [({"format": 2}, "checkpoint format 2"), ([1], "move it away")])
def test_a_foreign_checkpoint_is_refused(content, message, run, tmp_path, capsys):
    torch.save(content, tmp_path / "checkpoint.pt")
    assert run() == 1
    assert message in capsys.readouterr().err


def corrupt_samples(monkeypatch, is_bad):
    """As a damaged file would: NaN then reaches the loss, the gradients and the batch norms' statistics."""
    arrays, calls = Pair.arrays, []

    def corrupted(pair):
        calls.append(pair.camera.width == 128)  # cropped, so not for validation
        batch = arrays(pair)
        return batch._replace(image=batch.image * torch.nan) if calls[-1] and is_bad(sum(calls)) else batch

    monkeypatch.setattr(Pair, "arrays", corrupted)


def test_a_non_finite_step_changes_nothing(run, tmp_path, monkeypatch, caplog):
    assert run(steps=1) == 0
    before = checkpoint(tmp_path)["states"]
    corrupt_samples(monkeypatch, lambda _: True)
    assert run(steps=2) == 0
    after = checkpoint(tmp_path)
    torch.testing.assert_close(after["states"]["network"], before["network"], rtol=0, atol=0)
    torch.testing.assert_close(after["states"]["optimiser"]["state"], before["optimiser"]["state"], rtol=0, atol=0)
    assert after["progress"]["skipped"] == 2 and "skipped step 3" in caplog.text


def test_a_diverged_run_stops_and_leaves_a_finite_checkpoint(run, tmp_path, monkeypatch, capsys):
    corrupt_samples(monkeypatch, lambda step: step > 2)
    monkeypatch.setattr(loop, "_PATIENCE", 5)
    assert run() == 1
    assert "has not been finite since step 3" in capsys.readouterr().err
    assert all(value.isfinite().all() for value in checkpoint(tmp_path)["states"]["network"].values())


def test_weights_that_overflow_are_not_written(run, tmp_path, capsys):
    assert run("learning_rate=1000", "epochs=1", "epoch_steps=1", "keep=last") == 1
    assert "wrote no weights" in capsys.readouterr().err and not (tmp_path / "weights.safetensors").exists()


def test_mixed_precision_follows_full_precision(run, tmp_path, uninterrupted):
    assert run("precision=bf16", steps=1) == 0
    mixed, full = (
        EventAccumulator(str(out / "tensorboard")).Reload().Scalars("training/total")[0].value
        for out in (tmp_path, uninterrupted)
    )
    assert mixed != full and mixed == pytest.approx(full, rel=0.05)


def test_a_pass_visits_each_sample_once_whatever_the_processes():
    settings = RECIPES["camliflow-kitti"].configure(["batch_size=4"])["main"]
    samples = [lambda random, index=index: [(index, random.own.random())] for index in range(13)]
    whole = Batches(samples, settings)
    passes = [torch.cat([whole[step][0] for step in range(start, start + 3)]).tolist() for start in (0, 3)]
    assert whole.epoch_steps == 3 and len(set(passes[0])) == len(set(passes[1])) == 12 and passes[0] != passes[1]
    halves = [Batches(samples, settings, rank, 2)[4] for rank in (0, 1)]
    torch.testing.assert_close([torch.cat(parts) for parts in zip(*halves, strict=True)], whole[4])


def test_metrics_are_strict_json(uninterrupted):
    for line in (uninterrupted / "metrics.jsonl").read_text().splitlines():
        assert json.loads(line, parse_constant=pytest.fail)["format"] == 1

import importlib.util
import itertools
import json
import os
import subprocess
import sys
import time
from itertools import islice

import numpy as np
import pytest
from support.weights import write_small_camliflow

from sceneflow_perception import timers
from sceneflow_perception.benchmark import api, commands, node
from sceneflow_perception.benchmark.clip import FRAMES, LEAD_IN, Size, render_clip
from sceneflow_perception.benchmark.measurement import Stage
from sceneflow_perception.benchmark.plan import in_new_process
from sceneflow_perception.benchmark.stopwatch import MIN_LAPS, Stopwatch
from sceneflow_perception.benchmark.subjects import RANDOM_WEIGHTS, Subject, choose_subjects
from sceneflow_perception.cli import main
from sceneflow_perception.errors import SceneFlowError
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.sweep.memory import LAGS
from sceneflow_perception.timeline import follows

SIZE = Size(320, 96, 16)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return render_clip(SIZE, tmp_path_factory.mktemp("bench") / "clip", "cpu")


def classical(name):
    return Subject(choose_estimator(name), {})


def assert_parts_within(stages, whole, parts):
    assert (next(iter(stages)), stages.keys() - {api.YARDSTICK}) == (whole, {whole, *parts})
    assert all(0 < stages[part].median_ms <= stages[whole].median_ms for part in parts)


def test_a_stage_sums_its_calls_less_those_within_and_the_first_lap_is_left_out(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    sleep = timers.stage("asleep")(lambda seconds: now.append(now.pop() + seconds))
    watch, lengths = Stopwatch(seconds=0), iter([100, *range(1, 100)])
    while not watch.finished:
        with timers.recording() as lap, timers.stage("awake"):
            sleep(next(lengths))
            sleep(1)
            now[0] += 7
        watch.add(lap)
    assert watch.stages()["asleep"][:, 0].tolist() == list(range(2, MIN_LAPS + 2))
    assert set(watch.stages()["awake"][:, 0]) == {7}


def test_a_soak_is_one_unbroken_run_in_tenths(clip):
    stamps = [frame.stamp_ns for frame in itertools.islice(clip.to_and_fro(), 45)]
    assert all(map(follows, stamps, stamps[1:]))
    soak = in_new_process("node.time_soak", classical("geometric-lidar"), clip, 20)
    assert [stage.runs for stage in soak.stages.values()] == [2] * 10 and "frames 19 to 20" in soak.stages


def test_percentiles_are_in_milliseconds():
    seconds = np.column_stack([np.arange(101) / 1000, np.full(101, 0.002)])
    assert Stage.of(seconds) == Stage(median_ms=50, p99_ms=99, cpu_ms=2, runs=101)


def test_the_command_prints_and_writes_its_figures(tmp_path):
    # As on a bare GPU host: these imports fail, in the command's own processes too.
    for absent in ("rclpy", "rosbags", "open3d", "av", "mcap", "matplotlib", "PIL", "yaml"):
        (tmp_path / f"{absent}.py").write_text("raise ImportError")
    words = ["--estimator", "geometric", "--interface", "api", "--size", "160x48/16", "--seconds", "0"]
    command = [sys.executable, "-m", "sceneflow_perception", "bench", *words, "--json", tmp_path / "speed.json"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    written = json.loads((tmp_path / "speed.json").read_text())
    (measurement,) = written["measurements"]
    assert (written["version"], measurement["estimator"], measurement["size"]) == (1, "geometric", "160x48/16")
    assert 50 < measurement["memory_mb"] < 1500
    assert written["hardware"]["cpu"] in done.stdout
    for name in (api.STEP, api.YARDSTICK):
        assert name in done.stdout and f"{measurement['stages'][name]['median_ms']:.1f}" in done.stdout


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("geometric", ["ego-motion", "calibration", "rigid scene", "optical flow", "refinement"]),
        ("geometric-mono", ["ego-motion", "optical flow", "refinement"]),
        ("geometric-lidar", ["ego-motion", "rigid scene"]),
    ],
)
def test_every_stage_of_a_classical_estimator_is_found(clip, name, parts):
    measurement = api.time_api(classical(name), clip, 0)
    assert_parts_within(measurement.stages, api.STEP, ["observing", *parts, "tracking"])
    assert measurement.notes == ()


def test_only_results_with_a_full_memory_are_timed(clip):
    stamps = [frame.stamp_ns for frame in islice(clip.frames(), 2 * (LEAD_IN + FRAMES))]
    assert list(map(clip.index, stamps)) == 2 * [*range(-LEAD_IN, FRAMES)]
    assert (stamps[LEAD_IN] - stamps[0]) / 1e9 >= max(LAGS) and not follows(*stamps[LEAD_IN + FRAMES - 1 :][:2])


def test_a_network_without_weights_gets_random_ones_and_says_so(clip, tmp_path):
    (subject,) = choose_subjects(["raft-msf"], [], "cpu", {"iterations": 1}, tmp_path)
    small = choose_estimator("raft-msf", weights=subject.choice.weights, device="cpu", iterations=1, size=(128, 128))
    measurement = api.time_api(Subject(small, {}, subject.random_weights), clip, 0)
    assert measurement.notes == (RANDOM_WEIGHTS, api.TRUE_FLOW)  # and no step warned that it found no ego-motion
    parts = ["observing", "optical flow", "ego-motion", "network", "refinement", "tracking"]
    assert_parts_within(measurement.stages, api.STEP, parts)


def test_a_network_takes_the_users_weights_and_each_estimator_its_own_options(clip, tmp_path):
    weights, options = str(write_small_camliflow(tmp_path / "mine.safetensors")), {"max_pixels": 128 * 128}
    network, geometric = choose_subjects(["camliflow", "geometric"], [weights], "cpu", options, tmp_path)
    assert (network.options, geometric.options) == (options, {})
    measurement = api.time_api(network, clip, 0)
    assert measurement.notes[0] == f"weights: {weights}" and api.TRUE_FLOW not in measurement.notes
    assert_parts_within(
        measurement.stages,
        api.STEP,
        ["observing", "ego-motion", "optical flow", "network", "rigid scene", "refinement", "calibration", "tracking"],
    )
    with pytest.raises(SceneFlowError, match="camliflow, which is not among the estimators"):
        choose_subjects(["geometric"], [weights], "cpu", {}, tmp_path)
    with pytest.raises(SceneFlowError, match="max_pixels does not apply to geometric"):
        choose_subjects(["geometric"], [], "cpu", options, tmp_path)


@pytest.mark.parametrize("name", ["geometric", "geometric-mono", "geometric-lidar"])
def test_the_nodes_own_cost_is_split_into_its_parts(clip, name):
    parts = [node.DECODE, node.ENCODE, *([node.PUBLISH] if importlib.util.find_spec("rclpy") else [])]
    assert_parts_within(node.time_node(classical(name), clip, 0).stages, node.OWN_COST, parts)


def test_commands_are_timed_and_a_failing_one_is_not(tmp_path):
    (stage,) = commands.time_simulate(Size(96, 48, 16), 3, tmp_path / "bag").stages.values()
    assert stage.cpu_ms > 0 and (tmp_path / "bag" / "metadata.yaml").exists()
    with pytest.raises(SceneFlowError, match=r"a timed command failed: .*absent does not exist"):
        commands.time_eval(classical("geometric"), SIZE, 3, tmp_path / "absent")


@pytest.mark.parametrize(
    ("words", "message"), [(["--seconds", "nan"], "seconds"), (["--frames", "2"], "3 frames"), ([], "another name")]
)
def test_bad_arguments_are_refused_before_any_work(tmp_path, capsys, words, message):
    (tmp_path / "speed.json").write_text("mine")
    assert main(["bench", *words, "--json", str(tmp_path / "speed.json")]) == 1
    assert message in capsys.readouterr().err and (tmp_path / "speed.json").read_text() == "mine"

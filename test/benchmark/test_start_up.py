import os
import pickle
import subprocess
import sys

import pytest
from support.weights import write_small_camliflow

from sceneflow_perception import limit_spinning
from sceneflow_perception.benchmark.subjects import choose_subjects
from sceneflow_perception.estimators.choice import choose_estimator
from sceneflow_perception.simulation import Drive, Rig, scaled_camera

KERNELS = """
from sceneflow_perception.compiling import compile_kernel

@compile_kernel
def double(x):
    return 2 * x
"""

# In a process of its own, where no other test has loaded a kernel.
WARM_UP_THEN_REAL_FRAMES = """
import pickle, sys
from dataclasses import replace
from numba.core.dispatcher import Dispatcher
from sceneflow_perception import Estimator

camera, frames, choices = pickle.load(sys.stdin.buffer)
compile = Dispatcher.compile
for choice in choices:
    Dispatcher.compile = compile
    estimator = Estimator(choice)
    estimator.warm_up()
    Dispatcher.compile = lambda kernel, types: sys.exit(f"{choice.name} did not warm up {kernel} for {types}")
    estimator.set_camera(camera)
    estimator.estimate(frames[: choice.spec.window_size])
    if choice.spec.uses_points:
        estimator.estimate([frames[0], replace(frames[1], points=frames[1].points[:0])])
"""


def python(code, *, folder=None, given=b"", **variables):
    command, environment = [sys.executable, "-c", code], os.environ | variables
    done = subprocess.run(command, cwd=folder, env=environment, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split(), done.stderr.decode()


def test_warming_up_covers_every_kernel_that_a_drive_needs(tmp_path):
    drive = Drive(0, Rig(scaled_camera(320, 96), beams=32))
    (raft,) = choose_subjects(["raft-msf"], [], "cpu", {}, tmp_path)
    choices = [
        choose_estimator("geometric-mono", camera_height=1.65),
        choose_estimator("raft-msf", weights=raft.choice.weights, device="cpu", iterations=1, size=(128, 128)),
        choose_estimator("camliflow", weights=write_small_camliflow(tmp_path / "small.safetensors"), device="cpu"),
        choose_estimator("geometric"),
    ]
    frames = [drive.frame(index) for index in (12, 13, 14)]
    python(WARM_UP_THEN_REAL_FRAMES, given=pickle.dumps((drive.camera, frames, choices)))


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    blocked = tmp_path / "__pycache__"
    blocked.write_text("a file in the way, which stops even root")
    homeless = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    printed, log = python("import kernels; print(kernels.double(21))", folder=tmp_path, **homeless)
    assert printed == ["42"] and log.count("set NUMBA_CACHE_DIR") == 1


def test_spinning_is_limited_before_numpy_loads_and_only_when_asked():
    code = """
import os, sys
os.environ.pop("GOMP_SPINCOUNT", 0), os.environ.pop("OMP_WAIT_POLICY", 0)
import sceneflow_perception.cli, sceneflow_perception.ros.entry_points
print("numpy" in sys.modules, "GOMP_SPINCOUNT" in os.environ)
sceneflow_perception.cli.main(["weights", "list"])
print("GOMP_SPINCOUNT" in os.environ)
"""
    printed, _ = python(code)
    assert (printed[:2], printed[-1]) == (["False", "False"], "True")


@pytest.mark.parametrize("own", [{"GOMP_SPINCOUNT": "7"}, {"OMP_WAIT_POLICY": "ACTIVE"}])
def test_the_users_own_waiting_policy_is_kept(monkeypatch, own):
    monkeypatch.setattr(os, "environ", dict(own))
    limit_spinning()
    assert os.environ.get("GOMP_SPINCOUNT") == own.get("GOMP_SPINCOUNT")

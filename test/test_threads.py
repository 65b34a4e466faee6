import os
import subprocess
import sys
import threading

import cv2
import numpy as np
import pytest
import torch
from support.boards import CAMERA, render, street
from threadpoolctl import threadpool_info

import sceneflow_perception as sf
from sceneflow_perception import threads

SPINNING = """
import time, torch
import sceneflow_perception as sf
sf.create_estimator("geometric-lidar")
values, idle = torch.ones(1 << 20), 0
for _ in range(50):
    values += 1
    before = time.process_time()
    time.sleep(0.004)
    idle += time.process_time() - before
print(idle / 50)
"""


def counts():
    return [cv2.getNumThreads(), torch.get_num_threads(), *(each["num_threads"] for each in threadpool_info())]


def test_a_limit_holds_for_every_library_and_our_pool_and_then_ends():
    before = counts()
    with threads.limited(1):
        assert set(counts()) == {1}
        assert threads.start(threading.get_ident).result() == threading.get_ident()
    assert counts() == before


def test_one_thread_gives_the_same_result():
    frames = [render(street(), index) for index in (0, 1)]
    one, usual = (sf.create_estimator("geometric", CAMERA, threads=count).estimate(frames) for count in (1, None))
    np.testing.assert_array_equal(one.displacement, usual.displacement)
    np.testing.assert_array_equal(one.optical_flow, usual.optical_flow)
    with pytest.raises(sf.SceneFlowError, match="threads must be between 1"):
        sf.create_estimator("geometric-lidar", threads=-1)


@pytest.mark.skipif(threads.usable_cores() < 2, reason="with one core nothing spins")
def test_idle_threads_sleep_although_torch_was_imported_first():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    done = subprocess.run([sys.executable, "-c", SPINNING], env=environment, capture_output=True, check=True)
    assert float(done.stdout) < 0.0005  # seconds of CPU; unthrottled, a thread spins for milliseconds

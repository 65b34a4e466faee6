"""Sweeps whose points carry times are deskewed once: by their driver, or here."""

from functools import cache

import numpy as np
import pytest

import sceneflow_perception as sf
from sceneflow_perception.simulation import Drive, Rig


@cache
def sweeps():
    drive = Drive(14, Rig(beams=32, columns=900, cameras=0, sweep_time=0.1))
    return [drive.sweep(index) for index in range(10, 14)]


def results(clouds):
    estimator = sf.create_estimator("geometric-lidar")
    flows = [estimator.step(sf.Frame(i * 10**8, points=xyz, point_times=t)) for i, (xyz, t) in enumerate(clouds)]
    return flows[1:], estimator.sweeps_come_deskewed


def offset(flow, sweep):
    return np.percentile(np.linalg.norm(flow.points - sweep.points_at_stamp[flow.indices], axis=1), 75)


@pytest.mark.parametrize("compensated", [False, True])
def test_points_end_where_they_were_at_the_stamp_from_the_first_result(compensated):
    flows, found = results([(each.points_at_stamp if compensated else each.points, each.times) for each in sweeps()])
    assert found == compensated and max(map(offset, flows, sweeps())) < 0.05  # deskewing moves them by up to 0.85 m


def test_parts_that_were_cut_from_a_compensated_sweep_are_not_torn_apart():
    halves = [
        (each.points_at_stamp, 0.05 * (each.points_at_stamp[:, 0] * (-1) ** i > 0)) for i, each in enumerate(sweeps())
    ]
    flows, found = results(halves)
    assert found and max(map(offset, flows, sweeps())) < 0.05

from dataclasses import replace

import numpy as np
import pytest

from sceneflow_perception.simulation import Drive, Rig, scaled_camera
from sceneflow_perception.simulation.figures import Cyclist, Walker
from sceneflow_perception.simulation.objects import true_objects

RIG = Rig(scaled_camera(124, 38), beams=16, columns=256)


@pytest.mark.parametrize("speed", [0.6, 1.4, 3.0])
def test_a_walkers_feet_stand_while_the_head_goes_on_and_nothing_jumps(speed):
    walker, distances = Walker(np.random.default_rng(1), speed), np.arange(0, 2.5, 0.01)
    places = np.array([walker.after(each).pose[:, :3, 3] + (each, 0, 0) for each in distances])
    pace = np.diff(places, axis=0) / 0.01
    head, feet = pace[:, 0, 0], pace[:, -4:-2, 0]
    assert head.mean() == pytest.approx(1, abs=0.03) and 0.02 < head.std() < 0.15
    assert 0.3 < (np.abs(feet) < 1e-6).mean() < 0.7 and np.abs(pace).max() < 4.5
    assert 0.02 < places[:, -4:-2, 2].min() < 0.07


def test_a_cyclist_pedals_a_rigid_bicycle():
    cyclist = Cyclist(np.random.default_rng(0), 5)
    before, after = cyclist.after(0), cyclist.after(1)
    assert (before.pose != after.pose).any((1, 2)).sum() == 6  # thighs, shins and shoes


def test_a_crowd_adds_movers_to_the_same_street():
    street, crowd = (
        {each.id: each for each in true_objects(Drive(2, RIG, scene=name), 30)} for name in ("street", "crowd")
    )
    speeds = [np.linalg.norm(crowd[id_].velocity) for id_ in crowd.keys() - street.keys()]
    assert all(np.array_equal(each.centre, crowd[id_].centre) for id_, each in street.items())
    assert len(speeds) > 15 and 0.8 < np.median(speeds) < 2 and 3 < max(speeds) < 8


@pytest.mark.parametrize("sweep_time", [0, 0.1])
def test_a_narrow_lidar_gives_that_part_of_the_sweep(sweep_time):
    rig = replace(RIG, sweep_time=sweep_time, range_noise=0)
    whole, part = (Drive(2, replace(rig, lidar_view=view)).sweep(0).points for view in (360, 100))
    np.testing.assert_array_equal(part, whole[np.abs(np.arctan2(whole[:, 1], whole[:, 0])) < np.radians(50)])

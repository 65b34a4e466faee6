from dataclasses import replace

import numpy as np
import pytest

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation import Drive, Indoor, indoor_rig

RIG = replace(indoor_rig(160, 100), columns=512, range_noise=0, image_noise=0)
TOUR = 1440  # frames


def test_a_standing_robot_sees_one_person_walk_towards_it():
    drive = Drive(0, RIG, scene="corridor")
    truth, person = drive.truth(20, sensor="lidar"), drive.sweep(20).instance > 0
    np.testing.assert_allclose(truth.ego_motion, np.eye(4), atol=1e-9)
    assert len(set(drive.sweep(20).instance[person])) == 1 and not truth.velocity[~person].round(3).any()
    torso = person & (truth.points[:, 2] > 0.5) & (np.abs(truth.points[:, 1]) < 0.15)
    np.testing.assert_allclose(truth.velocity[torso].mean(0), (-1.3, 0, 0), atol=0.01)
    assert truth.points[torso, 0].mean() == pytest.approx(8 - 2 * 1.3, abs=0.2)


@pytest.mark.parametrize("plain", [False, True])
def test_only_texture_tells_two_places_in_the_corridor_apart(plain):
    drive = Drive(0, RIG, scene=Indoor(plain_walls=plain, people="none", start=34))
    here, there = drive.frame(0), drive.frame(180)
    assert there.pose[0, 3] - here.pose[0, 3] == pytest.approx(10)
    np.testing.assert_allclose(here.points, there.points, atol=1e-3)
    assert (np.abs(here.image.astype(int) - there.image).mean() < 0.5) == plain


def test_people_walk_along_and_across_the_hall():
    drive = Drive(0, RIG, scene=Indoor(start=105))
    truth, instance = drive.truth(0, sensor="lidar"), drive.sweep(0).instance
    x, y, _ = np.array([np.median(truth.velocity[instance == each], 0) for each in set(instance) - {0}]).T
    assert min(x.max(), -x.min(), y.max(), -y.min()) > 0.8
    assert np.abs(truth.points[instance == 0, 1]).max() > 15


@pytest.mark.parametrize("seed", [0, 1])
def test_the_robot_is_slow_stands_at_times_and_is_never_touched(seed):
    drive = Drive(seed, RIG, scene="indoor")
    speed = np.array([drive.vehicle_twist(index)[0] for index in range(TOUR)])
    assert 0.79 < speed.max() < 0.81 and 0.2 < (speed < 1e-6).mean() < 0.3
    for index in range(0, TOUR, 4):
        parts = drive.scene.cast(index / 10)(index / 10)
        pose = rigid.invert(drive.vehicle_pose(index)) @ parts.pose[parts.instance > 0]
        reach = (np.abs(pose[:, :3, :3]) * parts.half_size[parts.instance > 0, None]).sum(2)
        assert (np.abs(pose[:, :3, 3]) - reach > (0.5, 0.25, 0.5)).any(1).all()

import numpy as np
import pytest

from sceneflow_perception.geometry import rigid
from sceneflow_perception.simulation import Drive, Rig, scaled_camera

TINY = Rig(scaled_camera(124, 38), beams=16, columns=256)
EGO_HALF_SIZE = (2.3, 0.95)
CYCLE = 220  # frames; no signal cycle is longer


def touches_ego(drive, index):
    """Whether the ego vehicle's outline overlaps the bounding box of a part that is above the road."""
    time = index / drive.rate
    parts = drive.scene.cast(time)(time)
    pose = rigid.invert(drive.vehicle_pose(index)) @ parts.pose
    reach = (np.abs(pose[:, :3, :3]) * parts.half_size[:, None]).sum(2)
    small = parts.half_size.max(1) < 3
    gaps = np.abs(pose[:, :3, 3] - (0, 0, 1.2)) - reach - (*EGO_HALF_SIZE, 0.8)
    return (small & (gaps < 0).all(1)).any()


@pytest.mark.parametrize("seed", range(4))
def test_the_ego_vehicle_turns_brakes_and_stops_without_a_collision(seed):
    drive = Drive(seed, TINY)
    twists = np.array([drive.vehicle_twist(index) for index in range(2 * CYCLE)])
    speed, acceleration = twists[:, 0], np.diff(twists[:, 0]) * drive.rate
    assert speed.max() > 7 and (speed < 0.01).sum() > 30
    assert -5 < acceleration.min() < -2 and acceleration.max() < 5
    assert twists[:, 5].min() < -0.02 and twists[:, 5].max() > 0.02
    assert not any(touches_ego(drive, index) for index in range(0, CYCLE, 4))


@pytest.mark.parametrize("seed", [1, 2])
def test_movers_are_in_view_most_of_the_time_even_late_in_a_drive(seed):
    drive = Drive(seed, TINY)
    shares = [drive.pixel_truth(index).moving.mean() for index in range(20_000, 20_000 + CYCLE, 20)]
    assert np.mean(np.array(shares) > 0.005) > 0.8


def test_the_default_drive_shows_parked_and_moving_things_while_turning_and_braking():
    drive = Drive(0, Rig(scaled_camera(310, 94)))
    start, end = drive.vehicle_twist(0), drive.vehicle_twist(29)
    assert abs(start[5]) > 0.05 and end[0] < 0.6 * start[0]
    for index in (0, 14, 28):
        truth = drive.pixel_truth(index)
        movers = set(truth.instance[truth.moving].tolist())
        assert len(movers) >= 5 and 0 not in movers
        assert set(np.unique(truth.instance).tolist()) - movers - {0}

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sceneflow_perception.stream.arrivals import LATE, LATE_SWEEPS, UNUSED
from sceneflow_perception.stream.pairing import MS, SweepPairer

HOLD = 350 * MS


def captured(events, hold=0, flush=True, cameras=("",), facing=None, gap=60):
    """Events are ("image", "cloud" or a further camera's name, stamp in ms). The stamps serve as messages."""
    counts, captures = Counter(), []
    pairer = SweepPairer(cameras, gap * MS, counts, {k: v * MS for k, v in (facing or {}).items()}.get, hold)
    for kind, stamp in events:
        if kind == "cloud":
            captures += pairer.add_cloud(round(stamp * MS), stamp)
        else:
            captures += pairer.add_image(round(stamp * MS), stamp, kind.replace("image", ""))
    return captures + (pairer.flush() if flush else []), counts


def pair(*arguments, **options):
    """(image stamp or None, cloud stamp or None) of each capture, and the counts."""
    captures, counts = captured(*arguments, **options)
    return [(capture.image, capture.cloud) for capture in captures], counts


def arriving(images, clouds, cloud_delay=0):
    events = [(stamp, "image", stamp) for stamp in images] + [(stamp + cloud_delay, "cloud", stamp) for stamp in clouds]
    return [(kind, stamp) for _, kind, stamp in sorted(events)]


def tenths(count, start=1000):
    return list(range(start, start + 100 * count, 100))


@given(
    rate=st.sampled_from([10, 15, 20, 30, 60]),
    offset=st.integers(-35, 35),
    delay=st.integers(-300, 300),
    hold=st.sampled_from([0, HOLD]),
    seed=st.integers(0, 99),
)
def test_every_sweep_gets_the_nearest_image_whatever_arrives_first(rate, offset, delay, hold, seed):
    jitter = np.random.default_rng(seed).uniform(-1, 1, 200)
    images = [1000 + index * 1000 / rate + jitter[index] for index in range(2 * rate + 1)]
    clouds = [stamp + offset + 3 * jitter[-index] for index, stamp in enumerate(tenths(19, 1100))]
    pairs, _ = pair(arriving(images, clouds, delay), hold)
    assert [cloud for _, cloud in pairs] == clouds
    for image, cloud in pairs:
        assert abs(image - cloud) <= min(abs(other - cloud) for other in images) + 6  # a tie


@given(
    events=st.lists(
        st.tuples(st.sampled_from(["image", "cloud"]), st.integers(1, 60).map(lambda n: 40 * n)), max_size=80
    ),
    hold=st.sampled_from([0, HOLD]),
)
def test_in_any_disorder_pairs_are_close_and_every_message_is_accounted_for(events, hold):
    pairs, counts = pair(events, hold, gap=50)
    assert all(None in (image, cloud) or abs(image - cloud) <= 50 for image, cloud in pairs)
    images, clouds = (sum(entry[side] is not None for entry in pairs) for side in (0, 1))
    assert images + counts[LATE] + counts[UNUSED] == sum(kind == "image" for kind, _ in events)
    assert clouds + counts[LATE_SWEEPS] == sum(kind == "cloud" for kind, _ in events)


@given(seed=st.integers(0, 999))
def test_replay_is_unmoved_by_repeated_and_late_messages(seed):
    random, clean = np.random.default_rng(seed), arriving(tenths(20), tenths(20, 1010))
    doubled = clean + [event for event in clean if random.random() < 0.3]
    shuffled = sorted(doubled, key=lambda event: event[1] + random.uniform(0, 240))
    assert pair(shuffled, HOLD)[0] == pair(clean)[0]


@pytest.mark.parametrize("offset", [-10, 0, 10])
def test_a_live_pair_goes_out_as_soon_as_both_have_come(offset):
    assert len(pair(arriving(tenths(3), tenths(3, 1000 + offset)), flush=False)[0]) == 3


def test_sweeps_midway_between_images_are_not_lost_to_jitter():
    clouds = np.array(tenths(50, 1050)) + np.random.default_rng(0).uniform(-3, 3, 50)
    assert set(np.diff([image for image, _ in pair(arriving(tenths(51), clouds))[0]])) == {100}


def test_a_lost_sweep_is_bridged():
    clouds = [1000, 1100, 1300, 1400]
    assert pair(arriving(tenths(5), clouds))[0] == list(zip(clouds, clouds, strict=True))


def test_images_go_on_alone_and_without_delay_while_the_lidar_is_down():
    images, clouds = [1000 + index * 100 / 3 for index in range(121)], tenths(5) + tenths(10, 4100)
    events = arriving(images, clouds, cloud_delay=20)
    midway, _ = pair([event for event in events if event[1] <= 3000], flush=False)
    assert [image for image, _ in midway] == pytest.approx(tenths(21))
    assert [cloud for _, cloud in pair(events)[0][-9:]] == clouds[-9:]


def test_a_slow_lidar_driver_is_waited_for():
    pairs, _ = pair(arriving(tenths(40), tenths(40), cloud_delay=900))
    assert pairs[-25:] == [(stamp, stamp) for stamp in tenths(40)[-25:]]


def test_a_fast_lidars_sweeps_wait_for_a_slow_camera_driver():
    pairs, _ = pair(arriving(tenths(40), range(1000, 5000, 50), cloud_delay=-1500))
    assert [cloud for _, cloud in pairs] == list(range(1000, 5000, 50))
    assert pairs[-40::2] == [(stamp, stamp) for stamp in tenths(20, 3000)]


@pytest.mark.parametrize("length", [2, 5, 40])
@pytest.mark.parametrize("delay", [-20, 20])
def test_a_looping_bag_loses_nothing(length, delay):
    lap = arriving(tenths(length), tenths(length), delay)
    assert pair(lap * 3)[0] == [(stamp, stamp) for stamp in tenths(length)] * 3


def test_a_pause_of_both_sensors_loses_nothing():
    stamps = tenths(3) + tenths(3, 60_000)
    assert pair(arriving(stamps, stamps, cloud_delay=20))[0] == list(zip(stamps, stamps, strict=True))


@pytest.mark.parametrize("stray", [1, 1100, 9_000_000])
def test_one_stray_stamp_does_not_disturb_the_rest(stray):
    events = arriving(tenths(10), tenths(10), cloud_delay=20)
    pairs, counts = pair([*events[:10], ("image", stray), *events[10:]])
    assert [entry for entry in pairs if entry[1]] == [(stamp, stamp) for stamp in tenths(10)]
    assert counts[LATE] == (stray < 2000)


def test_sweeps_go_on_alone_when_no_image_is_ever_near_enough():
    images = list(range(1000, 3000, 200))
    pairs, _ = pair(arriving(images, [stamp + 100 for stamp in images]), gap=50)
    assert pairs == [(None, stamp + 100) for stamp in images]


@pytest.mark.parametrize("late", [-90, 70, 100])
def test_a_slow_lidar_takes_the_nearest_image_by_default(late):
    images = list(range(1000, 3000, 200))
    assert pair(arriving(images, [stamp + late for stamp in images]))[0] == [(stamp, stamp + late) for stamp in images]


@pytest.mark.parametrize("offset", [-37_000, 37_000])
def test_a_camera_on_another_clock_holds_up_no_sweep(offset):
    events = [(kind, stamp + offset * (kind == "image")) for kind, stamp in arriving(*[tenths(20, 50_000)] * 2)]
    assert pair(events, flush=False)[0] == [(None, stamp) for stamp in tenths(20, 50_000)]


@pytest.mark.parametrize("hold", [0, HOLD])
@pytest.mark.parametrize("images", [range(980, 2900, 200), range(1080, 2900, 200)])
def test_a_slow_cameras_sweeps_keep_the_images_offset_so_that_stamps_are_even(hold, images):
    captures, _ = captured(arriving(images, tenths(20), cloud_delay=10), hold)
    assert [capture.stamp_ns // MS for capture in captures] == tenths(20, 980)
    assert [capture.image for capture in captures] == [s if s in images else None for s in tenths(20, 980)]
    assert {capture.gap_ns for capture in captures} == {20 * MS}


def test_a_sweep_does_not_wait_for_an_image_that_a_slow_camera_will_not_take():
    assert len(pair(arriving(range(1000, 1700, 200), tenths(8), cloud_delay=10), flush=False)[0]) == 8


@pytest.mark.parametrize("alive", [0, 15])
def test_a_dead_camera_is_waited_for_once_and_is_taken_up_again(alive):
    events = arriving(tenths(alive) + tenths(10, 4000), tenths(40), cloud_delay=20)
    waited = 4 if alive else 7
    assert len(pair([e for e in events if e[1] < 1000 + 100 * (alive + waited)], flush=False)[0]) == alive + waited
    assert pair(events)[0] == [(None if alive <= i < 30 else stamp, stamp) for i, stamp in enumerate(tenths(40))]


@given(rate=st.floats(2, 40), lidar=st.sampled_from([50, 100, 200]), phase=st.integers(0, 99), seed=st.integers(0, 99))
def test_at_any_two_rates_every_sweep_is_captured_and_the_stamps_rise(rate, lidar, phase, seed):
    clouds = (np.arange(1000, 4000, lidar) + np.random.default_rng(seed).uniform(-3, 3, 3000 // lidar)).tolist()
    captures, _ = captured(arriving(np.arange(1000 + phase, 4000 - lidar, 1000 / rate).tolist(), clouds))
    assert [capture.cloud for capture in captures] == clouds
    assert np.diff([capture.stamp_ns for capture in captures]).min() > 10 * MS


@pytest.mark.parametrize(
    ("period", "facing", "offset"), [(20, 75, 80), (20, -45, -40), (100, 52, 0), (100, -52, 0), (100, 80, 100)]
)
def test_an_image_goes_with_the_time_at_which_the_lidar_faced_its_way(period, facing, offset):
    pairs, _ = pair(arriving(range(900, 3101, period), tenths(20), cloud_delay=100), facing={"": facing})
    assert pairs == [(stamp + offset, stamp) for stamp in tenths(20)]


@pytest.mark.parametrize("hold", [0, HOLD])
def test_cameras_that_fire_in_turn_all_pair_and_a_dead_one_does_not_matter(hold):
    leads, clouds = {"image": 52, "right": 20, "back": 103, "left": 69}, range(1000, 4000, 200)
    events = [(name, stamp - lead) for name, lead in leads.items() for stamp in clouds]
    events = sorted(events + [("cloud", stamp) for stamp in clouds], key=lambda event: event[1])
    captures, _ = captured(events, hold, cameras=["", "right", "back", "left", "dead"])
    for capture, cloud in zip(captures, clouds, strict=True):
        found = {"image": capture.image} | {name: each.message for name, each in capture.other_images.items()}
        assert found == {name: cloud - lead for name, lead in leads.items()}


def test_without_a_camera_a_sweep_waits_for_nothing():
    assert pair(arriving([], tenths(1)), flush=False, cameras=[])[0] == [(None, 1000)]

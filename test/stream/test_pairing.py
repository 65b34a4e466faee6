from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sceneflow_perception.stream.pairing import LATE, MS, NearestPairer

HOLD = 350 * MS


def pair(events, hold=0, flush=True):
    """Events are ("image" or "cloud", stamp in ms). Returns (image stamp, cloud stamp or None), and the counts."""
    counts = Counter()
    pairer, captures = NearestPairer(60 * MS, counts, hold), []
    for kind, stamp in events:
        captures += getattr(pairer, f"add_{kind}")(round(stamp * MS), stamp)
    captures += pairer.flush() if flush else []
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
        assert abs(image - cloud) <= min(abs(other - cloud) for other in images) + 0.11 * 1000 / rate


@given(
    events=st.lists(
        st.tuples(st.sampled_from(["image", "cloud"]), st.integers(1, 60).map(lambda n: 40 * n)), max_size=80
    ),
    hold=st.sampled_from([0, HOLD]),
)
def test_in_any_disorder_pairs_are_close_and_every_image_is_accounted_for(events, hold):
    pairs, counts = pair(events, hold)
    assert all(cloud is None or abs(image - cloud) <= 60 for image, cloud in pairs)
    assert len(pairs) + counts.total() == sum(kind == "image" for kind, _ in events)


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
    assert sum(cloud is not None for _, cloud in pair(arriving(tenths(51), clouds))[0]) >= 49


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
    assert pairs == [(stamp, stamp) for stamp in tenths(40)]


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


def test_images_go_on_alone_when_no_sweep_is_ever_near_enough():
    images = list(range(1000, 3000, 200))
    pairs, _ = pair(arriving(images, [stamp + 100 for stamp in images]))
    assert pairs == [(stamp, None) for stamp in images[2:]]

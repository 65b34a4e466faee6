import numpy as np
import pytest

from sceneflow_perception.timeline import Timeline

MS = 1_000_000


def windows(stamps_ms, size, thin=True):
    window = Timeline(size, thin=thin)
    return [chosen for stamp in stamps_ms if (chosen := window.push(round(stamp * MS), stamp))]


@pytest.mark.parametrize(
    ("rate", "interval"), [(5, 200), (10, 100), (15, 67), (20, 100), (25, 80), (30, 100), (60, 100)]
)
def test_any_rate_gives_even_frames_about_a_tenth_of_a_second_apart(rate, interval):
    stamps = np.arange(3 * rate) * 1000 / rate + np.random.default_rng(0).normal(0, 0.3, 3 * rate)
    found = windows(stamps, 3)
    assert len(found) >= 3000 // interval - 3
    np.testing.assert_allclose(np.diff(found), interval, atol=3)


def test_without_thinning_every_pair_counts():
    assert windows([0, 20, 40], 2, thin=False) == [(0, 20), (20, 40)]


def test_a_lost_frame_breaks_triplets_but_not_pairs():
    assert windows([0, 100, 300, 400, 500], 3) == [(300, 400, 500)]
    assert windows([0, 100, 300], 2) == [(0, 100), (100, 300)]


@pytest.mark.parametrize("restart", [5000, -300])
def test_it_starts_afresh_after_a_gap_or_a_loop(restart):
    assert windows([0, 100, restart, restart + 100], 2) == [(0, 100), (restart, restart + 100)]


def test_a_repeated_stamp_is_ignored():
    assert windows([0, 0, 100], 2) == [(0, 100)]

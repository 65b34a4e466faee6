import numpy as np
import pytest

from sceneflow_perception import Frame, create_estimator


@pytest.mark.filterwarnings("error")
def test_the_largest_fillers_of_both_signs_become_holes_without_a_warning():
    largest = np.finfo(np.float32).max
    frame = Frame(0, points=np.float32([[largest, -largest, 0], [1, 2, 3]]))
    points = create_estimator("geometric-lidar").keyframe(frame).frame.points
    np.testing.assert_array_equal(points, [[np.nan, np.nan, 0], [1, 2, 3]])

"""What can be wrong with a result. Programs tell problems apart by their codes; the texts are for people."""

from dataclasses import dataclass

OK, WARN, ERROR = 0, 1, 2  # the levels of diagnostic_msgs


@dataclass(frozen=True)
class Problem:
    code: str
    """The same for as long as the cause is, while the figures and names in `text` may change."""
    text: str
    """The cause and, where there is one, the remedy."""
    level: int = WARN


NO_EGO_MOTION = Problem(
    "no_ego_motion", "the scene does not determine the sensor's own motion, so velocities are unknown"
)
NOT_FINITE = Problem(
    "not_finite",
    "the network's output is not finite in places, which are left unknown;"
    " check the weights, and if gpu_path is fast, try fast-float32",
)

"""The error that users see, and the input sizes past which it is raised."""

import sys
from collections.abc import Callable

MAX_PIXELS = 40_000_000
MAX_POINTS = 5_000_000
MAX_UNPACKED_BYTES = 10 * MAX_PIXELS  # of a message or chunk: the largest image at 8 bytes a pixel, and some neighbours


class SceneFlowError(ValueError):
    """A problem with the user's input or set-up. Its message is one line that names the cause and the remedy."""


def exit_code(program: str, work: Callable[[], int | None]) -> int:
    """Run a command or a node, and tell in one line of a problem that is the user's to mend."""
    try:
        return work() or 0
    except (SceneFlowError, OSError) as error:
        problem = str(error)
    except ImportError as error:
        if (error.name or "").startswith("sceneflow_perception"):
            raise
        reason = str(error).strip().partition("\n")[0]
        problem = (
            f"{sys.executable} cannot import a library ({reason}); start from the environment that has it, "
            f"or in the package's folder run: {sys.executable} -m pip install . (or make ros)"
        )
    print(f"{program}: {problem}", file=sys.stderr)
    return 1


def check_image_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise SceneFlowError(f"an image of {width}x{height} pixels is empty")
    if width * height > MAX_PIXELS:
        raise SceneFlowError(f"an image of {width}x{height} is over the limit of {MAX_PIXELS:,} pixels; scale it down")


def check_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise SceneFlowError(f"a cloud of {count:,} points is over the limit of {MAX_POINTS:,}; thin it out")

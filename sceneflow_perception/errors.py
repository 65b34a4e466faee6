"""The error that users see, and the input sizes past which it is raised."""

MAX_PIXELS = 40_000_000
MAX_POINTS = 5_000_000
MAX_UNPACKED_BYTES = 10 * MAX_PIXELS  # of a message or chunk: the largest image at 8 bytes a pixel, and some neighbours


class SceneFlowError(ValueError):
    """A problem with the user's input or set-up. Its message is one line that names the cause and the remedy."""


def check_image_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise SceneFlowError(f"an image of {width}x{height} pixels is empty")
    if width * height > MAX_PIXELS:
        raise SceneFlowError(f"an image of {width}x{height} is over the limit of {MAX_PIXELS:,} pixels; scale it down")


def check_point_count(count: int) -> None:
    if count > MAX_POINTS:
        raise SceneFlowError(f"a cloud of {count:,} points is over the limit of {MAX_POINTS:,}; thin it out")

"""Pictures and videos of results. Images are H×W×3 uint8 RGB."""

FULL_COLOR_SHARE = 0.04  # of the image's width: the flow that gets full colour by default

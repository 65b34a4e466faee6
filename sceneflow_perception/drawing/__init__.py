"""Pictures and videos of results. Images are H×W×3 uint8 RGB."""

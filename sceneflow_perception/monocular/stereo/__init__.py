"""Motion stereo: the depth and flow of a static world, from the images of a camera whose motion is known."""

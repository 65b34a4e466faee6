"""A video file or a folder of images, as one camera's topics."""

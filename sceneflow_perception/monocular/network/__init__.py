"""What a monocular network adds to the geometry of one camera, as far as the images bear it out."""

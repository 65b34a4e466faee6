"""What the monocular estimators stand on: two-view geometry, metric scale and the network's virtual camera."""

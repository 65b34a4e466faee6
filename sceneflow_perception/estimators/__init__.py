"""The estimator, which takes frames through the stages, and the choice of one by name."""

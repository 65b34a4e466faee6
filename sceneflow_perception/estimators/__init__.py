"""The streaming estimators, and the ego-motion and refinement that they share."""

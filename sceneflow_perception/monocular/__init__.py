"""The scenes of one camera: ego-motion, scale, depth and movers, with or without a network."""

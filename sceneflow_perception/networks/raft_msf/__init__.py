"""RAFT-MSF++: disparity and scene flow from three frames of one camera."""

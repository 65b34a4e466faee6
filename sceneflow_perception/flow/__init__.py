"""Flow sources: what proposes motion, with or without a network."""

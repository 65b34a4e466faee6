"""Training the networks that the nodes run. `recipes` says what to train, and `run.train` does it."""

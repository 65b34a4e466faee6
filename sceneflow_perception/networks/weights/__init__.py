"""Weight files. `catalogue` and `store` work without torch; `files` and `install` need it."""

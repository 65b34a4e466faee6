"""Settings, declared once. Launch files import them too, so nothing here needs more than the standard library."""

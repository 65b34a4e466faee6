"""Movers from one camera. What stands on the ground has a depth where it touches it, and so a velocity in metres."""

"""Checking each camera against the sweeps: small errors are measured, and large ones named."""

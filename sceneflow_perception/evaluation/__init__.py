"""Accuracy: metrics, the benchmarks' protocols, and reports."""

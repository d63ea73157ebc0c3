"""Benchmarks: `pytest --benchmark`."""

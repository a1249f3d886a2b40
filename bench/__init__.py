"""Benchmarks, run as `python -m bench`."""

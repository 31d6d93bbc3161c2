"""Timings of splatpack beside its baselines. Run `python -m benchmarks --help` from the repository's root."""

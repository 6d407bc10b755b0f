"""Benchmarks. Each module runs with `python -m benchmarks.<name>` and prints ratios from one run."""

"""Benchmarks of the generative methods against baselines."""

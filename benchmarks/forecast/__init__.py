"""Forecasts compared with measured errors: `python -m benchmarks.forecast`."""

"""Whole jobs: read, measure the noise, fit, apply, assess, write."""

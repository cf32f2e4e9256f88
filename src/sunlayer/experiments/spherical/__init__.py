"""Experiments of "SUNLayer: Stable denoising with generative networks"."""

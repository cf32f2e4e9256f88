"""Experiments of "High-dimensional Asymptotics of Denoising Autoencoders"."""

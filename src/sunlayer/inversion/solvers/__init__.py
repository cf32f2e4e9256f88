"""Optimizers of the latent variables."""

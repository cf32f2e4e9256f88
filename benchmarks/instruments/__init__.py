"""Particles, single images, noise models and large files."""

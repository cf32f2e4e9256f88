"""The denoising algorithms, and their registry in `methods`."""

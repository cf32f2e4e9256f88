"""Proofs, in ball arithmetic, that an activation denoises on the sphere."""

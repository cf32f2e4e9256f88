"""Seeds of the random numbers that probe a denoiser."""

PROBE_SEED = 0x5EED_CAFE
"""With a common seed such as 0, a probe could be the very noise that a user has simulated."""

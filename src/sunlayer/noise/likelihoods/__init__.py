"""Non-Gaussian noise with a known likelihood: counts, magnitudes, speckle and censored values."""

"""Validation, standardization, tiling and cropping of batches of samples."""

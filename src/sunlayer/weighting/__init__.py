"""Denoise data that has missing elements, or a given standard deviation for each element."""

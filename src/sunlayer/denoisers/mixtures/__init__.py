"""Gaussian mixture priors, in principal coordinates or invariant to rotation."""

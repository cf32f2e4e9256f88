"""Denoise collections of similar signals at high noise, with an estimate of the error."""

import os

import lazy_loader

__version__ = "0.1.0"

# By default OpenMP threads spin for milliseconds between operations, and a fit that shares its
# cores with another job then runs up to a hundred times slower. This is read when torch loads.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

# Most names load torch, which takes seconds, so each is imported from the stub on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Activations and their derivatives, each defined once for NumPy arrays and torch tensors.

To add one, write a module in this package that calls `register_activation` with formulas built
from arithmetic and `primitives`, and list it in `_MODULES`. It is then available to certificates,
the replica solver, dense layers and the generative methods.
"""

from importlib import import_module

from sunlayer.activations.activation import Activation, Elementwise
from sunlayer.activations.registry import get_activation, polynomial, register_activation

__all__ = ["Activation", "Elementwise", "get_activation", "polynomial", "register_activation"]

_MODULES = ("standard",)

for _module in _MODULES:
    import_module(f"{__name__}.{_module}")

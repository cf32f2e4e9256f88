"""Synthetic collections, and the public image sets of the experiments."""

from sunlayer.datasets.labelled import labelled_images, local_folder
from sunlayer.datasets.phantoms import random_phantoms, shepp_logan

__all__ = ["labelled_images", "local_folder", "random_phantoms", "shepp_logan"]

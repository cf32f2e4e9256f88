"""Generator inversion: estimate the latent vectors that explain a set of measurements."""

from sunlayer.inversion.alignment import Alignment, align
from sunlayer.inversion.search import Inversion, denoise_by_layers, invert

__all__ = ["Alignment", "Inversion", "align", "denoise_by_layers", "invert"]

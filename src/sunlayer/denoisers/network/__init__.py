"""A convolutional network that refines the estimate of another stage."""

from sunlayer.denoisers.network.fitting import fit_network_refinement
from sunlayer.denoisers.network.refinement import NetworkRefinement

__all__ = ["NetworkRefinement", "fit_network_refinement"]

"""The methods that have a forecast, and those that forecasts use as references."""

from sunlayer.denoisers.methods import METHODS

FORECAST_SPECS = {name: method.forecast for name, method in METHODS.items() if method.forecast}
"""In order of increasing complexity."""

# The methods that serve as references: the optimum for Gaussian data, the best without a network,
# the subject of the universality check, and the one on which a network's gain is measured.
LINEAR_METHOD, MIXTURE_METHOD = "linear", "mixture"
UNIVERSALITY_METHOD, NETWORK_METHOD = "skip-autoencoder", "auto"

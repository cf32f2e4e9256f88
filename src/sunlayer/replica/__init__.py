"""The skip autoencoder of Cui and Zdeborová (2023): training, learning curves and baselines.

Everything here follows that paper. Data is neither centred nor scaled, noisy data is
``sqrt(1 - delta) x + sqrt(delta) xi``, and errors are summed over coordinates. Nothing loads torch.
"""

from sunlayer.replica.autoencoder import Score, SkipAutoencoder, TrainedAutoencoder
from sunlayer.replica.baselines import (
    BinaryMixture,
    OracleError,
    oracle,
    oracle_error,
    pca,
    pca_error,
    skip_cost,
)
from sunlayer.replica.curve import ReplicaCurve, Status
from sunlayer.replica.diagnosis import CheckedTraining, train_checked
from sunlayer.replica.noise import Rescaling, corrupt, delta_of, sigma_of
from sunlayer.replica.solver import solve_replica
from sunlayer.replica.training import train_skip_autoencoder

__all__ = [
    "BinaryMixture",
    "CheckedTraining",
    "OracleError",
    "ReplicaCurve",
    "Rescaling",
    "Score",
    "SkipAutoencoder",
    "Status",
    "TrainedAutoencoder",
    "corrupt",
    "delta_of",
    "oracle",
    "oracle_error",
    "pca",
    "pca_error",
    "sigma_of",
    "skip_cost",
    "solve_replica",
    "train_checked",
    "train_skip_autoencoder",
]

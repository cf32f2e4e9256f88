"""Priors with a decoder: the spherical autoencoder, and an adversarially trained generator."""

from sunlayer.denoisers.generative.base import Generative, Generator, find_generative
from sunlayer.denoisers.generative.gan import train_gan
from sunlayer.denoisers.generative.retry import Trainer, fit_generative
from sunlayer.denoisers.generative.spherical import train_spherical
from sunlayer.denoisers.generative.training import TrainingRun, is_trainable

__all__ = [
    "Generative",
    "Generator",
    "Trainer",
    "TrainingRun",
    "find_generative",
    "fit_generative",
    "is_trainable",
    "train_gan",
    "train_spherical",
]

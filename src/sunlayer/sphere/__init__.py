"""Layers on the sphere: harmonic analysis, proved certificates, and finite realisations."""

from sunlayer.sphere import designs
from sunlayer.sphere.certification.certificate import MERITS, Certificate, rank
from sunlayer.sphere.certification.proof import certify
from sunlayer.sphere.classifier import TemplateClassifier
from sunlayer.sphere.cubature import Rule, product_rule, random_points
from sunlayer.sphere.dense import DenseLayer
from sunlayer.sphere.features import FeatureMap
from sunlayer.sphere.guarantees import NoiseBounds, noise_bounds, noiseless_recovery
from sunlayer.sphere.harmonics import gegenbauer, harmonic_basis, harmonic_dimension, log_volume
from sunlayer.sphere.layer import Layer
from sunlayer.sphere.stack import Stack

__all__ = [
    "MERITS",
    "Certificate",
    "DenseLayer",
    "FeatureMap",
    "Layer",
    "NoiseBounds",
    "Rule",
    "Stack",
    "TemplateClassifier",
    "certify",
    "designs",
    "gegenbauer",
    "harmonic_basis",
    "harmonic_dimension",
    "log_volume",
    "noise_bounds",
    "noiseless_recovery",
    "product_rule",
    "random_points",
    "rank",
]

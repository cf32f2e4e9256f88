"""Convert the header of a model file from each released format to the next.

A header is JSON. It has the fit's ``settings``, and a ``model`` tree in which each stored object is
``{"part": tag, "fields": {...}}``. The migrations use no Python class, so they never change.
"""

from collections.abc import Callable, Iterator
from typing import Any

Header = dict[str, Any]

_GENERATIVE_FIELDS_7 = {
    "centre": "latent_mean",
    "factor": "latent_cholesky",
    "misfit": "reconstruction_rmse",
    "plan": "config",
}
# Up to format 6, a file named each object by its Python class.
_FORMAT_7_TAGS = {
    "Architecture": "unet_config",
    "Autoencoder": "skip_autoencoder",
    "Blend": "weighted_ensemble",
    "ChannelScaling": "channel_scaling",
    "Clusters": "low_rank_gaussian_mixture",
    "Coarse": "downsampled",
    "ConstantRegions": "constant_regions",
    "Correlated": "correlated_noise",
    "CrossFitted": "cross_fitted",
    "CrossFittedSubspace": "cross_fitted_subspace",
    "Estimate": "estimate",
    "Gan": "gan",
    "Groups": "non_local_ridge",
    "Guard": "residual_outlier_detector",
    "ImpulseFilter": "impulse_filter",
    "LeaveOneOutPredictor": "leave_one_out_predictor",
    "LeaveOneOutShrinkage": "leave_one_out_shrinkage",
    "LevelMap": "level_map",
    "Linear": "linear",
    "LocalFilter": "sliding_dct_filter",
    "Memory": "fold_index",
    "Mixture": "mixture",
    "Model": "model",
    "NoiseModel": "noise_model",
    "Plan": "autoencoder_config",
    "PoissonGaussian": "poisson_gaussian_noise",
    "Polished": "polynomial_correction",
    "Prefilter": "prefilter",
    "Refined": "network_refinement",
    "Rescale": "rescale",
    "Scaling": "standardizer",
    "Sliding": "patchwise",
    "SphericalAutoencoder": "spherical_autoencoder",
    "Tiling": "tiling",
    "Tuning": "regularization_diagnostics",
    "Turned": "rotation_invariant_mixture",
    "Typical": "signal_statistics",
    "Uneven": "heteroscedastic_noise",
}
_FORMAT_7_FIELDS = {
    "regularization_diagnostics": {
        "rise_without": "excess_mse_weakest",
        "rise_nearby": "excess_mse_adjacent",
    },
    "estimate": {"error": "standard_error"},
    "model": {
        "own_error": "training_set_mse",
        "held_out": "validation_mse",
        "oracle": "oracle_mse",
        "memory": "fold_index",
        "typical": "signal_statistics",
        "guard": "outlier_detector",
    },
    "residual_outlier_detector": {"unit": "residual_std", "limits": "thresholds"},
    "non_local_ridge": {"colours": "channel_basis"},
    "downsampled": {"excess": "sigma_scale"},
    "patchwise": {"sides": "patch_shape", "step": "stride"},
    "gan": _GENERATIVE_FIELDS_7,
    "spherical_autoencoder": _GENERATIVE_FIELDS_7,
    "low_rank_gaussian_mixture": {"rest": "residual_variance", "axes": "components"},
    "heteroscedastic_noise": {"levels": "relative_std"},
    "poisson_gaussian_noise": {
        "floor": "intensity_offset",
        "usual": "mean_count",
        "level": "white_sigma",
    },
    "correlated_noise": {"doubt": "relative_standard_error"},
    "polynomial_correction": {"reach": "half_range", "roughness": "edge_scale"},
}
_FORMAT_8_DEFAULTS: dict[str, dict[str, Any]] = {
    "prefilter": {"stripes": None},
    "impulse_filter": {"interpolates": False, "spikes": None},
    "level_map": {"slope": None, "exponent": 1.0},
}


def _iterate_objects(node: Any) -> Iterator[dict[str, Any]]:
    """Yield each stored object of a tree."""
    if isinstance(node, dict):
        if "part" in node:
            yield node
        node = list(node.get("fields", {}).values())
    for child in node if isinstance(node, list) else ():
        yield from _iterate_objects(child)


def _migrate_to_2(header: Header) -> None:
    header["settings"]["activation"] = None


def _migrate_to_3(header: Header) -> None:
    header["model"]["fields"].update(oracle=None, own_error=None)
    for node in _iterate_objects(header["model"]):
        if node["part"] == "Autoencoder":
            node["fields"]["tuning"] = None


def _migrate_to_4(header: Header) -> None:
    header["settings"]["noise"] = "auto"
    white = {"part": "NoiseModel", "fields": {"transforms": []}}
    header["model"]["fields"].update(noise=white, patches=False)


def _migrate_to_5(header: Header) -> None:
    """Format 5 only added a class."""


def _migrate_to_6(header: Header) -> None:
    fields = dict.fromkeys(["constants", "fill_value", "scaling", "impulses", "levels"])
    prefilter = {"part": "Prefilter", "fields": {**fields, "removes_offsets": False}}
    header["model"]["fields"].update(prefilter=prefilter, preserves_flux=False)


def _migrate_to_7(header: Header) -> None:
    header["model"]["fields"]["feature_names"] = []
    for node in _iterate_objects(header["model"]):
        node["part"] = _FORMAT_7_TAGS[node["part"]]
        names = _FORMAT_7_FIELDS.get(node["part"], {})
        node["fields"] = {names.get(key, key): value for key, value in node["fields"].items()}


def _migrate_to_8(header: Header) -> None:
    """Add the fields of new kinds of noise, split the model by job, and replace flags by types."""
    model, fields = header["model"], header["model"]["fields"]
    for node in _iterate_objects(model):
        node["fields"].update(_FORMAT_8_DEFAULTS.get(node["part"], {}))

    def group_fields(tag: str, *names: str) -> dict[str, Any]:
        return {"part": tag, "fields": {name: fields.pop(name) for name in names}}

    statistics = fields["signal_statistics"]["fields"]
    statistics["center"] = statistics.pop("centre")
    if fields["sigma"] / fields["scaling"]["fields"]["scale"] < 1e-3:
        fields["stage"] = {"part": "identity", "fields": {"bypassed": fields["stage"]}}
    model["part"] = "patch_model" if fields.pop("patches") else "whole_sample_model"
    if model["part"] == "patch_model":
        del fields["fold_index"]  # it was always None
    header["settings"].update(despike=False, fill_missing=False)
    header["training_mse"] = fields.pop("training_set_mse")
    fields.update(
        schema=group_fields("input_schema", "axes", "shape", "signal_statistics", "feature_names"),
        preprocessor=group_fields(
            "preprocessor", "prefilter", "noise", "scaling", "preserves_flux"
        ),
        diagnostics=group_fields("fit_diagnostics", "optimism", "validation_mse", "oracle_mse"),
    )
    fields["preprocessor"]["fields"]["despike"] = False


_MIGRATIONS: tuple[Callable[[Header], None], ...] = (
    _migrate_to_2,
    _migrate_to_3,
    _migrate_to_4,
    _migrate_to_5,
    _migrate_to_6,
    _migrate_to_7,
    _migrate_to_8,
)
FORMAT_VERSION = len(_MIGRATIONS) + 1


def migrate_header(header: Header) -> None:
    """Convert a header, in place, from its own version to `FORMAT_VERSION`."""
    for migrate in _MIGRATIONS[int(header["version"]) - 1 :]:
        migrate(header)
    header["version"] = FORMAT_VERSION

"""Test what was optimized on SURE against a loss that does not assume Gaussian noise."""

from dataclasses import replace

from sunlayer.denoisers.ensemble import WeightedEnsemble
from sunlayer.denoisers.network import NetworkRefinement
from sunlayer.denoisers.network.fitting import VALIDATION_FOLD_COUNT
from sunlayer.training.risk import Estimate
from sunlayer.training.stage import Stage, get_children
from sunlayer.training.training_set import TrainingSet
from sunlayer.training.tree import find_nodes

MIN_VALIDATION_SAMPLES = 4  # Tuned: a standard error from fewer is too unreliable to decide on.
_VALIDATION_ELEMENTS = 2**15  # Tuned: enough to detect a gross failure, in little time.
# Tuned: the masked loss is less precise than SURE, so it overrules only by a wide margin.
_MIN_RELATIVE_GAIN, _MIN_Z_SCORE = 0.2, 4.0


def list_simpler_stages(stage: Stage) -> list[Stage]:
    """List what remains without the network, then the correction, then the ensemble weights."""
    if not (children := get_children(stage)):
        return []
    index = stage.weights.index(max(stage.weights)) if isinstance(stage, WeightedEnsemble) else 0
    return [children[index], *list_simpler_stages(children[index])]


def validate_stage(stage: Stage, training: TrainingSet) -> Stage:
    """Return `stage`, or a simpler one whose masked loss on held-out samples is clearly lower."""
    candidates = list_simpler_stages(stage)
    if not (candidates and training.noisy and training.is_gaussian):
        return stage  # nothing was optimized on SURE
    validation_indices, training_indices = training.split(VALIDATION_FOLD_COUNT)
    indices = validation_indices if find_nodes(stage, NetworkRefinement) else training_indices
    indices = indices[training.folds.cpu()[indices].argsort(stable=True)]  # few folds are faster
    if len(indices) < MIN_VALIDATION_SAMPLES:
        return stage
    training = training.with_budget(validation_elements=_VALIDATION_ELEMENTS)
    loss = replace(training, is_gaussian=False).build_risk_estimator(indices)
    assert loss.reference is not None
    # The loss takes the residual for the noise, so it is biased by part of the predictor's error.
    predictor_mse = float((loss.inputs - loss.reference).square().mean()) - loss.sigma**2
    risks = loss.evaluate_stage(stage).risks
    for candidate in candidates:
        candidate_risks = loss.evaluate_stage(candidate).risks
        gain = Estimate.from_sample_mean(risks - candidate_risks)
        margin = _MIN_RELATIVE_GAIN * max(float(risks.mean()), 2 * predictor_mse)
        if gain.value > max(margin, _MIN_Z_SCORE * gain.standard_error):
            stage, risks = candidate, candidate_risks
    return stage

"""Select reflections for data augmentation, by the validation risk of a mixture."""

from sunlayer.denoisers.mixtures.principal import fit_single_mixture
from sunlayer.samples.symmetry import Symmetry, compute_orbit, list_symmetries
from sunlayer.training.risk import compute_inlier_mask
from sunlayer.training.training_set import TrainingSet

# Tuned: each reflection doubles the cost of a fit, so it must lower the risk by this fraction. One
# fold in five validates, which leaves two samples of the smallest set.
_MIN_IMPROVEMENT, _FOLD_COUNT, _MIN_SAMPLES = 0.02, 5, 10


def find_symmetries(training: TrainingSet) -> tuple[Symmetry, ...]:
    """Add reflections greedily while they lower the risk and the orbit fits the budget."""
    if not _MIN_SAMPLES <= training.sample_count <= training.max_fit_samples // 2:
        return ()
    held_out, indices = training.split(_FOLD_COUNT)
    estimator = training.build_risk_estimator(held_out)
    max_count = max(8, training.context.budget.training_elements // 10 // training.feature_count)
    samples = training.samples[indices[:max_count]]
    selected: tuple[Symmetry, ...] = ()
    baseline = estimator.evaluate_stage(fit_single_mixture(training, samples))
    best_risks, candidates = baseline.risks, list_symmetries(samples.shape)
    for index in training.context.track(range(len(candidates)), "Symmetries"):
        symmetries = (*selected, candidates[index])
        if training.sample_count * 2 ** len(symmetries) > training.max_fit_samples:
            break
        mixture = fit_single_mixture(training, compute_orbit(samples, symmetries))
        risks, inliers = estimator.evaluate_stage(mixture).risks, compute_inlier_mask(best_risks)
        scale = max(float(best_risks[inliers].mean()), baseline.propagated_noise_variance)
        if (best_risks - risks)[inliers].mean() > _MIN_IMPROVEMENT * scale:
            selected, best_risks = symmetries, risks
    return selected

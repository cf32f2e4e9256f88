"""Jobs with several acquisitions of one signal, repeats or pairs, whose differences are noise."""

from dataclasses import dataclass, replace
from math import log

from sunlayer.errors import InputError
from sunlayer.model.fitted import FittedModel
from sunlayer.model.settings import Settings
from sunlayer.noise.differences import NoiseDifferences
from sunlayer.noise.measurement import measure_noise
from sunlayer.noise.robust.analysis import NoiseAnalysis, analyze_noise
from sunlayer.workflow.inputs.arrays import Input
from sunlayer.workflow.inputs.loading import JobInputs, RaggedInput, load_inputs
from sunlayer.workflow.inputs.pairs import Pairs
from sunlayer.workflow.inputs.repeats import Repeats

# Tuned: beyond this ratio of their levels, the input does not have the noise of the noisy examples.
_MAX_LEVEL_RATIO = 1.15


@dataclass(frozen=True)
class AcquisitionInputs(JobInputs):
    """The inputs of a job, with the differences of its repeats or pairs if it has any."""

    differences: NoiseDifferences | None = None
    is_paired: bool = False  # whether the differences are those of the examples
    notes: tuple[str, ...] = ()


def load_acquisitions(
    settings: Settings,
    noisy: Input | RaggedInput | None,
    examples: Input | RaggedInput | None,
    noisy_examples: Input | RaggedInput | None,
    noise_samples: Input | None,
    model: FittedModel | None = None,
    *,
    repeats: Repeats | None,
) -> AcquisitionInputs:
    """Extend `load_inputs`. With `repeats`, `noisy` and `settings` are those of their mean."""
    if noise_samples is not None and (repeats or noisy_examples):
        source = "the axis R" if repeats else "noisy_examples"
        raise InputError(f"noise_samples and {source} both determine the noise. Pass only one.")
    pairs = None
    differences: NoiseDifferences | None
    if noisy_examples is not None:
        if not (isinstance(examples, Input) and isinstance(noisy_examples, Input)):
            raise InputError(
                "noisy_examples requires examples, their clean partners, and both must have "
                "samples of one size."
            )
        pairs = Pairs.from_inputs(noisy_examples, examples, settings.axes)
        examples = pairs.examples
    if pairs and noisy is None and settings.sigma is None:  # the choice of a domain needs it
        settings = replace(settings, sigma=pairs.sigma or None)
    inputs = AcquisitionInputs(**vars(load_inputs(settings, noisy, examples, noise_samples, model)))
    data, is_aligned = inputs.primary, inputs.primary.domain.is_aligned
    if pairs and inputs.examples:
        differences = pairs.measure_differences(inputs.examples.layout, is_aligned=is_aligned)
        inputs = replace(inputs, differences=differences, is_paired=True, notes=(pairs.note,))
    if repeats:
        description = data.layout.describe() + repeats.describe()
        inputs = replace(inputs, data=replace(data, description=description), is_paired=False)
        if model is None and data.equalizer is None:
            differences = repeats.measure_differences(data.layout, is_aligned=is_aligned)
            inputs = replace(inputs, differences=differences)
    return inputs


def analyze_pairs(inputs: JobInputs, settings: Settings) -> NoiseAnalysis | None:
    """Return the noise of the noisy examples, for a job that has no other noisy data."""
    if (differences := _get_differences(inputs)) is None:
        return None
    if settings.noise == "auto":
        return differences.fit_analysis()
    patches = not inputs.primary.domain.is_aligned
    analysis = analyze_noise(differences.noisy, settings.noise, patches=patches)
    return NoiseAnalysis(analysis.model, analysis.level)


def refine_analysis(
    analysis: NoiseAnalysis, inputs: JobInputs, settings: Settings
) -> NoiseAnalysis:
    """Replace the `analysis` of the noisy data alone by that of the differences, if they refute it.

    The former is kept for noise that is not Gaussian, for which it has more models.
    """
    differences, data = _get_differences(inputs), inputs.primary
    is_specified = settings.noise != "auto" or data.equalizer is not None
    if differences is None or is_specified or not differences.is_gaussian:
        return analysis
    direct = differences.fit_analysis()
    if isinstance(inputs, AcquisitionInputs) and inputs.is_paired:
        own, paired = (
            measure_noise(x, direct.model).sigma for x in (data.samples, differences.noisy)
        )
        if not (own and paired and abs(log(own / paired)) < log(_MAX_LEVEL_RATIO)):
            return analysis
    if not differences.refutes(analysis, direct):
        return analysis
    prefilter = analyze_noise(
        data.samples,
        direct.model.name,
        patches=not data.domain.is_aligned,
        model=direct.model,
        template=analysis.prefilter,
    ).prefilter
    return replace(direct, prefilter=prefilter)


def _get_differences(inputs: JobInputs) -> NoiseDifferences | None:
    differences = inputs.differences if isinstance(inputs, AcquisitionInputs) else None
    return differences if differences and differences.is_informative else None

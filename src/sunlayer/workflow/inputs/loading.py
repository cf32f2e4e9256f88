"""Resolve the layouts of a job's inputs, so that they agree, and load their samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sunlayer.arrays.layout import Layout
from sunlayer.errors import InputError
from sunlayer.model.fitted import FittedModel
from sunlayer.model.model import Model
from sunlayer.model.patch_model import compute_max_patch_elements
from sunlayer.model.settings import Settings
from sunlayer.noise import WHITE
from sunlayer.noise.measurement import measure_noise
from sunlayer.samples.checks import check_feature_order, describe_shape
from sunlayer.samples.domains import PATCHES, WHOLE_SAMPLES, Domain
from sunlayer.samples.subsampling import choose_crop_shape, read_central_block
from sunlayer.training.budget import EFFORTS
from sunlayer.weighting.equalization import Measurements
from sunlayer.workflow.inputs.arrays import Input
from sunlayer.workflow.inputs.collection import Collection, resolve_input_layout
from sunlayer.workflow.inputs.layout_inference import (
    infer_layout,
    list_alternative_layouts,
    split_gray_channels,
)
from sunlayer.workflow.inputs.layout_selection import (
    MIN_IMAGE_ELEMENTS,
    LayoutCandidate,
    is_patchable,
    list_layout_candidates,
    select_clean_layout,
)
from sunlayer.workflow.inputs.noisy_layout_selection import select_noisy_layout

_MEASURED_ELEMENTS = 2**23  # Tuned: of a large input that only has its noise and error measured.


class RaggedInput(NamedTuple):
    """Images of unequal size, which are denoised in patches."""

    name: str
    members: Sequence[Input]


@dataclass(frozen=True)
class JobInputs:
    """What a job is given. It has noisy `data` or clean `examples`, or both."""

    data: Collection | None
    examples: Collection | None = None
    noise_samples: Collection | None = None
    model: FittedModel | None = None

    @property
    def primary(self) -> Collection:
        """The noisy data, or else the examples."""
        collection = self.data or self.examples
        assert collection is not None
        return collection


def load_inputs(
    settings: Settings,
    noisy: Input | RaggedInput | None,
    examples: Input | RaggedInput | None = None,
    noise_samples: Input | None = None,
    model: FittedModel | None = None,
) -> JobInputs:
    """Load by the user's axes, or to match a model or examples, or by the validation risk."""
    if examples is not None and model is not None:
        raise InputError("examples and model are mutually exclusive: a model has its own prior.")
    _check_finite(noisy, settings.axes, allow_missing=True)
    _check_finite(examples, None if noisy else settings.axes, allow_missing=True)
    _check_finite(noise_samples, None, allow_missing=False)
    data = clean = noise = None
    examples = replace(examples, sigma=None) if isinstance(examples, Input) else examples
    if noisy is not None and examples is not None:
        data, clean = _load_pair(noisy, examples, settings)
        data.check_shape(clean.sample_shape, clean.domain, clean.name)
        check_feature_order(data.feature_names, clean.feature_names, data.name)
    elif noisy is not None and model is not None:
        data, schema = _load_for_model(noisy, model.model, settings.axes), model.model.schema
        data.check_shape(schema.shape, model.model.domain, "the model's training data")
        check_feature_order(data.feature_names, schema.feature_names, data.name)
    elif noisy is not None:
        data = _load_training_data(noisy, settings, is_noisy=True)
    elif examples is not None:
        clean = _load_training_data(examples, settings, is_noisy=False)
    else:
        raise InputError(
            "A fit requires noisy data, or else clean examples and sigma; got neither."
        )
    if noise_samples is not None and (primary := data or clean):
        layout = _resolve_companion_layout(noise_samples, primary.layout, settings.axes)
        noise = noise_samples.load(layout, WHOLE_SAMPLES, _MEASURED_ELEMENTS)
        primary.check_shape(noise.sample_shape, PATCHES, noise.name)
    if clean is not None:
        clean = replace(clean.complete(), measurements=None)
    if data is not None:
        specified = None if settings.noise == "auto" else WHITE
        data = data.complete(model.model.noise if model else specified)
    return JobInputs(data, clean, noise, model)


def uses_uncertainty(settings: Settings, model: FittedModel | None) -> bool:
    """Whether a table's uncertainty columns serve as sigma, since nothing else sets the noise."""
    is_signal_dependent = model is not None and model.model.noise.has_photons
    return settings.sigma is None and settings.noise == "auto" and not is_signal_dependent


def select_domain(array: Any, layout: Layout, sigma: float | None, *, is_noisy: bool) -> Domain:
    """Select whole samples or patches, for noisy data or for clean examples and their `sigma`."""
    candidates = list_layout_candidates(layout)
    if is_noisy:
        return select_noisy_layout(array, candidates).domain
    return WHOLE_SAMPLES if sigma is None else select_clean_layout(array, candidates, sigma).domain


def resolve_member_layout(member: Input, axes: str | None) -> Layout:
    """Return the layout of one image of a ragged input. The user's `axes` may start with S."""
    if axes is not None and len(axes) == member.array.ndim + 1:
        axes = axes[1:]
    return resolve_input_layout(member.array, member.name, axes, member.labels)


def _check_finite(
    source: Input | RaggedInput | None, axes: str | None, *, allow_missing: bool
) -> None:
    if isinstance(source, Input):
        source.check_finite(_resolve_layout(source, axes), allow_missing=allow_missing)
    elif source is not None:
        for member in source.members:
            member.check_finite(resolve_member_layout(member, axes), allow_missing=allow_missing)


def _load_training_data(
    source: Input | RaggedInput, settings: Settings, *, is_noisy: bool
) -> Collection:
    if isinstance(source, RaggedInput):
        return _load_crops(source, settings.axes, _get_training_budget(settings, PATCHES))
    layout = _resolve_layout(source, settings.axes)
    if is_noisy and settings.axes is None:
        layout, domain = infer_layout(source.completed, layout, source.labels is not None)
    else:
        layout = (
            split_gray_channels(source.completed, layout, is_guess=False) if is_noisy else layout
        )
        domain = select_domain(source.completed, layout, settings.sigma, is_noisy=is_noisy)
    return source.load(layout, domain, _get_training_budget(settings, domain))


def _load_for_model(noisy: Input | RaggedInput, model: Model, axes: str | None) -> Collection:
    if isinstance(noisy, RaggedInput):
        if model.domain.is_aligned:
            raise InputError(
                f"The images in {noisy.name} differ in size, but the model takes samples of shape "
                f"{describe_shape(model.schema.shape)} only. Omit it, to learn from their patches."
            )
        return _load_crops(noisy, axes, _MEASURED_ELEMENTS)
    layout = _resolve_layout(noisy, axes, model.schema.axes)
    gray = split_gray_channels(noisy.completed, layout, is_guess=False)
    layouts = [layout, gray, *_list_alternatives(noisy, layout, axes)]
    accepted = (each for each in layouts if model.accepts(_get_real_shape(noisy, each)))
    return noisy.load(next(accepted, layout), model.domain, _MEASURED_ELEMENTS)


def _load_pair(
    noisy: Input | RaggedInput, examples: Input | RaggedInput, settings: Settings
) -> tuple[Collection, Collection]:
    if isinstance(noisy, Input) and isinstance(examples, Input):
        noisy_layout, (layout, domain) = _match_layouts(noisy, examples, settings)
        data = noisy.load(noisy_layout, domain, _MEASURED_ELEMENTS)
        return data, examples.load(layout, domain, _get_training_budget(settings, domain))

    def load_patches(source: Input | RaggedInput, max_elements: int) -> Collection:
        if isinstance(source, RaggedInput):
            return _load_crops(source, settings.axes, max_elements)
        return source.load(_resolve_layout(source, settings.axes), PATCHES, max_elements)

    budget = _get_training_budget(settings, PATCHES)
    return load_patches(noisy, _MEASURED_ELEMENTS), load_patches(examples, budget)


def _match_layouts(
    noisy: Input, examples: Input, settings: Settings
) -> tuple[Layout, LayoutCandidate]:
    """Return the layout of the noisy data, and the layout and domain of the examples."""
    axes = settings.axes
    layout = _resolve_layout(noisy, axes)
    if axes is None and noisy.labels is None and noisy.array.ndim == examples.array.ndim == 2:
        layout = infer_layout(noisy.completed, layout, False).layout
    example_layout = _resolve_companion_layout(examples, layout, axes)
    shape = example_layout.sample_shape
    if axes is None and layout.sample_shape != shape:
        others = _list_alternatives(noisy, layout, axes)
        if noisy.array.ndim == examples.array.ndim - 1 and noisy.labels is None:  # one sample
            others.insert(0, _resolve_layout(noisy, None, example_layout.roles))
        same_shape = [each for each in others if each.sample_shape == shape]
        same_rank = [each for each in (layout, *others) if len(each.sample_shape) == len(shape)]
        layout = (*same_shape, *same_rank, layout)[0]
    if layout.sample_shape != shape:
        is_image = is_patchable(shape) and prod(shape[1:]) >= MIN_IMAGE_ELEMENTS
        return layout, LayoutCandidate(example_layout, PATCHES if is_image else WHOLE_SAMPLES)
    if len(candidates := list_layout_candidates(example_layout)) == 1:
        return layout, candidates[0]
    block = read_central_block(noisy.completed)
    samples = replace(layout, shape=block.shape).to_samples(block)
    sigma = settings.sigma or float(measure_noise(samples).sigma)
    return layout, select_clean_layout(examples.completed, candidates, sigma)


def _resolve_companion_layout(companion: Input, layout: Layout, axes: str | None) -> Layout:
    """Read examples or noise samples by their file's labels, unless the user's `axes` fit too."""
    roles = layout.roles if "S" in layout.roles else "S" + layout.roles
    if axes is not None and len(roles) == companion.array.ndim:
        companion = replace(companion, labels=None)
    return _resolve_layout(companion, None, roles)


def _resolve_layout(source: Input, axes: str | None, default: str | None = None) -> Layout:
    return resolve_input_layout(source.array, source.name, axes, source.labels, default)


def _list_alternatives(source: Input, layout: Layout, axes: str | None) -> list[Layout]:
    return [] if axes is not None else list_alternative_layouts(layout, source.labels is not None)


def _get_real_shape(source: Input, layout: Layout) -> tuple[int, ...]:
    channel_count, *spatial_shape = layout.sample_shape
    return (2 * channel_count if source.array.dtype.kind == "c" else channel_count, *spatial_shape)


def _get_training_budget(settings: Settings, domain: Domain) -> int:
    """Return the number of elements to load of a training input that does not fit in memory."""
    budget = EFFORTS[settings.effort]
    if domain.is_aligned:
        return budget.reduce_memory_budget().training_elements
    return compute_max_patch_elements(budget)


def _load_crops(images: RaggedInput, axes: str | None, max_elements: int) -> Collection:
    """Return crops of one shape, from each image in proportion to its size."""
    pairs = [(member, resolve_member_layout(member, axes)) for member in images.members]
    shapes = [_get_real_shape(*pair) for pair in pairs]
    for member, shape in zip(images.members, shapes, strict=True):
        if not PATCHES.is_compatible(shape, shapes[0]):
            raise InputError(
                f"The images in {images.name} differ in their axes or channels: one has shape "
                f"{describe_shape(shapes[0])}, and {member.name} has {describe_shape(shape)}. "
                "Denoise each kind separately."
            )
    crop_shape = choose_crop_shape(sorted(shapes, key=prod)[len(shapes) // 4][1:], 2)
    total = sum(member.array.size for member in images.members)
    parts = [
        member.read_subsample(layout, 1, crop_shape, max_elements * member.array.size // total)
        for member, layout in pairs
        if min(np.subtract(layout.sample_shape[1:], crop_shape)) >= 0
    ]
    samples = np.concatenate([part.samples for part in parts])
    text = f"{len(pairs):,} images of unequal size (axes {pairs[0][1].axes})"
    return replace(
        parts[0],
        name=images.name,
        samples=samples,
        measurements=Measurements.from_arrays(samples),
        domain=PATCHES,
        description=text,
    )

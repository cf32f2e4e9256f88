"""List the plausible layouts of an array whose axes were not specified, and select one."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from sunlayer.arrays.layout import Layout
from sunlayer.denoisers.counts.layouts import read_low_counts
from sunlayer.samples.domains import PATCHES
from sunlayer.samples.subsampling import read_central_block
from sunlayer.workflow.inputs.layout_selection import (
    LayoutCandidate,
    is_patchable,
    list_layout_candidates,
)
from sunlayer.workflow.inputs.noisy_layout_selection import select_noisy_layout

# Tuned: shorter axes are taken for channels or samples, not for a signal or a volume's depth.
_MIN_SIGNAL_LENGTH, _MIN_VOLUME_DEPTH = 8, 4
_MAX_COLOR_CHANNELS = 4  # Derived: RGBA.
# Tuned: samples are ordered if their lag-1 covariance exceeds this fraction of that within a
# sample, and also this correlation plus this many standard errors.
_MIN_COVARIANCE_RATIO, _MIN_CORRELATION, _MIN_Z_SCORE = 0.6, 0.002, 4


def list_alternative_layouts(layout: Layout, is_labeled: bool) -> list[Layout]:
    """List the layouts besides `layout`: one image or volume, or a signal at each pixel."""
    roles, shape = layout.roles, layout.shape
    free_axes = [axis for axis, role in enumerate(roles) if role != "C" and shape[axis] > 1]
    sample_axes = [axis for axis in free_axes if roles[axis] == "S"]
    if (
        len(free_axes) == 2 and is_labeled and "C" not in roles
    ):  # an image or a table is unambiguous
        return []
    alternatives = []
    is_stack = len(sample_axes) == 1 and len(free_axes) in (2, 3)
    if is_stack and shape[axis := sample_axes[0]] >= _MIN_VOLUME_DEPTH:
        unused = [letter for letter in (layout.axes[axis], *"YZT") if letter not in roles + "S"]
        alternatives.append(_set_role(roles, axis, unused[0]))
    if len(free_axes) == 4:
        alternatives.append(roles.replace("Z", "S"))
    if len(free_axes) > 1:
        # A spectrum or a time series runs along the sample axis, the last axis, or the channels.
        others = "".join("C" if role == "C" else "S" for role in roles)
        for axis in sample_axes[:1] + ([] if is_labeled else free_axes[-1:]):
            if shape[axis] >= _MIN_SIGNAL_LENGTH:
                alternatives.append(
                    _set_role(others, axis, "T" if layout.axes[axis] == "T" else "X")
                )
        if roles.count("C") == 1 and shape[roles.index("C")] >= _MIN_SIGNAL_LENGTH:
            alternatives.append(_set_role("S" * len(roles), roles.index("C"), "X"))

    def choose_labels(new_roles: str) -> str:
        is_same = all(new in (old, "S") for old, new in zip(layout.axes, new_roles, strict=True))
        return layout.axes if is_labeled and is_same else new_roles

    return [Layout(choose_labels(each), shape, each) for each in alternatives if each != roles]


def split_gray_channels(array: Any, layout: Layout, *, is_guess: bool) -> Layout:
    """Treat channels as samples if they are copies of one, as in a gray image stored as RGB.

    Their noise is then a copy too, which would be taken for signal. Constant channels, such as
    alpha, are ignored. If the layout `is_guess`, a short last axis of three may hold channels.
    """
    roles, axes = layout.roles, layout.axes
    if is_guess and roles == "SYX" and layout.shape[-1] <= _MAX_COLOR_CHANNELS:
        roles = axes = "YXC"
    if roles.count("C") != 1 or not 1 < layout.shape[roles.index("C")] <= _MAX_COLOR_CHANNELS:
        return layout
    block = np.moveaxis(read_central_block(array), roles.index("C"), 0)
    planes = [plane for plane in block if plane.min() < plane.max()]
    if len(planes) < 2 or not all(np.array_equal(plane, planes[0]) for plane in planes):
        return layout
    return Layout(axes, layout.shape, roles.replace("C", "S"))


def infer_layout(array: Any, layout: Layout, is_labeled: bool) -> LayoutCandidate:
    """Return the plausible layout with the lowest leave-one-out loss."""
    if (gray := split_gray_channels(array, layout, is_guess=not is_labeled)) != layout:
        return select_noisy_layout(array, list_layout_candidates(gray))
    if (
        layout.sample_count == max(layout.shape) >= _MIN_SIGNAL_LENGTH
        and prod(layout.sample_shape) == 1
    ):
        roles = _set_role("S" * len(layout.shape), layout.shape.index(layout.sample_count), "X")
        layout = Layout(roles, layout.shape, roles)  # one column is one signal
    if is_labeled and layout.axes == "XYZ":  # NIfTI has another axis for series
        volume = replace(layout, roles="XYZ")
        if is_patchable(volume.sample_shape):
            return LayoutCandidate(volume, PATCHES)
    candidates, others = (
        list_layout_candidates(layout),
        list_alternative_layouts(layout, is_labeled),
    )
    are_volumes = len(layout.sample_shape) == 4  # as in diffusion MRI, whose series has no order
    if others and (layout.sample_count == 1 or are_volumes or _are_samples_ordered(array, layout)):
        for other in others:
            if other.sample_count > 1 or is_patchable(other.sample_shape):
                candidates += list_layout_candidates(other)
    # A spectrum image with too many channels for patches has no other way to learn a prior.
    if layout.sample_count == 1 and not is_patchable(layout.sample_shape) and "C" in layout.roles:
        candidates = candidates[1:] or candidates
    return select_noisy_layout(array, candidates)


def _set_role(roles: str, axis: int, letter: str) -> str:
    return roles[:axis] + letter + roles[axis + 1 :]


def _are_samples_ordered(array: Any, layout: Layout) -> bool:
    """Whether the data is about as smooth from sample to sample as it is within one."""
    if read_low_counts(array) is not None:  # too noisy for this test, so the risks decide
        return True
    axis = next(i for i, role in enumerate(layout.roles) if role == "S" and layout.shape[i] > 1)
    block = np.moveaxis(read_central_block(array), axis, 0).astype(float)
    low, high = np.quantile(block.ravel()[:: block.size // 2**14 | 1], [0.01, 0.99])
    block = block.clip(2 * low - high, 2 * high - low) if high > low else block  # hot pixels
    block -= block.mean(axis=0)
    views = [np.moveaxis(block, index, 0) for index in range(block.ndim) if block.shape[index] > 1]
    across, *within = (np.mean(view[1:] * view[:-1]) for view in views)
    across += np.mean(block**2) / (len(block) - 1)  # the bias from subtracting the mean
    threshold = np.mean(block**2) * (_MIN_CORRELATION + _MIN_Z_SCORE / block.size**0.5)
    return bool(across > max(threshold, _MIN_COVARIANCE_RATIO * min(within, default=0)))

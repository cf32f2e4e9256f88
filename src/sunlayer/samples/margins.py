"""Tiles that are denoised together with a margin of context."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from sunlayer.arrays.boxes import Box


class Tile(NamedTuple):
    """A box of an array, and the larger box that is denoised with it."""

    core: Box
    outer: Box

    @classmethod
    def from_core(cls, core: Box, margins: Sequence[int], shape: Sequence[int]) -> Self:
        """Add `margins` to `core`, within an array of this `shape`."""
        axes = zip(core, margins, shape, strict=True)
        return cls(core, tuple(slice(max(0, s.start - m), min(n, s.stop + m)) for s, m, n in axes))

    @property
    def inner(self) -> Box:
        """The index of the core within the outer box."""
        pairs = zip(self.core, self.outer, strict=True)
        return tuple(slice(core.start - out.start, core.stop - out.start) for core, out in pairs)

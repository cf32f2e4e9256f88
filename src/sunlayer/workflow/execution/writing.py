"""Write the result for a file. A blockwise input is denoised during the write."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer import io
from sunlayer.arrays.layout import Array
from sunlayer.model.settings import Settings
from sunlayer.noise.measurement import measure_noise
from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.samples.domains import PATCHES
from sunlayer.workflow.execution.blocks import BlockwiseDenoiser, Output
from sunlayer.workflow.execution.cluster import Cluster
from sunlayer.workflow.inputs.arrays import Input
from sunlayer.workflow.inputs.collection import Collection, resolve_input_layout
from sunlayer.workflow.inputs.loading import RaggedInput, resolve_member_layout
from sunlayer.workflow.reporting import notes
from sunlayer.workflow.results import DenoiseResult

_MEASURED_ELEMENTS = 2**20  # Tuned: of each image of unequal size, to measure its noise level on.
# Tuned: an image gets its own level beyond this relative difference plus these standard errors.
_SIGMA_RTOL, _MAX_Z_SCORE = 0.15, 4


@dataclass(frozen=True)
class ResultWriter:
    """Writes the denoised `source` to `path`."""

    path: Path
    source: io.Source | io.Album
    settings: Settings
    keep_dtype: bool
    track: ProgressCallback
    map_paths: Mapping[Output, Path] = field(default_factory=dict)  # by the field of the result

    def check_output(self, inferred: io.Layout | None, **options: Any) -> None:
        """Refuse an output that cannot be written. `options` are those of `io.check_output`."""
        if isinstance(source := self.source, io.Album):
            if self.map_paths:
                raise source.build_shape_error()
            io.check_album_output(self.path, source, **options, **self._write_options)
            return
        layout = self._get_layout(source, inferred)
        io.check_output(self.path, source, layout, **options, **self._write_options)
        for output, path in self.map_paths.items():
            io.check_map_output(
                path, source, layout, bool if output == "outlier_mask" else np.float32, **options
            )

    def write(
        self,
        result: DenoiseResult,
        noisy: Input | RaggedInput,
        data: Collection,
        cluster: Cluster,
        input_paths: Sequence[Path],
    ) -> DenoiseResult:
        """Write the result for `data`, and return it with the outliers and notes of the write."""
        if isinstance(source := self.source, io.Album):
            return self._write_ragged(source, result, cluster)
        assert isinstance(noisy, Input)
        layout, outliers, messages = self._get_layout(source, data.layout), set(result.flagged), []

        def get_values(output: Output) -> Array | io.DeferredArray:
            if not data.is_blockwise:
                return getattr(result, output)
            denoiser = BlockwiseDenoiser(
                result.fitted.model, data.layout, self.settings, data.equalizer, output
            )
            key = f"{source.data!r} {list(map(_fingerprint, input_paths))}"
            return denoiser.defer(
                replace(noisy, array=source.data), key, outliers, cluster, self.track
            )

        for output, path in self.map_paths.items():  # first, since the data may replace its input
            messages += io.write_map(path, get_values(output), source, layout)
        messages += io.write(self.path, get_values("data"), source, layout, **self._write_options)
        return replace(result, flagged=sorted(outliers)).with_notes(*messages)

    @property
    def _write_options(self) -> dict[str, Any]:
        return {"keep_dtype": self.keep_dtype, "fill_missing": self.settings.fill_missing}

    def _get_layout(self, source: io.Source, inferred: io.Layout | None) -> io.Layout:
        """Return the layout of the user's axes or the file's labels, or else the inferred one."""
        if inferred is None or source.axes or self.settings.axes:
            return resolve_input_layout(
                source.data, str(source.path), self.settings.axes, source.axes
            )
        return inferred

    def _write_ragged(
        self, images: io.Album, result: DenoiseResult, cluster: Cluster
    ) -> DenoiseResult:
        """Denoise images of unequal size one by one, each at its own level if that differs."""
        shared = result.fitted.model
        outliers: list[set[int]] = []
        adapted_indices = []

        def generate_results() -> Iterator[io.DeferredArray]:
            for index in self.track(range(len(images.sources)), "Denoising"):
                source, model = images.sources[index], shared
                member = Input(str(source.path), source.data, source.axes)
                layout = resolve_member_layout(member, self.settings.axes)
                if self.settings.sigma is None and shared.removes_noise:
                    samples = member.load(layout, PATCHES, _MEASURED_ELEMENTS).complete().samples
                    prefiltered = shared.preprocessor.prefilter.transform(samples)
                    level = measure_noise(prefiltered, shared.noise)
                    tolerance = _SIGMA_RTOL * shared.sigma + _MAX_Z_SCORE * level.standard_error
                    if abs(level.sigma - shared.sigma) > tolerance:
                        model = shared.adapt_to_sigma(level.sigma, samples)
                        adapted_indices.append(index)
                outliers.append(set())
                denoiser = BlockwiseDenoiser(model, layout, self.settings)
                yield denoiser.defer(member, "", outliers[-1], cluster, ignore_progress)

        messages = io.write_album(self.path, generate_results(), images, **self._write_options)
        if adapted_indices:
            messages.append(notes.describe_individual_levels(len(adapted_indices)))
        flagged = [index for index, indices in enumerate(outliers) if indices]
        return replace(result, flagged=flagged).with_notes(*messages)


def _fingerprint(path: Path) -> str:
    """Return text that changes with any write to a file, or to the files of a directory."""
    stats = [file.stat() for file in (path, *path.rglob("*")) if file.is_file()]
    return f"{path.resolve()} {sum(s.st_size for s in stats)} {max(s.st_mtime_ns for s in stats)}"

"""Take the data columns out of a pandas DataFrame, and put a result back in their positions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io.formats.table.columns import find_auxiliary_columns
from sunlayer.io.formats.table.label_detection import impute_missing
from sunlayer.io.formats.table.long_format import LongLayout, find_long_layout
from sunlayer.io.formats.table.uncertainty import read_uncertainty


@dataclass(frozen=True, eq=False)
class FrameColumns:
    """The columns of a DataFrame that are data, and not text, coordinates or uncertainties."""

    frame: Any
    values: Array
    positions: list[int]
    long_layout: LongLayout | None
    uncertainty: Array | None  # the standard deviation of each of `values`

    @classmethod
    def from_frame(cls, frame: Any, name: str, *, may_reshape: bool) -> Self:
        """Select the columns. If `may_reshape`, a table in long format becomes spectra or a map."""
        numeric = [index for index, dtype in enumerate(frame.dtypes) if dtype.kind in "iufc"]
        if not numeric:
            raise InputError(
                f"{name} has no column of numbers; its dtypes are {frame.dtypes.unique()}."
            )
        block = frame.iloc[:, numeric]
        dtype = np.result_type(*{getattr(each, "numpy_dtype", each) for each in block.dtypes})
        if block.isna().any(axis=None):
            values = block.to_numpy(np.result_type(dtype, np.float32), na_value=np.nan)
        else:
            values = block.to_numpy(dtype)
        headings = np.array(list(map(str, block.columns)))
        is_label, is_uncertainty = find_auxiliary_columns(
            impute_missing(values.real), headings.tolist()
        )
        data_columns = np.flatnonzero(~is_label).tolist()
        sigma = read_uncertainty(values.real, headings.tolist(), data_columns, is_uncertainty)
        others = sorted({*range(frame.shape[1])} - {*numeric})
        text_keys = (frame.iloc[:, index].astype(str).tolist() for index in others)
        is_key = is_label & ~is_uncertainty
        keys, layout = values[:, is_key].real, None
        if may_reshape and not np.isnan(keys).any():
            layout = find_long_layout(keys, headings[is_key].tolist(), len(data_columns), text_keys)
        values = values[:, ~is_label] if is_label.any() else values
        positions = np.compress(~is_label, numeric).tolist()
        if layout:
            values = layout.to_array(values)
            sigma = None if sigma is None else layout.to_array(sigma, sigma.max())
        return cls(frame, values, positions, layout, sigma)

    @property
    def names(self) -> tuple[str, ...]:
        """The labels of the data columns, if those are the array's columns."""
        return () if self.long_layout else tuple(map(str, self.frame.columns[self.positions]))

    def list_notes(self) -> list[str]:
        """Return a note on the columns that are not denoised."""
        others = self.frame.columns.delete(self.positions).tolist()
        return [f"The columns {others} are labels, and were not changed."] if others else []

    def wrap(self, result: Array) -> Any:
        """Return the frame with `result` in its data columns. Nullable types stay nullable."""
        import pandas as pd

        frame, positions = self.frame, self.positions
        values = self.long_layout.to_columns(result) if self.long_layout else result
        denoised = pd.DataFrame(values, frame.index, positions)
        nullable = [i for i in positions if not isinstance(frame.dtypes.iloc[i], np.dtype)]
        if nullable:
            denoised = denoised.astype(dict.fromkeys(nullable, values.dtype.name.capitalize()))
        others = frame.set_axis(range(frame.shape[1]), axis=1).drop(columns=positions)
        combined = pd.concat([denoised, others], axis=1).sort_index(axis=1)
        return combined.set_axis(frame.columns, axis=1).__finalize__(frame)

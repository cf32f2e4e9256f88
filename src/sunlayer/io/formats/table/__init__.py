"""Tables of numbers with titles, headers and labels: delimited text and .xlsx workbooks.

`records` and `workbook` give a `Table` of records. `region` locates the numeric block, `body`
parses it, and `labels` and `columns` exclude what is not data. `writing` replaces only data cells.
"""

from sunlayer.io.format import Format
from sunlayer.io.formats.table import reading, writing
from sunlayer.io.formats.table.reading import TableMetadata, squeeze_signal

__all__ = ["TEXT", "WORKBOOK", "squeeze_signal"]

TEXT = Format(
    ".csv, .tsv, .txt, .dat, .dpt",
    r"\.(csv|tsv|tab|txt|dat|dpt|asc|prn|xye?)",
    reading.decode_text,
    writing.plan_text,
    options=("header_rows", "id_columns"),
    header_type=TableMetadata,
    stores=("coordinates",),
)
WORKBOOK = Format(
    extensions=".xlsx",
    pattern=r"\.xlsx",
    decode=reading.decode_workbook,
    plan=writing.plan_workbook,
    options=("dataset", "header_rows", "id_columns"),
    extra="excel",
    header_type=TableMetadata,
    stores=("coordinates",),
)

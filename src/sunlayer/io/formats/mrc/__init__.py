"""MRC2014 maps and stacks, plain or gzipped.

mrcfile supplies the header's layout. The data goes through `streams`, which validates the
declared size before it allocates.
"""

from sunlayer.io.format import Format
from sunlayer.io.formats.mrc.header import Header
from sunlayer.io.formats.mrc.reading import decode
from sunlayer.io.formats.mrc.writing import plan

FORMAT = Format(
    extensions=".mrc, .mrcs, .map, .rec, .st, .ali",
    pattern=r"\.(mrcs?|map|rec|st|(pre)?ali)(\.gz)?",
    decode=decode,
    plan=plan,
    large=True,
    header_type=Header,
    stores=("steps",),
)

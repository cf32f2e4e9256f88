"""TIFF files: plain, ImageJ and OME, and the vendor dialects that tifffile reads."""

from sunlayer.io.format import CALIBRATION, Format
from sunlayer.io.formats.tiff.metadata import Header
from sunlayer.io.formats.tiff.reading import decode
from sunlayer.io.formats.tiff.writing import has_separate_series, plan
from sunlayer.io.output import Output


class _TiffFormat(Format):
    def prepare_output(self, output: Output) -> Output:
        return output if has_separate_series(output) else super().prepare_output(output)


FORMAT = _TiffFormat(
    extensions=".tif, .lsm",
    pattern=r"\.(tiff?|btf|lsm)",
    decode=decode,
    plan=plan,
    large=True,
    header_type=Header,
    stores=(*CALIBRATION, "palette"),
)

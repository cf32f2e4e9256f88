"""HDF5, and the formats built on it: NeXus, HDF-EOS5, netCDF-4, EMD and HyperSpy's."""

from sunlayer.io.format import CALIBRATION, Format
from sunlayer.io.formats.hdf5.reading import Header, decode
from sunlayer.io.formats.hdf5.writing import plan

FORMAT = Format(
    extensions=".h5, .nxs, .nc, .emd, .hspy",
    pattern=r"\.(h5|hdf5?|he5|nxs|nx5|nc4?|emd|hspy)",
    decode=decode,
    plan=plan,
    options=("dataset",),
    large=True,
    extra="hdf5",
    header_type=Header,
    stores=CALIBRATION,
)

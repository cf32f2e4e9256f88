"""FITS, checked by astropy, also on the files that astropy is distributed with."""

import gzip
from pathlib import Path

import pytest
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError

SAMPLES = Path(fits.__file__).parent / "tests/data"


@pytest.mark.parametrize("keep_dtype", [False, True])
@pytest.mark.parametrize(
    ("name", "index"),
    [
        *(("arange.fits", 0), ("blank.fits", 0), ("scale.fits", 0), ("checksum.fits", 0)),
        *(("comp.fits", 1), ("compressed_float_bzero.fits", 1), ("o4sp040b0_raw.fits", 4)),
    ],
)
def test_astropy_samples_round_trip(convert, check_lazy, tmp_path, name, index, keep_dtype):
    options = io.ReadOptions("sci4" if index == 4 else None)
    source, path = io.read(SAMPLES / name, options), tmp_path / name
    check_lazy(SAMPLES / name, source.data, options)
    layout = io.resolve_layout(source.data.shape, labels=source.axes)
    io.write(path, source.data, source, layout, keep_dtype=keep_dtype)
    with fits.open(SAMPLES / name) as old, fits.open(path, checksum=True) as new:
        new.verify("exception")
        assert_allclose(source.data, old[index].data, rtol=1e-6)
        assert_allclose(new[index].data, old[index].data, rtol=1e-6)
        assert len(new) == len(old)
        for other in set(range(len(old))) - {index}:
            assert fits.HDUDiff(old[other], new[other]).identical


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
def test_cube_preserves_its_wcs_and_extensions(convert, make_values, tmp_path, name):
    wcs = WCS(naxis=3)
    wcs.wcs.ctype, wcs.wcs.cunit = ["RA---TAN", "DEC--TAN", "WAVE"], ["deg", "deg", "m"]
    wcs.wcs.crval, wcs.wcs.cdelt, wcs.wcs.crpix = [10, 20, 5e-7], [-1e-4, 1e-4, 1e-10], [3, 3, 2]
    hdus = [fits.PrimaryHDU(), fits.ImageHDU(make_values((9, 6, 7), "u2"), wcs.to_header(), "SCI")]
    fits.HDUList([*hdus, fits.ImageHDU(make_values((9, 6, 7)), name="ERR")]).writeto(
        tmp_path / name
    )
    reloaded, _ = convert(tmp_path / name, "out-" + name, result=make_values((9, 6, 7)) - 5)
    assert reloaded.axes == "CYX"
    assert_allclose(
        reloaded.geometry.coordinates[-3].values, wcs.spectral.pixel_to_world_values(range(9))
    )
    with fits.open(reloaded.path) as written:
        assert_array_equal(written["SCI"].data, make_values((9, 6, 7)) - 5)
        assert_array_equal(written["ERR"].data, make_values((9, 6, 7)))
        assert WCS(written["SCI"].header).wcs.compare(WCS(hdus[1].header).wcs)
    if name.endswith(".gz"):
        assert len(gzip.decompress(reloaded.path.read_bytes())) % 2880 == 0


def test_binary_table_is_rejected():
    with pytest.raises(InputError, match="no array of numbers"):
        io.read(SAMPLES / "btable.fits")

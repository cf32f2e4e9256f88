import mrcfile
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError

GREY_OPTIONS = {"photometric": "minisblack"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.tif"


def write_pages(path, pages, **options):
    with tifffile.TiffWriter(path) as tif:
        for page in pages:
            tif.write(page, **options)


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((3, 32, 32), GREY_OPTIONS, "SYX"),
        ((3, 32, 32), {"photometric": "rgb", "planarconfig": "separate"}, "CYX"),
        ((32, 32, 3), {"photometric": "rgb"}, "YXC"),
        ((5, 6, 7), {"compression": "lzw", "byteorder": ">", "metadata": None}, "SYX"),
        ((5, 2, 6, 7), GREY_OPTIONS, None),
        ((2, 5, 2, 6, 7), {"imagej": True, "metadata": {"axes": "TZCYX"}}, "TZCYX"),
        ((5, 6, 7), {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}, "TYX"),
        ((2, 5, 6, 7), {"ome": True, "metadata": {"axes": "CZYX"}}, "CZYX"),
        ((2, 6, 7, 3), {"ome": True, "photometric": "rgb", "metadata": {"axes": "CYXS"}}, "CYXC"),
    ],
)
def test_labels_dialect_and_all_bits_are_preserved(
    convert, make_values, path, shape, options, axes
):
    data = make_values(shape, "u2", maximum=65535)
    tifffile.imwrite(path, data, **options)
    source, (reloaded, _) = io.read(path), convert(path, "out.tif")
    assert_array_equal(source.data, data, strict=True)
    assert source.axes == axes
    assert_array_equal(tifffile.imread(reloaded.path), data.astype("f4"), strict=True)
    assert (reloaded.axes, reloaded.format) == (axes or "SCYX", source.format)


def test_axes_option_overrides_file_labels(convert, make_values, path):
    tifffile.imwrite(path, make_values((5, 6, 7)), imagej=True)  # calls the first axis channels
    assert convert(path, "out.tif", axes="SYX")[0].axes == "ZYX"


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_written_one_by_one_are_a_stack(make_values, path, metadata):
    write_pages(path, make_values((4, 6, 7)), metadata=metadata)
    source = io.read(path)
    assert_array_equal(source.data, make_values((4, 6, 7)))
    assert source.axes == "SYX"


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize(
    "mismatched_page", [np.ones((4, 4), "u1"), np.ones((9, 8), "u1"), np.ones((8, 8))]
)
def test_one_unequal_page_is_rejected(path, metadata, mismatched_page):
    pages = [np.ones((8, 8), "u1")] * 12
    write_pages(path, [*pages[:4], mismatched_page, *pages[4:]], metadata=metadata)
    with pytest.raises(InputError, match=r"in\.tif holds pages of unequal size"):
        io.read(path)


def test_pages_that_the_metadata_omits_are_rejected(make_values, path):
    tifffile.imwrite(path, make_values((2, 6, 7)), imagej=True)
    tifffile.imwrite(path, make_values((3, 3)), append="force", metadata=None)
    with pytest.raises(InputError, match="3 pages"):
        io.read(path)


def test_preview_page_is_skipped_with_a_note(convert, make_values, path):
    tifffile.imwrite(path, make_values((6, 7)), metadata=None)
    tifffile.imwrite(path, make_values((2, 2)), append=True, metadata=None, subfiletype=1)
    reloaded, notes = convert(path, "out.tif")
    assert_array_equal(reloaded.data, make_values((6, 7)))
    assert "previews" in notes[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
        {"metadata": None},
        {"metadata": None, "compression": "lzw"},
        {"compression": "jpeg"},
    ],
)
def test_truncated_stack_is_rejected(make_values, path, options):
    tifffile.imwrite(path, make_values((5, 16, 16), "u1"), **options)
    content = path.read_bytes()
    for size in range(10, len(content) - 40, 97):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"in\.tif is truncated"):
            io.read(path)


def test_imagej_lookup_table_does_not_change_values(make_values, path):
    colormap = np.zeros((3, 256), "u2")
    colormap[1] = np.arange(256) * 256
    tifffile.imwrite(path, make_values((6, 7), "u1"), imagej=True, colormap=colormap)
    assert_array_equal(io.read(path).data, make_values((6, 7), "u1"))


def test_imagej_calibration_is_preserved(convert, make_values, path):
    metadata = {"spacing": 2.5, "unit": "\\u00B5m", "finterval": 0.25, "tunit": "min", "xorigin": 3}
    options = {"imagej": True, "resolution": (4, 5), "metadata": {"axes": "TZYX", **metadata}}
    tifffile.imwrite(path, make_values((2, 5, 6, 7)), **options)
    with tifffile.TiffFile(convert(path, "out.tif")[0].path) as tif:
        assert metadata.items() <= tif.imagej_metadata.items()
        assert tif.pages[0].resolution == (4, 5)
    steps = {"X": (0.25, "µm"), "Y": (0.2, "µm"), "Z": (2.5, "µm"), "T": (0.25, "min")}
    assert convert(path, "out.ome.tif")[0].geometry.steps == steps
    with mrcfile.open(convert(path, "out.mrc")[0].path) as mrc:
        assert mrc.voxel_size.tolist() == (2500, 2000, 25000)


def test_imagej_colour_preserves_its_calibration_as_float(convert, make_values, path):
    metadata = {"axes": "ZYXS", "unit": "um", "spacing": 3}
    tifffile.imwrite(path, make_values((2, 6, 7, 3), "u1"), imagej=True, metadata=metadata)
    reloaded, _ = convert(path, "out.tif")
    assert (reloaded.axes, reloaded.format, reloaded.geometry.steps["Z"]) == (
        "ZYXC",
        "OME-TIFF",
        (3, "µm"),
    )


def test_ome_sizes_and_channel_names_are_preserved(convert, make_values, path):
    sizes = {"PhysicalSizeX": 65.0, "PhysicalSizeXUnit": "nm", "PhysicalSizeZ": 0.3}
    names = ["<script>", "GFP ü"]
    metadata = {"axes": "CZYX", "Channel": {"Name": names}, **sizes}
    tifffile.imwrite(path, make_values((2, 5, 6, 7)), ome=True, metadata=metadata)
    with tifffile.TiffFile(convert(path, "out.tif")[0].path) as tif:
        pixels = tifffile.xml2dict(tif.ome_metadata)["OME"]["Image"]["Pixels"]
    assert sizes.items() <= pixels.items()
    assert [channel["Name"] for channel in pixels["Channel"]] == names


def test_plain_resolution_is_preserved(convert, make_values, path):
    tifffile.imwrite(path, make_values((6, 7)), resolution=(300, 150), resolutionunit="inch")
    with tifffile.TiffFile(convert(path, "out.tif")[0].path) as tif:
        assert (tif.pages[0].resolution, tif.pages[0].resolutionunit) == ((300, 150), 2)


def test_inverted_grey_scale_is_preserved(convert, make_values, path):
    tifffile.imwrite(path, make_values((6, 7), "u1"), photometric="miniswhite")
    with tifffile.TiffFile(convert(path, "out.tif")[0].path) as tif:
        assert tif.pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE
        assert_array_equal(tif.asarray(), make_values((6, 7), "u1"))

"""Lazy inputs, and results that are written in blocks."""

import pickle
import resource
import tracemalloc

import mrcfile
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.chunked import raw

pytestmark = pytest.mark.usefixtures("force_lazy")

GREY_OPTIONS = {"photometric": "minisblack"}
OUTPUT_NAMES = [
    "o.npy",
    "o.idx",
    "o.mrc",
    "o.tif",
    "o.ome.tif",
    "o",
    "o.nii",
    "o.npz",
    "o.h5",
    "o.zarr",
]


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_written_files_are_read_lazily(convert, save_npy, make_values, check_lazy, name):
    data = make_values((9, 12, 11))
    check_lazy(convert(save_npy(data), name)[0].path, data)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("gap", "buffer_bytes"), [(0, 64), (40, 300), (2**13, 2**23)])
def test_raw_read_is_independent_of_buffer_limits(
    save_npy, make_values, check_lazy, monkeypatch, order, gap, buffer_bytes
):
    monkeypatch.setattr(raw, "_MAX_GAP_BYTES", gap)
    monkeypatch.setattr(raw, "_MAX_BUFFER_BYTES", buffer_bytes)
    data = np.asarray(make_values((5, 1, 6, 7, 3), ">i2"), order=order)
    check_lazy(save_npy(data), data)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 3, 20, 21), {"imagej": True, "truncate": True, "byteorder": ">"}),
        ((5, 20, 21), {"bigtiff": True, "metadata": None}),
        ((5, 20, 21), {"compression": "lzw", "predictor": True, "rowsperstrip": 3}),
        ((5, 20, 21), {"compression": "zlib", "metadata": None, "byteorder": ">"}),
        ((2, 1, 3, 40, 37), {"tile": (16, 16), **GREY_OPTIONS}),
        ((6, 40, 37), {"tile": (4, 16, 16), "volumetric": True, "compression": "zlib"}),
        ((2, 5, 20, 21), {"ome": True, "compression": "zlib"}),
        ((40, 37, 3), {"photometric": "rgb", "tile": (16, 32), "compression": "zstd"}),
        ((2, 3, 20, 21), {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw"}),
        ((2, 40, 37, 3), {"photometric": "rgb", "compression": "jpeg", "rowsperstrip": 16}),
    ],
)
def test_tiff_layouts(make_values, check_lazy, tmp_path, shape, options):
    path = tmp_path / "in.tif"
    tifffile.imwrite(path, make_values(shape, "u1" if 3 in shape[-1:] else "u2"), **options)
    check_lazy(path, tifffile.imread(path))


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("has_irregular_offsets", [False, True])
def test_tiff_pages_written_one_by_one(
    make_values, check_lazy, tmp_path, metadata, has_irregular_offsets
):
    data = make_values((6, 8, 9))
    with tifffile.TiffWriter(tmp_path / "in.tif") as tif:
        for index, page in enumerate(data):
            tif.write(page, metadata=metadata, software="x" * 40 * index * has_irregular_offsets)
    check_lazy(tmp_path / "in.tif", data)


def test_read_parses_only_its_own_pages(make_values, tmp_path, monkeypatch):
    data = make_values((300, 4, 5))
    tifffile.imwrite(tmp_path / "in.tif", data, compression="zlib", metadata=None)
    lazy, parsed, original = io.open_input(tmp_path / "in.tif").data, [], tifffile.TiffPage.__init__
    monkeypatch.setattr(
        tifffile.TiffPage, "__init__", lambda *a, **k: parsed.append(1) or original(*a, **k)
    )
    assert_array_equal(lazy[298:, :, :], data[298:])
    assert len(parsed) == 2


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"photometric": "rgb"}])
def test_uniform_pages_share_one_keyframe(make_values, tmp_path, monkeypatch, options):
    data, parsed, original = make_values((100, 5, 6, 3), "u1"), [], tifffile.TiffPage.__init__
    data = data if "photometric" in options else data[..., 0]
    tifffile.imwrite(tmp_path / "in.tif", data, metadata=None, rowsperstrip=2, **options)
    monkeypatch.setattr(
        tifffile.TiffPage, "__init__", lambda *a, **k: parsed.append(1) or original(*a, **k)
    )
    assert_array_equal(io.read(tmp_path / "in.tif").data, data)
    assert len(parsed) <= 4


def test_pages_that_differ_only_in_type_or_compression(make_values, check_lazy, tmp_path):
    data = make_values((4, 130, 130), "u2")
    with tifffile.TiffWriter(tmp_path / "in.tif") as tif:
        for page, compression in zip(data, [None, "zlib", None, "lzw"], strict=True):
            tif.write(page, metadata=None, compression=compression)
    check_lazy(tmp_path / "in.tif", data)
    tifffile.imwrite(tmp_path / "in.tif", data[0].view("i2"), metadata=None, append=True)
    with pytest.raises(InputError, match=r"uint16.*and int16"):
        io.read(tmp_path / "in.tif")


def test_directory_of_png_files(convert, make_values, check_lazy, tmp_path):
    import imagecodecs

    data = make_values((4, 6, 7), "u2")
    (tmp_path / "in").mkdir()
    for index, image in enumerate(data):
        (tmp_path / f"in/{index}.png").write_bytes(imagecodecs.png_encode(image))
    check_lazy(tmp_path / "in", data)


@pytest.mark.parametrize("order", "CF")
def test_strided_read_has_bounded_memory(tmp_path, order):
    shape = (1000, 300, 300)
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", shape, order == "F")
    lazy = io.open_input(tmp_path / "a.npy").data
    tracemalloc.start()
    try:
        assert not lazy[:, 7:9, :][:, :, 0].any()
        assert not lazy[:, :, 7:9].any()
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_only_lazy_inputs_may_exceed_max_elements(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", (2**16, 2**16))
    source = io.open_input(tmp_path / "a.npy")
    assert source.data[-1:, -3:].tolist() == [[0, 0, 0]]
    with pytest.raises(InputError, match="2,147,483,648"):
        io.read(tmp_path / "a.npy")
    layout = io.resolve_layout(source.data.shape, "YX")
    with pytest.raises(InputError, match=r"o\.png cannot hold.*2,147,483,648"):
        io.check_output(tmp_path / "o.png", source, layout, overwrite=False)


def test_small_and_gzipped_inputs_are_in_memory(convert, save_npy, make_values, monkeypatch):
    path = save_npy(make_values((5, 6, 7)))
    assert isinstance(io.open_input(convert(path, "o.mrc.gz")[0].path).data, np.ndarray)
    monkeypatch.setattr(limits, "IN_MEMORY", 210)
    assert isinstance(io.open_input(path).data, np.ndarray)


def test_lazy_array_uses_absolute_path_and_detects_truncation(save_npy, make_values, monkeypatch):
    path = save_npy(make_values((5, 6)))
    monkeypatch.chdir(path.parent)
    lazy = pickle.loads(pickle.dumps(io.open_input(path.name).data))
    monkeypatch.chdir("/")
    assert_array_equal(lazy[:, :], make_values((5, 6)))
    with pytest.raises(IndexError):
        lazy[::2, :]
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match=r"in\.npy is truncated"):
        lazy[:, :]


@pytest.mark.parametrize("name", [*OUTPUT_NAMES, "o.mrc.gz", "o-ubyte", "o.nii.gz", "o.ome.zarr"])
def test_blockwise_write_matches_array_write(
    convert, save_npy, make_values, make_deferred, tmp_path, name
):
    data = make_values((9, 12, 11))
    result, source = data - 5, io.open_input(save_npy(data))
    expected, notes = convert(source.path, "whole-" + name, result=result)
    layout = io.resolve_layout(data.shape)
    io.check_output(tmp_path / name, source, layout, overwrite=False)
    assert io.write(tmp_path / name, make_deferred(result, (4, 5, 6)), source, layout) == notes
    assert_array_equal(io.read(tmp_path / name).data, expected.data, strict=True)
    assert not list(tmp_path.rglob(".partial*"))
    if ".mrc" in name:
        with mrcfile.open(tmp_path / name) as mrc:
            actual = [mrc.header[key] for key in ("dmin", "dmax", "dmean", "rms")]
        assert actual == pytest.approx([result.min(), result.max(), result.mean(), result.std()])


def test_blocks_are_assembled_for_png(save_npy, make_values, make_deferred, tmp_path):
    data = make_values((20, 30))
    source, layout = io.open_input(save_npy(data)), io.resolve_layout(data.shape, "YX")
    io.write(tmp_path / "o.png", make_deferred(data, (8, 8)), source, layout)
    assert_array_equal(io.read(tmp_path / "o.png").data, np.rint(data))
    with pytest.raises(InputError, match="cannot represent"):
        io.check_output(
            tmp_path / "p.png", io.open_input(save_npy(data / 200)), layout, overwrite=False
        )


def test_missing_block_leaves_no_output(save_npy, make_values, tmp_path):
    data = make_values((4, 5))
    incomplete = io.DeferredArray(data.shape, (2, 5), "", lambda done: iter([(0, data[:2], None)]))
    with pytest.raises(ValueError, match="Block 1"):
        io.write(
            tmp_path / "o.npy",
            incomplete,
            io.open_input(save_npy(data)),
            io.resolve_layout(data.shape),
        )
    assert [file.name for file in tmp_path.iterdir()] == ["in.npy"]


@pytest.mark.parametrize("name", [*OUTPUT_NAMES, "o.mrc.gz", "o.ome.zarr"])
def test_full_disk_is_reported(save_npy, make_values, make_deferred, tmp_path, name):
    data = make_values((2, 200, 200))
    source, layout = io.open_input(save_npy(data)), io.resolve_layout(data.shape)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    try:
        with pytest.raises(InputError, match=f"Cannot write .*{name}"):
            io.write(tmp_path / name, make_deferred(data, (1, 200, 200)), source, layout)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [file.name for file in tmp_path.iterdir()] == ["in.npy"]

"""Images of unequal size."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from sunlayer import io
from sunlayer.errors import InputError
from sunlayer.io import limits


@pytest.fixture
def images(make_values):
    return {
        "a2.png": make_values((6, 7), "u1"),
        "a10.tif": make_values((9, 8), "u2"),
        "b.bmp": make_values((5, 4, 3), "u1"),
    }


@pytest.fixture
def directory(images, tmp_path):
    (tmp_path / "in").mkdir()
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / "in" / name)
    return tmp_path / "in"


@pytest.mark.parametrize(("max_elements", "kind"), [(174, np.ndarray), (173, io.LazyArray)])
@pytest.mark.parametrize("name", ["out", "out.tif"])
def test_directory_round_trip(directory, images, tmp_path, monkeypatch, max_elements, kind, name):
    monkeypatch.setattr(limits, "IN_MEMORY", max_elements)
    album = io.open_input(directory)
    assert all(isinstance(source.data, kind) for source in album.sources)
    io.check_album_output(tmp_path / name, album, overwrite=False)
    io.write_album(tmp_path / name, (np.asarray(s.data) + 1.0 for s in album.sources), album)
    reloaded = io.open_input(tmp_path / name).sources
    assert [source.axes for source in reloaded] == ["YX", "YX", "YXC"]
    for source, (file, image) in zip(reloaded, images.items(), strict=True):
        assert_array_equal(source.data, image + 1)
        assert isinstance(source.data, kind)
        assert source.path.name == (file if name == "out" else name)


@pytest.mark.parametrize("max_elements", [0, 2**26])
@pytest.mark.parametrize("name", ["out", "out.tif"])
def test_all_tiff_pages_are_written(data_dir, tmp_path, monkeypatch, max_elements, name):
    monkeypatch.setattr(limits, "IN_MEMORY", max_elements)
    album = io.open_input(data_dir / "formats_tiff/shapes_multi_size.tif")
    io.write_album(tmp_path / name, (np.asarray(source.data) for source in album.sources), album)
    with tifffile.TiffFile(album.path) as tif:
        for page, source in zip(tif.pages, io.open_input(tmp_path / name).sources, strict=True):
            assert_array_equal(source.data, page.asarray())


@pytest.mark.parametrize(("name", "message"), [("o.npy", "differ in size"), ("in", "an input")])
def test_invalid_output_is_rejected(directory, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        io.check_album_output(tmp_path / name, io.open_input(directory), overwrite=False)


@pytest.mark.parametrize("name", ["out", "out.tif"])
def test_missing_results_leave_no_output(directory, images, tmp_path, name):
    with pytest.raises(ValueError, match="zip"):
        io.write_album(tmp_path / name, [images["a2.png"]], io.open_input(directory))
    assert list(tmp_path.iterdir()) == [directory]


def test_each_ome_image_has_its_own_geometry(make_values, tmp_path):
    with tifffile.TiffWriter(tmp_path / "in.ome.tif") as tif:
        for length in (6, 8):
            tif.write(make_values((length, length)), metadata={"PhysicalSizeX": length / 4})
    sources = io.open_input(tmp_path / "in.ome.tif").sources
    assert [source.geometry.steps["X"].value for source in sources] == [1.5, 2]


def test_album_output_does_not_replace_a_member(tmp_path):
    for index in range(2):
        tifffile.imwrite(tmp_path / f"{index}.tif", np.ones((5 + index, 6), "f4"))
    album = io.open_input(tmp_path)
    io.check_album_output(tmp_path, album, overwrite=True)
    with pytest.raises(InputError, match="destroy the input"):
        io.check_album_output(tmp_path / "0.tif", album, overwrite=True)

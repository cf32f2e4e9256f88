from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from sunlayer import io
from sunlayer.errors import InputError

NAMES = ["a1.png", "A2.PNG", "a9.bmp", "a10.png"]


@pytest.fixture
def directory(tmp_path):
    path = tmp_path / "in"
    (path / "sub.png").mkdir(parents=True)
    (path / "notes.txt").write_text("text")
    (path / "._a1.png").write_text("resource fork")
    for level, name in enumerate(NAMES):
        Image.new("L", (7, 6), level).save(path / name)
    return path


def snapshot_directory(directory):
    return {file.name: file.is_file() and file.read_bytes() for file in directory.iterdir()}


def test_natural_order_file_names_and_total_clip_count(convert, directory):
    source = io.read(directory)
    assert (source.data[:, 0, 0].tolist(), source.axes) == ([0, 1, 2, 3], "SYX")
    reloaded, notes = convert(directory, "out", result=source.data - np.float32(1.75))
    assert set(snapshot_directory(reloaded.path)) == set(NAMES)
    assert reloaded.data[:, 0, 0].tolist() == [0, 0, 0, 1]
    assert len(notes) == 1
    assert "84 of 168 were clipped" in notes[0]


def test_mixed_formats_round_trip(convert, directory):
    Image.new("L", (7, 6), 4).save(directory / "a11.TIF")
    reloaded, _ = convert(directory, "out", result=io.read(directory).data + np.float32(0.25))
    assert reloaded.data[:, 0, 0].tolist() == [0, 1, 2, 3, 4]


def test_each_tiff_preserves_its_own_geometry(convert, make_values, tmp_path):
    for n in (1, 2):
        metadata = {"axes": "ZYX", "spacing": n, "unit": "nm"}
        tifffile.imwrite(
            tmp_path / f"{n}.tif", make_values((5, 6, 7)), imagej=True, metadata=metadata
        )
    reloaded, _ = convert(tmp_path, "out")
    assert reloaded.axes == "SZYX"
    assert io.read(reloaded.path / "2.tif").geometry.steps["Z"] == (2, "nm")


@pytest.mark.parametrize(("mode", "size", "message"), [("L", 9, "9, 7"), ("I;16", 6, "uint16")])
def test_unequal_images_are_rejected(directory, mode, size, message):
    Image.new(mode, (7, size)).save(directory / "b.png")
    with pytest.raises(InputError, match=rf"a1\.png is uint8.*6, 7.*b\.png.*{message}"):
        io.read(directory)


def test_directory_without_images_is_rejected(tmp_path):
    with pytest.raises(InputError, match="holds no PNG"):
        io.read(tmp_path)


def test_stack_is_written_as_numbered_files(convert, save_npy, make_values, tmp_path):
    (tmp_path / "out.v2").mkdir()  # an empty directory needs no --overwrite
    data = make_values((2, 11, 6, 7))
    reloaded, notes = convert(save_npy(data), "out.v2", axes="CSYX")
    assert sorted(snapshot_directory(reloaded.path))[::10] == ["sample-00.tif", "sample-10.tif"]
    assert_array_equal(reloaded.data, data.swapaxes(0, 1))
    assert reloaded.axes == "SCYX"
    assert "as (11, 2, 6, 7)" in notes[0]


def test_overwrite_preserves_unrelated_files(convert, directory):
    out = convert(directory, "out")[0].path
    (out / "other.txt").write_text("unrelated")
    Image.new("L", (7, 6), 99).save(out / "z.png")
    with pytest.raises(InputError, match="already exists"):
        convert(directory, "out")
    reloaded, notes = convert(directory, "out", result=np.full((4, 6, 7), 5, "f4"), overwrite=True)
    assert reloaded.data[:, 0, 0].tolist() == [5, 5, 5, 5, 99]
    assert set(snapshot_directory(out)) == {*NAMES, "other.txt", "z.png"}
    assert "z.png" in notes[0]


def test_file_is_never_replaced_by_a_directory(convert, directory, tmp_path):
    (tmp_path / "out").write_text("unrelated")
    with pytest.raises(InputError, match="is a file"):
        convert(directory, "out", overwrite=True)


@pytest.mark.parametrize("name", ["in", "new"])
def test_interrupt_leaves_directory_unchanged(convert, directory, tmp_path, monkeypatch, name):
    def write_bytes(path, content):
        if path.name == NAMES[2]:
            raise KeyboardInterrupt
        original(path, content)

    before, original = (
        (snapshot_directory(tmp_path), snapshot_directory(directory)),
        Path.write_bytes,
    )
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    with pytest.raises(KeyboardInterrupt):
        convert(directory, name, result=np.full((4, 6, 7), 5, "f4"), overwrite=True)
    assert (snapshot_directory(tmp_path), snapshot_directory(directory)) == before


def test_name_conflict_preserves_existing_output(convert, directory):
    out = convert(directory, "out")[0].path
    for name in ("a1.png", "a9.bmp"):
        (out / name).unlink()
    (out / "a9.bmp").mkdir()
    before = snapshot_directory(out)
    with pytest.raises(InputError, match="it is an existing directory"):
        convert(directory, "out", result=np.full((4, 6, 7), 5, "f4"), overwrite=True)
    assert snapshot_directory(out) == before


def test_directory_output_does_not_replace_its_source_file(
    convert, save_npy, make_values, tmp_path
):
    convert(save_npy(make_values((3, 5, 6))), "out")
    stack = convert(tmp_path / "in.npy", "out/sample-0.tif", overwrite=True)[0]
    with pytest.raises(InputError, match=r"destroy the input .*sample-0\.tif"):
        convert(stack.path, "out", overwrite=True)

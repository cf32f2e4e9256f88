"""Behaviour that .npz, HDF5 and Zarr share, and that specific to .npz."""

import zipfile

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError


class Container:
    """Named arrays, saved and loaded by the format's own library."""

    def __init__(self, path):
        self.path = path

    def save(self, **arrays):
        if self.path.suffix == ".npz":
            np.savez(self.path, **arrays)
        elif self.path.suffix == ".h5":
            with h5py.File(self.path, "w") as file:
                file.update(arrays)
        else:
            group = zarr.create_group(self.path, zarr_format=int(self.path.stem[-1]))
            for name, array in arrays.items():
                group.create_array(name, data=array, chunks=(4,) * array.ndim)
        return self.path

    def load(self):
        if self.path.suffix == ".zarr":
            return {name: array[...] for name, array in zarr.open_group(self.path).arrays()}
        with (np.load if self.path.suffix == ".npz" else h5py.File)(self.path) as file:
            return {name: file[name][...] for name in file}


@pytest.fixture(params=["in.npz", "in.h5", "v2.zarr", "v3.zarr"])
def container(request, tmp_path):
    return Container(tmp_path / request.param)


def test_largest_array_is_replaced_and_others_are_preserved(
    container, convert, check_lazy, make_values
):
    arrays = {"spectra": make_values((3, 20), "u2"), "nm": np.arange(20.0), "gain": np.ones((2, 2))}
    path = container.save(**arrays)
    check_lazy(path, arrays["spectra"])
    result = arrays["spectra"] + np.float32(0.5)
    _, notes = convert(path, path.name, result=result, overwrite=True)
    assert "'spectra'" in notes[0]
    after = container.load()
    assert after.keys() == arrays.keys()
    for name, expected in (arrays | {"spectra": result}).items():
        assert_array_equal(after[name], expected, strict=True)
    assert list(path.parent.iterdir()) == [path]


def test_ambiguous_arrays_require_dataset_option(container, make_values):
    path = container.save(noisy=make_values((4, 6)), clean=make_values((3, 6)))
    with pytest.raises(InputError, match=r"noisy \(4, 6\), clean \(3, 6\).*--dataset"):
        io.read(path)
    with pytest.raises(InputError, match=r"'raw'.*--dataset.*noisy \(4, 6\)"):
        io.read(path, io.ReadOptions("raw"))
    source = io.read(path, io.ReadOptions("/clean"))
    assert_array_equal(source.data, make_values((3, 6)))
    assert source.notes == ()


def test_container_without_numeric_array_is_rejected(container):
    with pytest.raises(InputError, match="no array of numbers"):
        io.read(container.save(empty=np.zeros((0, 3))))


def test_pickled_member_is_copied_without_unpickling(convert, make_values, tmp_path):
    class SideEffectOnUnpickle:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    data = np.asfortranarray(make_values((4, 6)))
    np.savez_compressed(
        tmp_path / "in.npz", data=data, extra=np.array([SideEffectOnUnpickle()] * 99)
    )
    reloaded, _ = convert(tmp_path / "in.npz", "out.npz")
    assert_array_equal(reloaded.data, data)
    with zipfile.ZipFile(tmp_path / "in.npz") as old, zipfile.ZipFile(reloaded.path) as new:
        assert new.read("extra.npy") == old.read("extra.npy")
        assert new.getinfo("data.npy").compress_type == zipfile.ZIP_DEFLATED
    assert not (tmp_path / "ran").exists()


def test_archive_bit_flip_fails_checksum(make_values, tmp_path):
    np.savez(tmp_path / "in.npz", make_values((100, 100)))
    content = bytearray((tmp_path / "in.npz").read_bytes())
    content[30_000] ^= 1
    (tmp_path / "in.npz").write_bytes(content)
    with pytest.raises(InputError, match="CRC"):
        io.open_input(tmp_path / "in.npz")

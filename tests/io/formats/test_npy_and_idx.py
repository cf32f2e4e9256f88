"""The formats without metadata: .npy and IDX."""

import gzip

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError

IDX = bytes([0, 0, 0x0B, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 255, 255])


def test_npy_is_read_as_stored(save_npy, make_values):
    data = np.asfortranarray(make_values((3, 4, 5), ">f2"))
    source = io.read(save_npy(data))
    assert_array_equal(source.data, data, strict=True)
    assert source.axes is None
    assert not source.data.flags.writeable


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([{}, None]), "Python objects"),
        (np.array(["a"]), "not numbers"),
        (np.zeros((0, 4)), "no samples"),
        (np.array(1.0), "no samples"),
    ],
)
def test_non_numeric_npy_is_rejected(save_npy, data, message):
    with pytest.raises(InputError, match=rf"in\.npy.*{message}"):
        io.read(save_npy(data))


def test_omitted_axis_labels_are_reported(convert, make_values, tmp_path):
    tifffile.imwrite(tmp_path / "in.ome.tif", make_values((2, 5, 6, 7)), metadata={"axes": "CZYX"})
    assert "--axes CSYX" in convert(tmp_path / "in.ome.tif", "out.npy")[1][0]


@pytest.mark.parametrize("name", ["a.idx", "a.idx2-short", "a-idx2-ubyte", "a-idx2-ubyte.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_is_big_endian_and_gzip_is_detected_by_signature(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(IDX))
    assert io.read(tmp_path / name).data.tolist() == [[258, -1]]


def test_wrong_gzip_checksum_is_rejected(tmp_path):
    content = bytearray(gzip.compress(IDX))
    content[-6] ^= 1
    (tmp_path / "a.idx.gz").write_bytes(content)
    with pytest.raises(InputError, match="CRC"):
        io.read(tmp_path / "a.idx.gz")


def test_ubyte_suffix_selects_uint8(convert, save_npy):
    result = np.array([[-3, 1.6, 300]], "f4")
    reloaded, notes = convert(save_npy(np.zeros((1, 3), "u1")), "out-idx2-ubyte.gz", result=result)
    header = bytes([0, 0, 8, 2, 0, 0, 0, 1, 0, 0, 0, 3])
    assert gzip.decompress(reloaded.path.read_bytes()) == header + bytes([0, 2, 255])
    assert "2 of 3 were clipped" in notes[0]

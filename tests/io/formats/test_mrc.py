import struct

import mrcfile
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from sunlayer import io
from sunlayer.errors import InputError


@pytest.fixture
def save_mrc(tmp_path):
    def save(data, name="in.mrc", extended=b"", **fields):
        compression = "gzip" if name.endswith(".gz") else None
        with mrcfile.new(tmp_path / name, data, compression=compression) as mrc:
            mrc.set_extended_header(np.frombuffer(extended, "V1"))
            for key, value in fields.items():
                mrc.header[key] = value
        return tmp_path / name

    return save


def read_validated(source):
    assert mrcfile.validate(source.path)
    with mrcfile.open(source.path) as mrc:
        return mrc.header, mrc.voxel_size.tolist(), mrc.extended_header.tobytes()


@pytest.mark.parametrize("name", ["in.mrc", "in.map.gz"])
@pytest.mark.parametrize("dtype", ["i1", ">i2", "u2", "f2", ">f4", "c8"])
def test_modes_without_a_map_tag_or_stamp(convert, save_mrc, make_values, name, dtype):
    data = make_values((5, 6, 7), dtype, maximum=100)
    path = save_mrc(data, name, map=b"", machst=0, nversion=0, mapc=0, mx=0)
    assert_array_equal(io.read(path).data, data, strict=True)
    reloaded, _ = convert(path, name.replace("in", "out"))
    assert_array_equal(reloaded.data, data)
    read_validated(reloaded)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_header_is_preserved(convert, save_mrc, make_values, dtype):
    fields = {
        **{"cella": (10, 40, 90), "cellb": (80, 95, 120), "origin": (1.5, -2, 3), "ispg": 19},
        **{"nxstart": -2, "nystart": 4, "nzstart": 1, "mx": 10, "my": 20, "mz": 30},
        **{"mapc": 3, "mapr": 1, "maps": 2, "exttyp": b"CCP4"},
    }
    symmetry = b"X, Y, Z".ljust(80)
    reloaded, notes = convert(
        save_mrc(make_values((5, 6, 7), dtype), extended=symmetry, **fields), "out.map"
    )
    header, _, extended = read_validated(reloaded)
    assert {key: header[key].tolist() for key in fields} == fields
    assert (extended, notes) == (symmetry, [])
    assert reloaded.geometry.steps == {"X": (3, "Å"), "Y": (1, "Å"), "Z": (2, "Å")}


def test_unknown_extended_header_is_omitted(convert, save_mrc, make_values):
    reloaded, notes = convert(save_mrc(make_values((5, 6, 7)), extended=b"x" * 40), "out.mrc")
    assert_array_equal(reloaded.data, make_values((5, 6, 7)))
    assert read_validated(reloaded)[2] == b""
    assert "extended header" in notes[0]


@pytest.mark.parametrize(
    ("name", "ispg", "labels", "axes", "output_name", "expected_ispg"),
    [
        ("in.mrcs", 1, "SYX", None, "out.mrc", 0),
        ("in.mrc", 0, "SYX", None, "out.mrc", 0),
        ("in.mrc", 0, "SYX", "ZYX", "out.mrc", 1),
        ("in.mrc", 1, "ZYX", None, "out.mrc", 1),
        ("in.mrc", 1, "ZYX", None, "out.mrcs", 0),
    ],
)
def test_stack_or_volume(
    convert, save_mrc, make_values, name, ispg, labels, axes, output_name, expected_ispg
):
    mz = 5 if ispg else 1
    path = save_mrc(make_values((5, 6, 7)), name, ispg=ispg, mz=mz, cella=(14, 12, 2 * mz))
    assert io.read(path).axes == labels
    reloaded, _ = convert(path, output_name, axes=axes)
    header, voxel, _ = read_validated(reloaded)
    assert (header.ispg, voxel, reloaded.axes) == (
        expected_ispg,
        (2, 2, 2),
        "ZYX" if expected_ispg else "SYX",
    )


@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif"])
def test_voxel_size_round_trips_through_tiff(convert, save_mrc, make_values, name, depth):
    tiff, _ = convert(
        save_mrc(make_values((depth, 6, 7)), cella=(7 * 1.1, 6 * 1.2, depth * 3)), name
    )
    assert read_validated(convert(tiff.path, "back.mrc")[0])[1] == pytest.approx((1.1, 1.2, 3))


def test_centred_float64_is_valid_and_reported(convert, save_npy, make_values):
    data = make_values((4, 5, 30, 30), "f8")
    reloaded, notes = convert(save_npy(data - data.mean()), "out.mrc")
    assert read_validated(reloaded)[0].ispg == 401
    assert "float32" in notes[0]


@pytest.mark.parametrize(("flags", "value"), [(0, 200), (1, -56)])
def test_imod_flag_determines_byte_signedness(save_mrc, flags, value):
    extra = (bytes(40) + struct.pack("<ii", 1146047817, flags)).ljust(84, b"\0")
    assert io.read(save_mrc(np.full((2, 2), -56, "i1"), extra2=extra)).data[0, 0] == value


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mode": 101}, "mode 101"),
        ({"mode": 77}, "MRC header"),
        ({"nsymbt": 2**31 - 1}, "truncated"),
        ({"ispg": 401, "mz": 2}, "not a multiple of mz=2"),
    ],
)
def test_invalid_header_is_rejected(save_mrc, make_values, fields, message):
    with pytest.raises(InputError, match=rf"in\.mrc.*{message}"):
        io.read(save_mrc(make_values((5, 6, 7)), **fields))


@pytest.mark.parametrize(("suffix", "axes"), [(".rec", "ZYX"), (".st", "SYX"), (".ali", "SYX")])
def test_imod_extensions(convert, save_mrc, make_values, suffix, axes):
    reloaded, _ = convert(save_mrc(make_values((5, 6, 7)), "in" + suffix), "out" + suffix)
    assert (reloaded.axes, read_validated(reloaded)[0].nz) == (axes, 5)


def test_directory_of_micrographs_with_thumbnails(convert, save_mrc, make_values, tmp_path):
    for index in range(3):
        save_mrc(make_values((6, 7)) + index, f"{index}.mrc", cella=(7 * (index + 1), 6, 1))
        Image.new("L", (3, 3)).save(tmp_path / f"{index}.jpg")
    reloaded, notes = convert(tmp_path, "out")
    assert "3 files of another format" in notes[0]
    with mrcfile.open(reloaded.path / "2.mrc") as mrc:
        assert_array_equal(mrc.data, make_values((6, 7)) + 2)
        assert mrc.voxel_size.x == 3

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageOps

from sunlayer import io
from sunlayer.errors import InputError


@pytest.mark.parametrize("shape", [(6, 7), (6, 7, 2), (6, 7, 3), (6, 7, 4)])
def test_png_preserves_all_16_bits(convert, make_values, tmp_path, shape):
    data = make_values(shape, "u2", maximum=65535)
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(data))
    reloaded, _ = convert(tmp_path / "in.png", "out.PNG")
    assert_array_equal(reloaded.data, data, strict=True)
    assert reloaded.axes == "YXC"[: len(shape)]


@pytest.mark.parametrize(("name", "tolerance"), [("out.bmp", 0), ("out.JPEG", 4)])
@pytest.mark.parametrize("shape", [(9, 3), (9, 7, 3)])
def test_bmp_and_jpeg(convert, make_values, tmp_path, name, tolerance, shape):
    Image.fromarray(make_values(shape, "u1")).save(tmp_path / "in.png")
    reloaded, notes = convert(tmp_path / "in.png", name)
    assert_allclose(reloaded.data.astype(int), make_values(shape, "u1"), atol=tolerance)
    assert any("JPEG" in note for note in notes) == bool(tolerance)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
@pytest.mark.parametrize(
    ("palette", "expected"),
    [([9, 8, 7, 200, 0, 50], [[[200, 0, 50], [9, 8, 7]]]), ([9, 9, 9, 70, 70, 70], [[70, 9]])],
)
def test_palette_is_expanded_to_colours(tmp_path, name, palette, expected):
    image = Image.fromarray(np.array([[1, 0]], "u1"))
    image.putpalette(palette)
    image.save(tmp_path / name)
    source = io.read(tmp_path / name)
    assert source.data.tolist() == expected
    assert source.axes == "YXC"[: source.data.ndim]


def test_jpeg_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif)
    assert io.read(tmp_path / "a.jpg").data.shape == (8, 4, 3)


def test_animated_png_is_rejected(tmp_path):
    first, second = (Image.new("L", (4, 4), level) for level in (0, 9))
    first.save(tmp_path / "a.png", save_all=True, append_images=[second])
    with pytest.raises(InputError, match="animated"):
        io.read(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("dtype", "expected", "clipped"), [("u1", [0, 0, 3, 255], 2), (">u2", [0, 0, 3, 300], 1)]
)
def test_integers_are_rounded_clipped_and_counted(convert, save_npy, dtype, expected, clipped):
    result = np.array([[-5, -0.4, 2.6, 300]], "f4")
    reloaded, notes = convert(save_npy(np.zeros((1, 4), dtype)), "out.png", result=result)
    assert reloaded.data.tolist() == [expected]
    assert reloaded.data.dtype.name == np.dtype(dtype).name
    assert f"{clipped} of 4 were clipped" in notes[-1]


@pytest.mark.parametrize(("maximum", "dtype"), [(255, "u1"), (4000, "u2")])
def test_floats_on_an_integer_scale_are_accepted(convert, save_npy, make_values, maximum, dtype):
    clean = make_values((20, 20), maximum=maximum)
    reloaded, _ = convert(save_npy(clean * 1.6 - maximum / 3), "out.png", result=clean)
    assert_array_equal(reloaded.data, np.rint(clean).astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("maximum", "offset", "dtype", "name"),
    [
        (1, 0, "f4", "o.png"),
        (1, 0, "f4", "o-idx2-ubyte"),
        (200, -100, "i2", "o.png"),
        (1e6, 0, "f8", "o.png"),
        (4000, 0, "u2", "o.jpg"),
    ],
)
def test_unrepresentable_range_is_rejected(
    convert, save_npy, make_values, maximum, offset, dtype, name
):
    with pytest.raises(InputError, match=r"cannot represent.*\.tif"):
        convert(save_npy(make_values((20, 20), dtype, maximum) + offset), name)


def test_leading_channel_axis_is_moved_last(convert, save_npy, make_values):
    data = make_values((3, 6, 7), "u1")
    reloaded, notes = convert(save_npy(data), "out.png", axes="CYX")
    assert_array_equal(reloaded.data, data.transpose(1, 2, 0))
    assert "(3, 6, 7) as (6, 7, 3)" in notes[0]


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(convert, make_values, tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = orientation, "Maker"
    Image.fromarray(make_values((16, 24), "u1")).save(tmp_path / name, exif=exif)
    reloaded, _ = convert(tmp_path / name, "out.png")
    with Image.open(tmp_path / name) as old, Image.open(reloaded.path) as new:
        assert_array_equal(ImageOps.exif_transpose(new), ImageOps.exif_transpose(old))
        assert new.getexif()[0x010F] == "Maker"


@pytest.mark.parametrize("output", ["out.png", "out.jpg"])
@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_icc_profile_and_dpi_are_preserved_or_reported(
    convert, make_values, tmp_path, name, output
):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    image = Image.fromarray(make_values((6, 7, 3), "u1"))
    image.save(tmp_path / name, icc_profile=profile, dpi=(2540, 1270))
    with Image.open(convert(tmp_path / name, output)[0].path) as written:
        assert (written.info["icc_profile"], written.info["dpi"]) == (profile, (2540, 1270))
    assert "lacks the ICC profile; the DPI" in convert(tmp_path / name, "out.tif")[1][-1]


@pytest.mark.parametrize("output", ["out.png", "out.bmp", "out.tif"])
@pytest.mark.parametrize("mode", ["P", "RGB"])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_colored_annotation_is_unchanged(convert, make_values, tmp_path, name, mode, output):
    indices = make_values((30, 40), "u1")
    indices[3, 5:25] = 255
    image = Image.fromarray(indices)
    image.putpalette([*np.repeat(np.arange(255), 3).tolist(), 255, 40, 0])
    image.convert(mode).save(tmp_path / name)
    source = io.read(tmp_path / name)
    assert source.axes == ("YX" if mode == "P" else "YXC")
    assert np.ptp(source.fill_fixed_elements()[3, 5:25]) == 0
    reloaded, _ = convert(source.path, output, result=np.full(source.data.shape, 99.0))
    expected = np.where(indices[..., None] == 255, [255, 40, 0], 99)
    if (mode, output) == ("RGB", "out.tif"):
        assert_array_equal(tifffile.imread(reloaded.path), expected)
    else:
        with Image.open(reloaded.path) as written:
            assert written.mode == mode
            assert_array_equal(written.convert("RGB"), expected)


def test_sparse_color_on_black_is_not_an_annotation(make_values, tmp_path):
    data = np.zeros((40, 40, 3), "u1")
    data[:4, :8, 1] = make_values((4, 8), "u1") + 1
    Image.fromarray(data).save(tmp_path / "a.png")
    assert io.read(tmp_path / "a.png").fixed_mask is None

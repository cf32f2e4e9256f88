"""Missing cells, absent rows and uncertainty columns."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError
from sunlayer.workflow.inputs.frames import FrameColumns

RNG = np.random.default_rng(0)
WAVELENGTHS = np.linspace(400, 790, 40)
CUBE = (50 + 10 * RNG.normal(size=(9, 10, 40))).round(3)
SPECTRA = CUBE.reshape(90, 40)
INCOMPLETE = np.where(RNG.random(SPECTRA.shape) < 0.2, np.nan, SPECTRA)
INCOMPLETE[[0, 0, -1, -1], [0, -1, 0, -1]] = np.nan
SIGMA = RNG.uniform(8, 12, (40, 2)).round(3)


@pytest.fixture
def save_frame(tmp_path):
    def save(frame, name="in.csv", **options):
        frame.to_csv(tmp_path / name, **{"index": False, **options})
        return tmp_path / name

    return save


@pytest.mark.parametrize("cell", ["", "nan", "NA", "n/a", "#DIV/0!", "--"])
@pytest.mark.parametrize("style", ["plain", "rows", "columns", "semicolons"])
def test_missing_cells_round_trip(cell, style, save_frame, convert):
    frame = pd.DataFrame(INCOMPLETE, [f"s{index}" for index in range(90)], WAVELENGTHS)
    options = {"plain": {"header": False}, "semicolons": {"sep": ";", "decimal": ","}}
    is_transposed = style == "columns"
    path = save_frame(
        frame.T if is_transposed else frame, na_rep=cell, **options.get(style, {"index": True})
    )
    source = io.read(path)
    assert_array_equal(source.data, INCOMPLETE.T if is_transposed else INCOMPLETE)
    assert source.axes == {"plain": None, "columns": "XS"}.get(style, "SX")
    assert convert(path, "out.csv")[0].path.read_bytes() == path.read_bytes()
    filled = np.nan_to_num(source.data, nan=50.5)
    assert_array_equal(convert(path, "filled.csv", result=filled)[0].data, filled)


@pytest.mark.parametrize("name", ["out.tsv", "out.xlsx"])
def test_missing_cells_survive_conversion(name, save_frame, save_npy, convert):
    for path in (save_frame(pd.DataFrame(INCOMPLETE, columns=WAVELENGTHS)), save_npy(INCOMPLETE)):
        assert_array_equal(convert(path, name, overwrite=True)[0].data, INCOMPLETE)


@pytest.mark.parametrize("column", [0, 17, 39])
def test_column_without_values_keeps_its_position(column, save_frame):
    values = np.where(np.arange(40) == column, np.nan, SPECTRA)
    path = save_frame(pd.DataFrame(values), header=False, na_rep="nan")
    assert_array_equal(io.read(path).data, values)


def test_signal_that_starts_late_is_data(save_frame):
    values = RNG.normal(size=(6000, 2)).round(4)
    values[:4000, 1] = np.nan
    path = save_frame(pd.DataFrame(np.c_[np.arange(6000), values], columns=["time", "a", "b"]))
    assert_array_equal(io.read(path).data, values)


def test_signals_of_unequal_length(save_frame):
    values = np.transpose([each for row in SPECTRA[:3] for each in (WAVELENGTHS, row)])
    values[25:, 2:4] = np.nan
    path = save_frame(pd.DataFrame(values, columns=["Wavelength", "Abs"] * 3))
    assert_array_equal(io.read(path).data, values[:, 1::2])


def test_single_column_from_pandas(save_frame):
    path = save_frame(pd.DataFrame({"signal": INCOMPLETE[:, 3]}))
    assert_array_equal(io.read(path).data, INCOMPLETE[:, 3:4])


def test_workbook_keeps_its_missing_cells(tmp_path, convert):
    book = openpyxl.Workbook()
    for row in [WAVELENGTHS, *INCOMPLETE]:
        book.active.append([None if np.isnan(value) else value for value in row.tolist()])
    book.active["A2"] = "#N/A"
    book.save(path := tmp_path / "in.xlsx")
    reloaded, _ = convert(path, "out.xlsx", result=INCOMPLETE + 1)
    assert_array_equal(reloaded.data, INCOMPLETE + 1)
    sheet = openpyxl.load_workbook(reloaded.path).active
    assert (sheet["A2"].value, sheet["AN2"].value) == ("#N/A", None)
    book.active["A2"] = "=1+1"
    book.save(path)
    with pytest.raises(InputError, match="row 2, column 1: the formula has no saved value"):
        io.read(path)


@pytest.mark.parametrize("kind", ["map", "image", "spectra"])
def test_absent_rows_of_a_long_table_are_missing(kind, save_frame, convert):
    expected = INCOMPLETE.reshape(CUBE.shape) if kind == "map" else INCOMPLETE
    names = {"map": ["y", "x", "wavelength"], "image": ["y", "x"], "spectra": ["id", "wavelength"]}
    frame = pd.DataFrame(np.indices(expected.shape).reshape(expected.ndim, -1).T * 1.0)
    frame = frame.set_axis(names[kind], axis=1).assign(value=expected.ravel()).dropna()
    frame = frame.sample(frac=1, random_state=0) if kind == "map" else frame
    path = save_frame(frame)
    assert_array_equal(io.read(path).data, expected)
    reloaded, notes = convert(path, "out.csv", result=np.nan_to_num(expected))
    assert reloaded.path.read_bytes() == path.read_bytes()
    assert f"no row for {np.isnan(expected).sum()} elements" in " ".join(notes)
    columns = FrameColumns.from_frame(frame, "data", may_reshape=True)
    assert_array_equal(columns.values, expected)
    pd.testing.assert_frame_equal(columns.wrap(expected), frame)


def test_data_without_its_coordinate_is_rejected(save_frame):
    frame = pd.DataFrame({"wavelength": WAVELENGTHS, "flux": SPECTRA[0]})
    frame.loc[5, "wavelength"] = np.nan
    with pytest.raises(InputError, match="line 7, column 1: the row has data"):
        io.read(save_frame(frame))


A, B, U, V = *SPECTRA[:2], *SIGMA.T


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"flux": A, "error": U}, [U]),
        ({"flux": A, "ivar": U**-2}, [U]),
        ({"flux": A, "inverse variance": U**-2}, [U]),
        ({"I (a.u.)": A, "Variance (a.u.^2)": U**2}, [U]),
        ({"wavelength_err": V, "flux": A, "flux_var": U**2}, [U]),
        ({"g": A, "r": B, "e_r": V, "g_err": U}, [U, V]),
        ({"a": A, "err1": U, "b": B, "err2": V}, [U, V]),
        ({"a": A, "b": B, "error": U}, None),
        ({"flux": A, "stat err": U, "sys err": V}, None),
        ({"flux": A, "wavelength error": U}, None),
        ({"flux": A, "error (%)": U}, None),
        ({"flux (Jy)": A, "error (mJy)": U}, None),
        ({"mean": A, "sd": U}, None),
        ({"flux": A, "error": 0 * U}, None),
        ({"flux": A}, None),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_uncertainty_is_paired_with_its_data(columns, expected, save_frame):
    frame = pd.DataFrame({"wavelength": WAVELENGTHS, **columns})
    for reader in (
        io.read(save_frame(frame)),
        FrameColumns.from_frame(frame, "", may_reshape=True),
    ):
        if expected is None:
            assert reader.uncertainty is None
        else:
            assert_allclose(reader.uncertainty, np.transpose(expected))


def test_invalid_uncertainties_become_extreme_ones(save_frame):
    error = np.r_[0, np.nan, U[2:]]
    path = save_frame(pd.DataFrame({"wavelength": WAVELENGTHS, "flux": A, "error": error}))
    assert_allclose(io.read(path).uncertainty[:, 0], np.r_[U[2:].min(), U[2:].max(), U[2:]])


def test_uncertainty_of_a_long_table_and_a_directory(save_frame, tmp_path):
    (tmp_path / "in").mkdir()
    frames = [pd.DataFrame({"q": WAVELENGTHS, "I": y, "sigma": e}) for y, e in ((A, U), (B, V))]
    for index, frame in enumerate(frames):
        save_frame(frame, f"in/{index}.xye", header=False, sep=" ")
    assert_allclose(io.read(tmp_path / "in").uncertainty, SIGMA.T)
    long = pd.concat([frames[0].assign(name="a"), frames[1].assign(name="b")]).sort_values("q")
    assert_allclose(io.read(save_frame(long)).uncertainty, SIGMA.T)

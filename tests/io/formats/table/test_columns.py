"""Coordinate and uncertainty columns, long tables and instruments' text exports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sunlayer import io

RNG = np.random.default_rng(0)
WAVELENGTHS = np.linspace(1800, 200, 40).round(3)
CUBE = (50 + 10 * RNG.normal(size=(5, 6, 40))).round(3)
SPECTRA = CUBE.reshape(30, 40)
Y, X, WAVE = (
    each.ravel() for each in np.meshgrid(range(5), 2.5 * np.arange(6), WAVELENGTHS, indexing="ij")
)


@pytest.fixture
def check_table(convert, tmp_path):
    """Save a frame, and check the array that is read and that only `data_columns` change."""

    def check_frame(frame, data_columns, expected, axes, **options):
        frame.to_csv(path := tmp_path / "in.csv", index=False, **options)
        source = io.read(path)
        assert_array_equal(source.data, expected)
        assert source.axes == axes
        reloaded, _ = convert(path, "out.csv", result=source.data + 1000, overwrite=True)
        written = pd.read_csv(reloaded.path, header=0 if options.get("header", True) else None)
        for index in range(frame.shape[1]):
            column = frame.iloc[:, index]
            assert_array_equal(
                written.iloc[:, index], column + 1000 if index in data_columns else column
            )

    return check_frame


@pytest.mark.parametrize(
    "names",
    [
        ["wavelength", "flux", "error"],
        ["Wavelength (nm)", "Flux", "flux_err"],
        ["q", "I", "sigma"],
        ["time", "mag", "e_mag"],
        None,
    ],
)
def test_error_column_is_unchanged(check_table, names):
    error = RNG.uniform(8, 12, 40).round(3)
    frame = pd.DataFrame(np.c_[WAVELENGTHS, SPECTRA[0], error], columns=names)
    check_table(frame, [1], SPECTRA[:1].T, "XS", header=bool(names))


def test_second_spectrum_is_not_an_uncertainty_column(check_table):
    check_table(
        pd.DataFrame(np.c_[WAVELENGTHS, SPECTRA[:2].T]), [1, 2], SPECTRA[:2].T, "XS", header=False
    )


@pytest.mark.parametrize("position", [0, 17, 40])
@pytest.mark.parametrize("is_grid", [False, True])
def test_coordinates_in_any_position_of_a_wide_table(check_table, position, is_grid):
    frame = pd.DataFrame(SPECTRA, columns=[f"band {index}" for index in range(40)])
    axes = "SX" if is_grid and position == 0 else None  # integers there resemble classes
    for name, values in (("Y (µm)", Y[::40]), ("x_pos", X[::40])):
        frame.insert(position, name, values if is_grid else (40 + RNG.normal(size=30) * 9).round(2))
    check_table(frame, set(range(42)) - {position, position + 1}, SPECTRA, axes)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("is_serpentine", [False, True])
def test_unnamed_grid_coordinates(check_table, is_first, is_serpentine):
    x = np.where(is_serpentine & (Y[::40] % 2 == 1), 12.5 - X[::40], X[::40])
    coordinates = np.c_[x, Y[::40] * 0.7]
    frame = pd.DataFrame(np.c_[coordinates, SPECTRA] if is_first else np.c_[SPECTRA, coordinates])
    check_table(frame, range(2, 42) if is_first else range(40), SPECTRA, None, header=False)


def test_acceleration_named_x_y_z_is_data(check_table):
    values = RNG.integers(-9, 9, (500, 3)) * 1.0
    frame = pd.DataFrame(np.c_[np.arange(500) / 8, values], columns=["time", "x", "y", "z"])
    check_table(frame, [1, 2, 3], values, "XS")


@pytest.mark.parametrize("order", ["by position", "by wavenumber", "shuffled", "unnamed"])
def test_long_table_is_a_map(check_table, order):
    frame = pd.DataFrame({"X": X, "Y": Y * 1.5, "Wave": WAVE, "Intensity": CUBE.ravel()})
    if order == "by wavenumber":
        frame = frame.sort_values(["Wave", "X", "Y"])
    frame = frame.sample(frac=1, random_state=0) if order == "shuffled" else frame
    check_table(frame, [3], CUBE[..., ::-1], "YXC", header=order != "unnamed")


def test_long_table_with_a_gap_and_a_constant_depth(check_table):
    frame = pd.DataFrame({"x": X, "y": Y, "z": 0.5, "wavenumber": WAVE, "counts": CUBE.ravel()})
    check_table(frame[40:], [4], SPECTRA[1:, ::-1], "SX")


def test_tidy_spectra_with_text_ids(check_table):
    ids = np.repeat([f"s{index:02}" for index in range(30)], 40)
    frame = pd.DataFrame({"wavelength": WAVE, "sample": ids, "absorbance": CUBE.ravel()})
    check_table(frame.sample(frac=1, random_state=0), [2], SPECTRA[:, ::-1], "SX")


def test_x_y_value_is_an_image(check_table):
    y, x = np.indices(SPECTRA.shape).reshape(2, -1)
    check_table(pd.DataFrame({"x": x, "y": y, "height": SPECTRA.ravel()}), [2], SPECTRA, "YX")


@pytest.mark.parametrize("has_header", [False, True])
def test_alternating_x_and_y_columns(check_table, has_header):
    pairs = [column for index in range(6) for column in (WAVELENGTHS + index / 4, SPECTRA[index])]
    frame = pd.DataFrame(np.transpose(pairs), columns=["Wavelength (nm)", "Abs"] * 6)
    check_table(frame, range(1, 12, 2), SPECTRA[:6].T, "XS", header=has_header)


def join_rows(rows):
    return "".join("\t".join(map(str, row)) + "\r\n" for row in np.asarray(rows).tolist())


PAIRS, MAP = (
    join_rows(np.c_[WAVELENGTHS, SPECTRA[0]]),
    join_rows(np.c_[X[::40] + 0.01, Y[::40], SPECTRA]),
)
EXPORTS = {
    "JASCO": (
        "TITLE\t\r\nNPOINTS\t40\r\nXYDATA\r\n" + PAIRS + "\r\n[Comments]\r\nSample name\r\n"
        "[Measurement]\r\nExposure\t10\r\nScans\t16\r\n",
        SPECTRA[:1].T,
    ),
    "footer": (PAIRS + ">>>>>End Spectral Data<<<<<\r\n; saved 3 May\r\n", SPECTRA[:1].T),
    "LabSpec 6": (
        "#Acq. time (s)=\t1\r\n#AxisUnit[2]=\udcb5m\r\n\t\t" + join_rows([WAVELENGTHS]) + MAP,
        SPECTRA,
    ),
    "LabSpec 5": (join_rows([WAVELENGTHS]) + MAP, SPECTRA),
    "WiRE": (
        "#X\t\t#Y\t\t#Wave\t\t#Intensity\r\n" + join_rows(np.c_[X, Y, WAVE, CUBE.ravel()]),
        CUBE[..., ::-1],
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_instrument_exports(convert, tmp_path, name):
    text, expected = EXPORTS[name]
    (path := tmp_path / "in.txt").write_bytes(text.encode(errors="surrogateescape"))
    assert_array_equal(io.read(path).data, expected)
    assert convert(path, "out.txt")[0].path.read_bytes() == path.read_bytes()


def test_directory_of_spectra(convert, check_lazy, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/README.txt").write_text("Measured in May.")
    for index, spectrum in enumerate(SPECTRA):
        np.savetxt(
            tmp_path / f"in/s{index}.dpt", np.c_[WAVELENGTHS, spectrum], "%.3f", header="x y"
        )
    check_lazy(tmp_path / "in", SPECTRA)
    reloaded, _ = convert(tmp_path / "in", "out", result=SPECTRA + 1)
    assert_array_equal(np.loadtxt(reloaded.path / "s17.dpt"), np.c_[WAVELENGTHS, SPECTRA[17] + 1])
    table = convert(tmp_path / "in", "out.csv")[0].path
    assert_array_equal(np.loadtxt(table, delimiter=","), [WAVELENGTHS, *SPECTRA])

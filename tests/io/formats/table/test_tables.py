import csv
import re
import tracemalloc
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError
from sunlayer.io.formats import find_format
from sunlayer.io.formats.table import records, workbook
from sunlayer.io.output import Output

BODY = np.random.default_rng(0).normal(size=(12, 10))
WAVELENGTHS = [str(900 + 2 * i) for i in range(10)]
NAMES = list("abcdefghij")
IDS = [f"s{i}" for i in range(12)]


def build_rows(body=BODY, header=None, ids=None, corner="id"):
    rows = [list(map(str, row)) for row in body.tolist()]
    if ids is not None:
        rows = [[str(label), *row] for label, row in zip(ids, rows, strict=True)]
    if header is not None:
        rows.insert(0, [corner] * (ids is not None) + list(map(str, header)))
    return rows


def join_rows(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def transpose_rows(rows):
    return [list(row) for row in zip(*rows, strict=True)]


def read_cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def read_table(path, **options):
    return io.read(path, io.ReadOptions(**options))


@pytest.fixture
def save_text(tmp_path):
    def run(content, name="in.csv"):
        content = content if isinstance(content, str) else join_rows(content)
        (tmp_path / name).write_bytes(content.encode(errors="surrogateescape"))
        return tmp_path / name

    return run


@pytest.fixture
def save_workbook(tmp_path):
    def run(**sheets):
        new_workbook = openpyxl.Workbook()
        new_workbook.remove(new_workbook.active)
        for name, rows in sheets.items():
            sheet = new_workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        new_workbook.save(tmp_path / "in.xlsx")
        return tmp_path / "in.xlsx"

    return run


@pytest.fixture
def write_table(tmp_path):
    def run(source, name, result=None):
        output = Output(tmp_path / name, source, io.resolve_layout(source.data.shape))
        find_format(output.path).plan(output)(
            output.path, source.data if result is None else result
        )
        return output.path

    return run


def patch_sheet(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = "xl/worksheets/sheet1.xml"
    members[name], count = re.subn(old, new, members[name], count=1)
    assert count
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


LABELLED_ROWS = build_rows(header=WAVELENGTHS, ids=IDS)
ROUND_TRIP_CASES = {
    "bare": join_rows(build_rows()),
    "tabs": join_rows(build_rows(header=NAMES, ids=[f"Sample {i}" for i in range(12)]), "\t"),
    "spaces": 'Run  of 2024, 5" cell\n# a,  b\n' + join_rows(LABELLED_ROWS, " "),
    "decimal commas": join_rows(LABELLED_ROWS, ";").replace(".", ","),
    "tabs and decimal commas": join_rows(build_rows(), "\t").replace(".", ","),
    "spaces and decimal commas": join_rows(build_rows(), " ").replace(".", ","),
    "BOM and CRLF": "\ufeff" + join_rows(build_rows(header=WAVELENGTHS), end="\r\n"),
    "CR": join_rows(LABELLED_ROWS, end="\r"),
    "comments": '# 5" cell\n'
    + join_rows(LABELLED_ROWS[:4])
    + "# 1,2,3\n"
    + join_rows(LABELLED_ROWS[4:])
    + "% end\n",
    "title": "Spectra, 3 May\nExposure,10\n\n" + join_rows(LABELLED_ROWS),
    "title and no header": "Spectra,,,\n" + join_rows(build_rows(ids=IDS)),
    "trailing separators": join_rows(LABELLED_ROWS, end=",\n"),
    "several headers": join_rows(
        [["", *NAMES], LABELLED_ROWS[0], ["unit", *["nm"] * 10], *LABELLED_ROWS[1:]]
    ),
    "two numeric headers": join_rows([list(map(str, range(10))), *build_rows(header=WAVELENGTHS)]),
    "several ids": join_rows(
        [str(7 * i % 5), "oak", str(i), *row] for i, row in enumerate(build_rows())
    ),
    "trailing text": join_rows([*row, "ok", '"a, b"'] for row in LABELLED_ROWS),
    "trailing classes": join_rows([*row, str(i % 3)] for i, row in enumerate(build_rows())),
    "a measured property": join_rows(
        build_rows(header=WAVELENGTHS, ids=BODY[:, 0] + 0.5, corner="octane")
    ),
    "ids that resemble numbers": join_rows(build_rows(ids=[f"1_{i}" for i in range(12)])),
    "ids that resemble comments": join_rows(build_rows(ids=[f"#{i}" for i in range(12)])),
    "R's row names": join_rows(
        [WAVELENGTHS, *build_rows(ids=[f'"{i + 1}"' for i in range(12)])], " "
    ),
    "a line break in an id": join_rows(build_rows(ids=['"a\nb"', *IDS[1:]])),
    "a legacy code page": join_rows(build_rows(header=["\udcb5m"] * 10, ids=["\udce9", *IDS[1:]])),
    "totals": join_rows([*LABELLED_ROWS, ["Total", *map(str, BODY.sum(0))]]),
}
READ_ONLY_CASES = {
    "runs of spaces": join_rows([[f"{cell:>25}" for cell in row] for row in LABELLED_ROWS], ""),
    "blank rows": "\n" + join_rows(LABELLED_ROWS, end="\n \n") + ",,,\n",
    "quotes": join_rows([[f'"{cell}"' for cell in row] for row in LABELLED_ROWS], ", "),
    "quoted decimal commas": join_rows(
        [[f'"{x}"'.replace(".", ",") for x in row] for row in LABELLED_ROWS]
    ),
    "minus signs": join_rows(LABELLED_ROWS).replace("-", "\u2212").rstrip(),
}


@pytest.mark.parametrize("form", ROUND_TRIP_CASES | READ_ONLY_CASES)
def test_all_dialects_give_the_same_values(form, save_text, write_table):
    path = save_text((ROUND_TRIP_CASES | READ_ONLY_CASES)[form])
    source = read_table(path)
    assert_array_equal(source.data, BODY, strict=True)
    assert_array_equal(read_table(write_table(source, "out.csv", BODY / 3)).data, BODY / 3)
    if form in ROUND_TRIP_CASES:
        assert write_table(source, "out.csv").read_bytes() == path.read_bytes()


CLASSES = [1, 2, 3] * 4


@pytest.mark.parametrize("scale", [1e-6, 1, 3000])
@pytest.mark.parametrize(
    ("labels", "axes", "transposed_axes"),
    [
        ({}, None, None),
        ({"header": NAMES, "ids": IDS}, None, None),
        ({"header": WAVELENGTHS}, "SX", "XS"),
        ({"header": np.linspace(4000, 400, 10).round(1)}, "SX", "XS"),
        ({"header": np.geomspace(0.1, 3, 10)}, "SX", "XS"),
        ({"header": WAVELENGTHS, "ids": range(12), "corner": ""}, "SX", "XS"),
        ({"header": WAVELENGTHS, "ids": range(1, 13), "corner": "0"}, "SX", "XS"),
        ({"ids": range(12)}, None, None),
    ],
)
def test_numeric_labels_are_found_at_any_noise_level(
    labels, axes, transposed_axes, scale, save_text
):
    rows = build_rows(BODY * scale, **labels)
    for content, data, expected in (
        (rows, BODY, axes),
        (transpose_rows(rows), BODY.T, transposed_axes),
    ):
        source = read_table(save_text(content))
        assert_array_equal(source.data, data * scale)
        assert source.axes == expected
        assert bool(source.notes) == (labels.get("header", NAMES) is not NAMES or len(labels) == 1)


def test_named_corner_marks_a_short_header(save_text):
    source = read_table(save_text([["Title"], *build_rows(BODY[:, :2], [1, 2], IDS, "name")]))
    assert_array_equal(source.data, BODY[:, :2])


def test_class_column_is_detected_or_reported(save_text):
    source = read_table(save_text(build_rows(ids=CLASSES)))
    assert (source.data.shape, source.axes) == (BODY.shape, "SX")
    assert "column 1 " in source.notes[0]
    counts = np.random.default_rng(0).poisson(30, BODY.shape)
    assert_array_equal(
        read_table(save_text(build_rows(counts, NAMES, CLASSES, "label"))).data, counts
    )
    assert "--id-columns 1" in read_table(save_text(build_rows(counts, ids=CLASSES))).notes[0]


def iterate_label_like_data():
    rng, t = np.random.default_rng(1), np.linspace(0, 1, 30)
    rates = rng.uniform(1, 3, (20, 1))
    make_values = rng.normal(size=(20, 30))
    yield rates * np.exp(-rates * t)
    yield rates * t + rates
    yield np.sin(3 * rates * t)
    yield rng.poisson(20, (20, 30))
    yield np.arange(600).reshape(20, 30)
    yield make_values * (np.arange(20) > 0)[:, None]  # a blank first sample
    yield make_values + 50 * (np.arange(20) == 0)[:, None]
    yield make_values.clip(0, 1)


@pytest.mark.parametrize("data", list(iterate_label_like_data()))
def test_data_that_resembles_labels_stays_data(data, save_text):
    assert_array_equal(read_table(save_text(build_rows(data))).data, data)
    assert_array_equal(read_table(save_text(build_rows(data.T))).data, data.T)


@pytest.mark.parametrize(
    ("rows", "option", "shapes"),
    [
        (build_rows(ids=[1] * 12), "id_columns", [(12, 11), (12, 10)]),
        (build_rows(header=[3, -2, 1, 1, 2, -4, 1, 2, 0, 1]), "header_rows", [(13, 10), (12, 10)]),
    ],
)
def test_ambiguous_labels_require_an_option(rows, option, shapes, save_text):
    with pytest.raises(InputError, match=f"Pass --{option.replace('_', '-')} 1 for labels"):
        read_table(save_text(rows))
    assert [read_table(save_text(rows), **{option: count}).data.shape for count in (0, 1)] == shapes


def test_options_override_detection(save_text, write_table):
    path = save_text("# made today\n\n" + join_rows(build_rows(header=WAVELENGTHS)))
    assert read_table(path, header_rows=0).data[0, 0] == 900
    source = read_table(path, header_rows=3, id_columns=2)
    assert_array_equal(source.data, BODY[2:, 2:])
    assert write_table(source, "out.csv").read_bytes() == path.read_bytes()
    for options in ({"header_rows": 13}, {"id_columns": 10}, {"header_rows": -1}):
        with pytest.raises(InputError, match=r"--header-rows"):
            read_table(path, **options)


def test_wavelengths_in_other_columns_are_not_denoised(save_text):
    rows = transpose_rows(build_rows(header=WAVELENGTHS, ids=IDS, corner="Wavelength (nm)"))
    source = read_table(save_text([[*row[1:], row[0]] for row in rows]))
    assert_array_equal(source.data, BODY.T)
    assert source.axes == "XS"
    source = read_table(save_text([[row[0], row[1], row[0], row[2]] for row in rows[1:]]))
    assert_array_equal(source.data, BODY.T[:, :2])


def test_empty_column_is_reported(save_text):
    source = read_table(save_text(build_rows(header=[*NAMES, "k"])))
    assert_array_equal(source.data, BODY)
    assert source.notes[0].endswith("'k', has no values.")


def test_single_signals(save_text):
    signal = BODY[:1]
    for content, data, axes in (
        (build_rows(signal), signal, "SX"),
        (build_rows(signal.T), signal.T, "XS"),
        (build_rows(signal, WAVELENGTHS), signal, "SX"),
        ("Points,10\n" + join_rows(build_rows(signal.T, ids=WAVELENGTHS)), signal.T, "XS"),
        ("0,5\n1,05\n-2,25\n", [[0.5], [1.05], [-2.25]], "XS"),
    ):
        source = read_table(save_text(content))
        assert_array_equal(source.data, data)
        assert source.axes == axes


@pytest.mark.parametrize("sigma", [0, 5])
@pytest.mark.parametrize(
    ("name", "delimiter", "top", "left"),
    [
        ("spectra/coffee_spectra.csv", ",", 1, 0),
        ("spectra/gasoline_nir.csv", ",", 1, 0),
        ("ecg5000/ECG5000_TRAIN.txt", None, 0, 1),
    ],
)
def test_public_tables(name, delimiter, top, left, sigma, data_dir, tmp_path, add_noise):
    path = data_dir / name
    table = np.loadtxt(path, delimiter=delimiter)
    if sigma:
        table[top:, left:] = add_noise(table[top:, left:], sigma)
        table, path = table.round(4), tmp_path / path.name
        np.savetxt(path, table, "%.4f", delimiter or " ")
    source = read_table(path)
    assert_array_equal(source.data, table[top:, left:])
    assert source.axes == "SX"
    assert len(source.notes) == 1


@pytest.mark.parametrize("cell", ["inf", "about 3", "1_0", '"1,234.5"'])
@pytest.mark.parametrize("labels", [{}, {"header": NAMES, "ids": IDS}])
def test_invalid_cell_error_has_line_and_column(cell, labels, save_text):
    for row, column in ((0, 0), (0, 9), (5, 4), (11, 0), (11, 9)):
        row, column = row + bool(labels), column + bool(labels)
        rows = build_rows(**labels)
        rows[row][column] = cell
        with pytest.raises(InputError, match=f"in.csv, line {row + 1}, column {column + 1}: "):
            read_table(save_text(rows))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n# nothing\n", "no table of numbers"),
        ("a,b\n", "no table of numbers"),
        (join_rows(LABELLED_ROWS)[:-50], "line 13, column 10: the line has too few cells"),
        (
            join_rows([*LABELLED_ROWS[:5], [*LABELLED_ROWS[5], "7"], *LABELLED_ROWS[6:]]),
            "line 6, column 12: '7' is beyond the last column",
        ),
        (join_rows(LABELLED_ROWS).replace("s4", '"s4'), "quotation mark on line 6"),
        ("\0".join(join_rows(LABELLED_ROWS)), "not UTF-8 text"),
        ("1,234\t2,345\n3,456\t7,890\n", "decimals or thousands"),
        ("1,25\n1,5\n2,75\n", "two integers.*--id-columns 0"),
    ],
    ids=range(9),
)
def test_invalid_and_ambiguous_files_are_rejected(content, message, save_text):
    with pytest.raises(InputError, match=message):
        read_table(save_text(content))


def test_long_table_has_bounded_memory(save_text, write_table):
    data = np.random.default_rng(0).normal(size=(3000, 60)).round(3)
    rows = build_rows(data, ids=range(3000))
    path = save_text(rows)
    tracemalloc.start()
    source = read_table(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * data.nbytes + 8e6
    assert write_table(source, "out.csv").read_bytes() == path.read_bytes()
    rows[2900][30] = "x"
    with pytest.raises(InputError, match="line 2901, column 31"):
        read_table(save_text(rows))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unicode_text_from_excel(tmp_path, write_table, encoding):
    rows = build_rows(header=WAVELENGTHS, ids=["\u010a\u0a0d", *IDS[1:]])
    (path := tmp_path / "in.txt").write_bytes(
        ("\ufeff" + join_rows(rows, "\t", "\r\n")).encode(encoding)
    )
    source = read_table(path)
    assert_array_equal(source.data, BODY)
    assert write_table(source, "out.txt").read_bytes() == path.read_bytes()
    assert write_table(source, "out.csv").read_text("utf-8-sig") == join_rows(rows)


@pytest.mark.parametrize(("delimiter", "quote"), [(",", ""), (",", '"'), (" ", ""), (";", "")])
def test_rows_beyond_the_head_are_validated(save_text, write_table, monkeypatch, delimiter, quote):
    def format_rows(rows):
        content = join_rows([[quote + row[0] + quote, *row[1:]] for row in rows], delimiter)
        return content.replace(".", ",") if delimiter == ";" else content

    monkeypatch.setattr("sunlayer.io.formats.table.region._MAX_HEAD_ROWS", 10)
    data = np.tile(BODY, (5, 1))
    rows = build_rows(data, ids=[f"s{i}" for i in range(60)])
    rows[25][0], rows[33][0] = "'=1", "Total"  # the last of a batch, but not of the table
    content = (
        format_rows(rows[:45]) + "# note\n" + format_rows([*rows[45:], ["Total", *WAVELENGTHS]])
    )
    source = read_table(save_text(content + "\n" * 20))
    assert_array_equal(source.data, data)
    assert write_table(source, "out.csv").read_text() == content
    for invalid_row, message in (
        ([*rows[35], "7"], "12: '7' is beyond the last column"),
        (rows[35][:-1], "11: the line"),
    ):
        with pytest.raises(InputError, match=f"line 36, column {message}"):
            read_table(save_text(format_rows([*rows[:35], invalid_row, *rows[36:]])))
    with pytest.raises(InputError, match="line 19, column 12: '7' is beyond the last column"):
        read_table(save_text(format_rows(rows[:18] + [[*row, "7"] for row in rows[18:]])))


def test_labels_round_trip_between_text_and_workbook(save_text, write_table):
    ids = ["007", "-1.5", "1.50", " a ", 'say "x", twice', "é\nü", *IDS[6:]]
    rows = [["Spectra"], [], *build_rows(header=WAVELENGTHS, ids=ids)]
    with (path := save_text("")).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    sheet = write_table(read_table(path), "out.xlsx")
    assert openpyxl.load_workbook(sheet).active["B3"].value == 900
    assert (
        read_cells(write_table(read_table(write_table(read_table(sheet), "out.tsv")), "back.csv"))
        == rows
    )


def test_extension_selects_delimiter(save_text, write_table):
    rows = build_rows(header=np.arange(10) + 0.5, ids=IDS)
    source = read_table(save_text(join_rows(rows, ";").replace(".", ",")))
    assert write_table(source, "out.tsv").read_text() == join_rows(rows, "\t")
    source = read_table(save_text("A title\n" + join_rows(rows, "  "), "in.dat"))
    assert read_cells(write_table(source, "out.csv")) == [["A title"], *rows]


def test_formula_labels_are_escaped(save_text, write_table):
    ids = ["=1+1", "<script>", "@A1", "+A1", "-A1", "'=2", "-1.5", "#REF", *IDS[8:]]
    rows = [["# a", "=2+2"], *build_rows(header=["=B1", *NAMES[1:]], ids=ids)]
    source = read_table(save_text(join_rows(rows).replace("'", "''")))
    escaped_path = write_table(source, "out.csv")
    written = read_cells(escaped_path)
    assert (written[0][1], written[1][1]) == ("'=2+2", "'=B1")
    assert [row[0] for row in written[2:9]] == [
        *("'=1+1", "<script>", "'@A1", "'+A1", "'-A1", "''=2", "-1.5")
    ]
    sheet = openpyxl.load_workbook(write_table(read_table(escaped_path), "out.xlsx")).active
    assert [str(cell.value) for cell in sheet["A"][2:]] == ids
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}


def test_workbook_preserves_non_data_cells(save_workbook, write_table):
    rows = [[None, datetime(2024, 5, i + 1), *row] for i, row in enumerate(BODY.round(9).tolist())]
    path = save_workbook(data=[[], [None, "day", *range(900, 920, 2)], *rows], notes=[["=1+1", 3]])
    source = read_table(patch_sheet(path, rb'(<c r="D2"[^>]*>)', rb"\1<f>C2+2</f>"))
    assert_array_equal(source.data, BODY.round(9))
    result = read_table(output := write_table(source, "out.xlsx", BODY / 3))
    assert_array_equal(result.data, BODY / 3)
    assert result.axes == "SX"
    copied = openpyxl.load_workbook(output)
    assert list(copied["notes"].values) == [("=1+1", 3)]
    assert (copied["data"]["B3"].value, copied["data"]["D2"].value) == (datetime(2024, 5, 1), 902)


def test_sheets_are_chosen_by_name(save_workbook):
    path = save_workbook(notes=[["hello"]], first=build_rows(), second=build_rows(2 * BODY))
    with pytest.raises(InputError, match=r"'first', 'second'\. Choose one with --dataset"):
        read_table(path)
    with pytest.raises(InputError, match="no sheet 'third'"):
        read_table(path, dataset="third")
    assert_array_equal(read_table(path, dataset="second").data, 2 * BODY)


def test_oversized_and_corrupt_workbooks(save_workbook, write_table):
    path = patch_sheet(save_workbook(data=build_rows()), rb'ref="A1:J12"', b'ref="A1:XFD1048576"')
    assert_array_equal(read_table(path).data, BODY)
    merged = b'</sheetData><mergeCells><mergeCell ref="A20:XFD1048576"/></mergeCells>'
    with pytest.raises(InputError, match="merged or linked ranges"):
        write_table(read_table(patch_sheet(path, b"</sheetData>", merged)), "out.xlsx")
    with pytest.raises(InputError, match="outside Excel's grid"):
        read_table(patch_sheet(save_workbook(data=build_rows()), b'r="J12"', b'r="ZZZ12"'))
    with pytest.raises(InputError, match="unpacks to"):
        read_table(patch_sheet(path, b"<sheetData>", b"<sheetData>" + b" " * 2**24))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"not a valid \.xlsx"):
        read_table(path)


def test_size_limits(save_text, save_workbook, monkeypatch):
    with (path := save_text("1,2\n")).open("r+b") as file:
        file.truncate(records.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit for a text table"):
        read_table(path)
    path.unlink()
    monkeypatch.setattr(workbook, "MAX_CELLS", 100)
    with pytest.raises(InputError, match="more than 100 cells"):
        read_table(save_workbook(data=build_rows()))


@pytest.mark.parametrize("name", ["out.csv", "out.dat", "out.xlsx"])
def test_arrays_round_trip_through_tables(name, save_npy, write_table):
    assert_array_equal(
        read_table(write_table(io.read(save_npy(BODY * 1e-200)), name)).data, BODY * 1e-200
    )
    signal = BODY[0].astype("f4")
    assert_array_equal(
        read_table(write_table(io.read(save_npy(signal)), name)).data.astype("f4"), signal[:, None]
    )


@pytest.mark.parametrize(
    ("array", "name", "message"),
    [
        (np.zeros((2, 3, 4)), "out.csv", "one or two axes"),
        (np.zeros((2, 3), complex), "out.csv", "complex"),
        (np.zeros((2, 16385), "u1"), "out.xlsx", "2 x 16,385"),
        (np.zeros(2**20 + 1, "u1"), "out.xlsx", "1,048,577 x 1"),
    ],
)
def test_unsupported_output_is_rejected_before_writing(array, name, message, save_npy, tmp_path):
    with pytest.raises(InputError, match=message):
        io.check_output(
            tmp_path / name,
            io.read(save_npy(array)),
            io.resolve_layout(array.shape),
            overwrite=False,
        )

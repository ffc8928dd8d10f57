"""Data files as people save them."""

import bz2
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pytest

from stam_tasks.data import limits
from stam_tasks.data.files import DataError
from stam_tasks.data.user.encoding import encode
from stam_tasks.data.user.reading import read_table
from stam_tasks.data.user.sheet import Choices

RANDOM = np.random.default_rng(0)
ROWS = [["Size", "Town", "Price", "Kind"]] + [
    [f"{RANDOM.normal():.2f}", ["Ely", "Rye", "St Ives, Cambs"][i % 3], f"{900 + 37.5 * i:.1f}", ["NA", "EU"][i % 2]]
    for i in range(40)
]


def text(rows=ROWS, separator=",", end="\n", number=lambda cell: cell):
    def shown(cell):
        cell = number(cell) if cell[-1:].isdigit() else cell
        return f'"{cell}"' if separator in cell else cell

    return "".join(separator.join(map(shown, row)) + end for row in rows)


@pytest.fixture
def read(tmp_path):
    def encoded(content, target="Kind", name="data.csv", kind=None, **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return encode(path, read_table(path, Choices(target, **options)), kind)

    return encoded


def with_cell(row, column, value):
    return [
        [value if (r, c) == (row, column) else cell for c, cell in enumerate(cells)] for r, cells in enumerate(ROWS)
    ]


SAVED = {
    "semicolons and decimal commas": text(separator=";", number=lambda cell: cell.replace(".", ",")),
    "quoted decimal commas": text(number=lambda cell: cell.replace(".", ",")),
    "thousands": text(number=lambda cell: f"{float(cell):,}"),
    "money": text(number=lambda cell: f"(${cell[1:]})" if cell[0] == "-" else f"${cell}"),
    "tabs": text(separator="\t"),
    "mark and Windows": "\ufeff" + text(end="\r\n"),
    "title": "Kind, by town\n\n" + text(),
    "padded title": "Sales;;;\n;;;\n" + text(separator=";"),
    "blank rows": text([*ROWS[:5], [], ["", "", "", ""], *ROWS[5:], []]),
    "capitals": text().upper(),
    "trailing separator": text(end=",\n"),
    "spaces": text(separator=" "),
    "aligned": "".join("  " + " \t ".join(f'"{cell}"' for cell in row) + "  \n" for row in ROWS),
    "row numbers": text([[str(i or "Id"), *row] for i, row in enumerate(ROWS)]),
    "total": text([*ROWS, ["", "Total", f"{sum(float(row[2]) for row in ROWS[1:])}", ""]]),
    "total among numbers": text([*ROWS, [], ["Average:", "", "1631.25", "EU"]]),
    "total without a label": text([*ROWS, ["", "", f"{sum(float(row[2]) for row in ROWS[1:])}", "EU"]]),
    "pivot table": text([*ROWS, ["0.1", "All", "65250", "EU"]]),
    "statistics and a source": text(
        [*ROWS, ["", "Average", "1631", ""], ["", "Count", "40", ""], ["Source: us", "", "", ""]]
    ),
    "sum and mean": text([*ROWS, ["", "", "65300", "EU"], ["", "", "1631.25", "EU"]]),
    "statistics": text([*ROWS, ["0", "Median", "1600", "EU"], ["1", "Std dev", "430", "EU"]]),
    "remark": text() + "Source: our own\n",
    "title that names the target": "Of every Kind here\n" + text(separator=" "),
    "NumPy's header": "# " + text(separator=" "),
    "R's row numbers": text([ROWS[0], *([str(i), *row] for i, row in enumerate(ROWS[1:], 1))], " "),
    "subtotal": text([*ROWS[:5], ["", "Subtotal", "3825.0", "EU"], *ROWS[5:]]),
    "index": text([[str(i or ""), *row] for i, row in enumerate(ROWS)]),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_form_gives_the_clean_result(read, content):
    np.testing.assert_equal(read(content, "kind").examples.split, read(text()).examples.split)


def test_what_is_encoded(read):
    encoded = read(text())
    train, validation = encoded.examples.split
    assert (train.inputs.shape, validation.inputs.shape, encoded.outputs) == ((32, 5), (8, 5), 2)
    np.testing.assert_allclose([train.inputs[:, 1].mean(), train.inputs[:, 1].std()], [0, 1], atol=1e-6)
    assert (train.inputs[:, 2:].sum(axis=1) == 1).all() and "'EU', 'NA'" in " ".join(encoded.notes)
    assert read(text(), "price").examples.split.train.targets.dtype == np.float32


def test_empty_cells_are_counted(read):
    rows = with_cell(1, 0, "")
    rows[4][0], rows[5][1], rows[6][3] = ".", "", "\u00a0"
    encoded = read(text(rows))
    notes, inputs = " ".join(encoded.notes), np.concatenate([part.inputs for part in encoded.examples.split])
    assert "1 row(s) with an empty 'Kind'" in notes and "3 empty cell(s)" in notes and "'Size', 'Town'" in notes
    assert len(inputs) == 39 and np.isfinite(inputs).all() and inputs[:, 2].sum() == 2


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (text(), {"target": "Kynd"}, "no column 'Kynd'.*Did you mean 'Kind'"),
        (text(), {"target": None}, "--target. It has 'Size', 'Town'"),
        (text().replace("NA", "EU"), {}, "single class, 'EU'"),
        ("Title\n" + text([*ROWS[:7], ROWS[7][:3], *ROWS[8:]]), {}, "Line 9 .* 3 cell.*header has 4"),
        (text([*ROWS[:7], [*ROWS[7], "x"], *ROWS[8:]]), {}, "Line 8 .* 5 cell"),
        (text(with_cell(5, 2, "12o")), {}, "Line 6 .* '12o' in 'Price'"),
        (text(with_cell(5, 2, "inf")), {}, "line 6 .* inf in 'Price'"),
        (text(with_cell(0, 1, "Size")), {}, "Columns 1 and 2 .* 'Size'"),
        (text(ROWS[:1]), {}, "no rows"),
        ("", {}, "no header"),
        (text().encode("utf-16"), {}, "not UTF-8"),
        (text(), {"kind": "regression"}, "holds text"),
        ("a\tKind\n" + "1,234\tx\n2,345\ty\n" * 9, {}, "decimals or thousands"),
        ("a;Kind\n" + "950;x\n1.200;y\n" * 9, {}, "decimals or thousands"),
        ("a,Kind,c\n" + '1,x,"\n2,y,z\n3,x,"\n' * 9, {}, "quote on line 2 .* line 4"),
        ("1 1:0.5 2:1\n0 2:1 1:3\n", {}, "line 2 is not"),
        (b"junk", {"name": "data.npz"}, "cannot be read"),
        (b"junk", {"name": "data.xlsx"}, "cannot be read"),
        (b"junk", {"name": "data.parquet"}, "cannot be read"),
        (gzip.compress(text().encode())[:-30], {"name": "data.csv.gz"}, "cannot be read"),
        (b"{}", {"name": "data.json.gz"}, "is JSON, which is not read"),
        ("on,Kind\n" + "01/02/2024,x\n03/04/2024,y\n" * 9, {}, "'01/02/2024' could have its day or its month first"),
        (text(ROWS[1:]), {}, "no column 'Kind'.* '1', '2', '3', '4'"),
        (None, {}, "no file"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named_with_its_place(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


def test_a_tick_is_a_feature_and_a_time_of_day_is_not_libsvm(read):
    encoded = read("id\tat\ttick\tKind\n" + "3\t12:05\t1\tx\n3\t12:05\t\ty\n" * 9)
    train = encoded.examples.split.train
    assert train.inputs.shape == (14, 2) and abs(np.corrcoef(train.inputs[:, 1], train.targets)[0, 1]) > 0.99


def test_columns_can_be_dropped_or_taken_as_text(read):
    assert read(text(with_cell(5, 2, "12o")), drop=["price"]).examples.split.train.inputs.shape == (32, 4)
    assert "never repeating: 'Price'" in " ".join(read(text(), text=["Price"]).notes)


def test_npz_and_libsvm_give_what_a_table_does(read, tmp_path):
    inputs, labels = RANDOM.normal(size=(30, 2)).round(3), np.arange(30) % 3
    np.savez(tmp_path / "data.npz", X=inputs, y=labels)
    rows = list(zip(labels, *inputs.T, strict=True))
    expected = read("Kind,a,b\n" + "".join("{},{},{}\n".format(*row) for row in rows)).examples.split
    np.testing.assert_equal(read(None, None, "data.npz").examples.split, expected)
    np.testing.assert_equal(read("".join("{} 1:{} 2:{}\n".format(*r) for r in rows), None).examples.split, expected)


@pytest.mark.parametrize(
    "name", ["data.parquet", "data.xlsx", "data.csv.gz", "data.CSV.BZ2", "data.xz", "data.csv.zip"]
)
def test_every_format_gives_the_clean_result(read, tmp_path, name):
    table, path = pd.read_csv(io.StringIO(text()), keep_default_na=False), tmp_path / name
    if name.endswith("parquet"):
        table.to_parquet(path)
    elif name.endswith("xlsx"):
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"About": ["this"], "By": ["us"]}).to_excel(book, sheet_name="Cover")
            table.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    elif name.endswith("zip"):
        table.to_csv(path, index=False)
    else:
        path.write_bytes({"gz": gzip, "BZ2": bz2, "xz": lzma}[path.suffix[1:]].compress(text().encode()))
    np.testing.assert_equal(read(None, name=name).examples.split, read(text()).examples.split)


@pytest.mark.parametrize("title", ["", "Sales of 2024\n\n"])
def test_without_a_header_every_row_is_data_even_one_that_holds_the_targets_number(read, title):
    rows = with_cell(9, 0, "4")
    np.testing.assert_equal(read(title + text(rows[1:]), "4").examples.split, read(text(rows)).examples.split)


@pytest.mark.parametrize("header", [["0", "1", "2", "3"], ["2019", "Town", "2020", "2021"]])
def test_a_header_of_numbers_is_a_header(read, header):
    np.testing.assert_equal(read(text([header, *ROWS[1:]]), header[3]).examples.split, read(text()).examples.split)


def test_na_is_a_missing_class_unless_the_target_is_named_as_text(read):
    content = text(with_cell(2, 3, "AS")).replace("EU", "AS", 5)
    assert read(content).outputs == 2 and "20 row(s) with an empty 'Kind'" in " ".join(read(content).notes)
    assert read(content, text=["Kind"]).outputs == 3


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d/%m/%Y %H:%M", "%d-%b-%Y", "%B %d, %Y"])
def test_the_season_is_linear_in_a_dates_inputs(read, form):
    days = pd.date_range("2020-01-01", periods=200, freq="5D")
    table = pd.DataFrame({"on": days.strftime(form), "Kind": np.cos(days.day_of_year / 58.13 + 1)})
    inputs, targets = read(table.to_csv(index=False)).examples.split.train
    assert np.abs(inputs @ np.linalg.lstsq(inputs, targets)[0] - targets).max() < 0.05


def test_identifiers_are_left_out_but_times_and_measurements_are_not(read):
    counted = np.arange(40)
    columns = {"customerID": 7 * counted[::-1], "n": counted + 5, "year": counted + 1980, "paid": counted**2}
    content = pd.DataFrame(columns | {"Kind": counted % 2}).to_csv(index=False)
    assert "names them: 'customerID', 'n'." in " ".join(read(content).notes)
    assert read(content, keep=["n"]).examples.split.train.inputs.shape[1] == 3


def test_numbers_without_a_header_are_split_where_they_stay_numbers(read):
    table = pd.DataFrame(RANDOM.normal(size=(30, 2)).round(2) + 0.001)
    expected = read(table.add_prefix("c").to_csv(index=False), "c1").examples.split
    np.testing.assert_equal(read(table.to_csv(index=False), "1").examples.split, expected)
    spaced = table.round(2).to_csv(index=False, header=False, sep=" ", decimal=",", float_format="%.2f")
    np.testing.assert_allclose(read(spaced, "2").examples.split.train.targets, expected.train.targets, atol=1e-5)


def test_years_of_two_digits_keep_their_order(read):
    born = pd.date_range("1950-01-20", "2004-01-20", periods=60)
    inputs, targets = read(
        pd.DataFrame({"born": born.strftime("%d/%m/%y"), "Kind": born.year}).to_csv()
    ).examples.split.train
    assert np.corrcoef(inputs[:, 0], targets[:, 0])[0, 1] > 0.999


@pytest.mark.parametrize("name", ["Total Recall", "Max"])
def test_a_last_row_that_only_sounds_like_a_total_is_data(read, name):
    assert "as totals" not in " ".join(read(text(with_cell(40, 1, name))).notes)


def test_a_class_that_is_called_total_is_data(read):
    assert len(read(text().replace("EU", "Total")).examples.split.train.inputs) == 32


def test_a_very_wide_table_and_a_very_long_cell_are_read(read):
    wide = pd.DataFrame(RANDOM.normal(size=(12, 8000))).add_prefix("x").assign(Kind=6 * ["a", "b"])
    assert read(wide.to_csv(index=False)).examples.split.train.inputs.shape == (9, 8000)
    assert read(text(with_cell(3, 1, 200_000 * "w"))).outputs == 2


def test_a_file_past_the_limit_is_refused_before_its_rows_are_checked(read, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CELLS", 100)
    with pytest.raises(DataError, match="limits are 100 cells"):
        read(text() + "ragged\n")

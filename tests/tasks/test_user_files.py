"""Data files as people save them."""

import numpy as np
import pytest

from stam_tasks.data.files import DataError
from stam_tasks.data.user import limits
from stam_tasks.data.user.encoding import encode
from stam_tasks.data.user.reading import read_table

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
        return encode(path, read_table(path, target, **options), kind)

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
    "index": text([[str(i or ""), *row] for i, row in enumerate(ROWS)]),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_form_gives_the_clean_result(read, content):
    np.testing.assert_equal(read(content, "kind").examples.split, read(text()).examples.split)


def test_what_is_encoded(read):
    encoded = read(text())
    train, validation = encoded.examples.split
    assert (train.inputs.shape, validation.inputs.shape, encoded.outputs) == ((32, 5), (8, 5), 2)
    np.testing.assert_allclose([train.inputs[:, 4].mean(), train.inputs[:, 4].std()], [0, 1], atol=1e-6)
    assert (train.inputs[:, 1:4].sum(axis=1) == 1).all() and "'EU', 'NA'" in encoded.notes[1]
    assert read(text(), "price").examples.split.train.targets.dtype == np.float32


def test_empty_cells_are_counted(read):
    rows = with_cell(1, 0, "")
    rows[4][0], rows[5][1], rows[6][3] = "n/a", "", "\u00a0"
    encoded = read(text(rows))
    notes, inputs = " ".join(encoded.notes), np.concatenate([part.inputs for part in encoded.examples.split])
    assert "1 row(s) with an empty 'Kind'" in notes and "3 empty cell(s)" in notes and "'Size' (2)" in notes
    assert len(inputs) == 39 and np.isfinite(inputs).all() and inputs[:, 1].sum() == 2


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
    assert train.inputs.shape == (14, 1) and abs(np.corrcoef(train.inputs[:, 0], train.targets)[0, 1]) > 0.99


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


def test_a_file_past_the_limit_is_refused_before_its_rows_are_checked(read, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CELLS", 100)
    with pytest.raises(DataError, match="limits are 100 cells"):
        read(text() + "ragged\n")

"""A user's own data file, of any kind that a sweep reads, as one table."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow as pa
from fsspec.utils import infer_compression
from pyarrow import parquet
from python_calamine import CalamineError

from stam_tasks.data.delimited import SEPARATORS, Cells, read_delimited, tabulate
from stam_tasks.data.files import DataError
from stam_tasks.data.layout import find_layout
from stam_tasks.data.libsvm import looks_like_libsvm
from stam_tasks.data.limits import MOST_BYTES, check_bytes, check_size
from stam_tasks.data.user.arrays import read_npz, read_sparse
from stam_tasks.data.user.columns import sheet_of
from stam_tasks.data.user.sheet import Choices, Sheet, listed

_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_UNREAD = {
    "JSON": ".json .jsonl .ndjson",
    "HDF5": ".h5 .hdf5",
    "Feather or Arrow": ".feather .arrow",
    "a pickle": ".pkl .pickle .joblib .pt",
    "a single NumPy array": ".npy",
    "SQLite": ".sqlite .sqlite3 .db",
    "MATLAB": ".mat",
    "R data": ".rds .rda .rdata",
    "Stata": ".dta",
    "SPSS": ".sav",
    "SAS": ".sas7bdat .xpt",
    "ARFF": ".arff",
    "XML or HTML": ".xml .html .htm",
    "PDF": ".pdf",
    "Apple Numbers": ".numbers",
    "ORC or Avro": ".orc .avro",
    "a tar, 7z or RAR archive": ".tar .tgz .7z .rar",
}
_DAMAGE = (ValueError, EOFError, OSError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def read_table(path: Path, choices: Choices) -> Sheet:
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    compression = infer_compression(path.name.lower())
    suffix = (Path(path.stem) if compression else path).suffix.lower()
    for name, suffixes in _UNREAD.items():
        if suffix in suffixes.split():
            raise DataError(f"{path} is {name}, which is not read. Save it as CSV, Parquet, .xlsx or .npz.")
    try:
        check_bytes(path, _unpacked_size(path))
        if suffix in (".parquet", ".pq"):
            return sheet_of(path, _read_parquet(path), choices)
        if suffix in _SPREADSHEETS:
            return sheet_of(path, _read_spreadsheet(path, choices.target), choices)
        if suffix != ".npz" and (compression or not looks_like_libsvm(path)):
            cells = read_delimited(path, _lines(path, compression), choices.target, path.stat().st_size)
            notes = [f"The columns are separated by {SEPARATORS[cells.separator]}.", *cells.notes]
            return sheet_of(path, cells._replace(notes=notes), choices)
        if choices.drop or choices.text or choices.keep:
            raise DataError(f"--drop, --text and --keep name columns, and those of {path} have no names.")
        return read_npz(path, choices.target) if suffix == ".npz" else read_sparse(path)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or give it its format's extension.") from None
    except (*_DAMAGE, pa.ArrowException, CalamineError) as error:
        raise DataError(f"{path} cannot be read: {str(error).strip().rstrip('.')}.") from None


def _unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as zipped:
        files = [own for own in zipped.namelist() if not own.endswith("/") and not own.startswith("__MACOSX")]
        if path.suffix.lower() == ".zip" and (len(files) != 1 or files != zipped.namelist()[:1]):
            raise DataError(f"{path} holds a folder or several files. Unpack it, and name the one to read.")
        return sum(member.file_size for member in zipped.infolist())


def _lines(path: Path, compression: str | None) -> Iterator[str]:
    local, read = fsspec.filesystem("file"), 0
    with local.open(str(path.resolve()), "rt", compression=compression, encoding="utf-8-sig", newline="") as file:
        while line := file.readline(MOST_BYTES):
            check_bytes(path, read := read + len(line))
            yield line


def _read_parquet(path: Path) -> Cells:
    metadata = parquet.read_metadata(path)
    check_size(path, metadata.num_rows, metadata.num_columns)
    table = pd.read_parquet(path)
    table = table.reset_index(drop=not any(table.index.names))
    columns = {
        str(name): own.astype(float)
        if own.dtype.kind in "iuf"
        else own.astype(str).where(own.notna(), "").astype(pd.ArrowDtype(pa.string()))
        for name, own in table.items()
    }
    return Cells(pd.DataFrame(columns, copy=False).set_axis(range(1, len(table) + 1)), [])


def _read_spreadsheet(path: Path, target: str | None) -> Cells:
    """The longest of the sheets that have the target."""
    book = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False, engine="calamine")
    sheets = {name: sheet.fillna("").to_numpy().tolist() for name, sheet in book.items()}
    layouts = {name: layout for name, rows in sheets.items() if (layout := find_layout(rows[:2000], target))}
    if not layouts:
        raise DataError(f"{path} has no sheet with two or more columns.")
    name = max(layouts, key=lambda name: (layouts[name].fit[:2], len(sheets[name]) - layouts[name].above))
    cells = tabulate(path, ((range(line, line + 1), row) for line, row in enumerate(sheets[name], 1)), layouts[name])
    others = [other for other in book if other != name]
    note = f"Read the sheet {name!r}, and not {listed(others)}." if others else f"Read the sheet {name!r}."
    return cells._replace(notes=[note, *cells.notes])

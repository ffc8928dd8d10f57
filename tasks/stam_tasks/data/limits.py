"""How large a user's data may be."""

from stam_tasks.data.files import DataError

MOST_CELLS, MOST_COLUMNS, MOST_BYTES = 200_000_000, 20_000, 2_000_000_000


def check_size(path: object, rows: int | float, columns: int, stage: str = "") -> None:
    if rows * columns > MOST_CELLS or columns > MOST_COLUMNS:
        raise DataError(
            f"{path} has about {rows:,.0f} rows of {columns:,} columns{stage}. The limits are {MOST_CELLS:,} cells "
            f"and {MOST_COLUMNS:,} columns: sweep a part of it, or write a Problem that reads it."
        )


def check_bytes(path: object, size: int) -> None:
    if size > MOST_BYTES:
        raise DataError(f"{path} holds more than the limit of {MOST_BYTES:,} bytes, unpacked. Sweep a part of it.")

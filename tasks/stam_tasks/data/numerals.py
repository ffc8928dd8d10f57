"""Numbers as people write them."""

import re
import unicodedata
from collections.abc import Iterable

MISSING_AMONG_WORDS = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "?", "."))
_MISSING = MISSING_AMONG_WORDS | {"none", "-", "–", "—", "#div/0!", "#value!", "#ref!", "#num!"}
_DECORATION = re.compile(r" ?[$€£¥₹%] ?|(?<=\d)[ '’](?=\d{3})")


def _grammar(decimal: str) -> re.Pattern[str]:
    point, group = map(re.escape, (decimal, "," if decimal == "." else "."))
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?", re.IGNORECASE)


_GRAMMARS = {decimal: _grammar(decimal) for decimal in ".,"}


def tidy(cell: str) -> str:
    """One spelling for text that looks the same."""
    return " ".join(unicodedata.normalize("NFKC", cell).split())


def folded(name: str) -> str:
    return tidy(name).casefold()


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def parse(cell: str, decimal: str) -> float | None:
    """The number in a cell; `None` if it holds none."""
    bare = re.sub(r"^\((.*)\)$", r"-\1", _DECORATION.sub("", tidy(cell).replace("−", "-")))
    if not _GRAMMARS[decimal].fullmatch(bare):
        return None
    return float(bare.replace("," if decimal == "." else ".", "").replace(decimal, ".")) / (100 if "%" in cell else 1)


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """What most cells that can be read only one way use. Raises `ValueError` if none decides and it matters."""
    votes = [(parse(cell, ".") is not None, parse(cell, ",") is not None, cell) for cell in cells]
    points, commas = (sum(vote[:2] == only for vote in votes) for only in ((True, False), (False, True)))
    if points or commas:
        return "," if commas > points else "."
    doubtful = {mark: cell for is_number, _, cell in votes for mark in ".," if is_number and mark in cell}
    # Semicolons go with decimal commas, and the other separators with points.
    usual, other = ",." if separator == ";" else ".,"
    if other in doubtful and separator != ",":
        raise ValueError(f"the {other!r} in {doubtful[other]!r} could mark decimals or thousands")
    return usual if usual in doubtful else "."

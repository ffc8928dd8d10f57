"""The error that the command prints without a traceback."""

from collections.abc import Iterable


class BenchError(Exception):
    """Something that the user can put right. The message names the cause."""


def chosen(text: str, known: Iterable[str], kind: str, listed: str = "") -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.lower().replace(",", " ").split()))
    for name in names or [text]:
        if name not in known:
            raise BenchError(f"There is no {kind} {name!r}. Choose from: {listed or ', '.join(known)}.")
    return names

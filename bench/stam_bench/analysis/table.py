"""A finished table, ready for the terminal or the page."""

import math
from typing import NamedTuple

METRIC_NAMES = {
    "final_accuracy": "accuracy",
    "final_loss": "loss",
    "online_loss": "online loss",
    "recovery_steps": "steps to recover",
}


def ratio_text(value: float | None) -> str:
    if value is None:
        return ""
    if math.isinf(value):
        return "diverged"
    return f"{value:.3f}" if 0.01 <= value < 10 else f"{value:,.0f}" if 10 <= value < 1e5 else f"{value:.2g}"


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]
    note: str = ""
    commands: tuple[str, ...] = ()
    """Lines to copy, which must not be wrapped into cells."""

    @property
    def columns(self) -> list[str]:
        """Those that hold anything."""
        return list(dict.fromkeys(name for row in self.rows for name in row if any(r.get(name) for r in self.rows)))

"""A finished table, ready for the terminal or the page."""

from typing import NamedTuple

METRIC_NAMES = {
    "final_accuracy": "accuracy",
    "final_loss": "loss",
    "online_loss": "online loss",
    "recovery_steps": "steps to recover",
}


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        """Those that hold anything."""
        return list(dict.fromkeys(name for row in self.rows for name in row if any(r.get(name) for r in self.rows)))

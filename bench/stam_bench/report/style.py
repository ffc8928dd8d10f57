"""One look for every figure."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import PyTree
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stam_bench.optimizers.registry import label

# Okabe-Ito and Paul Tol colours, which stay apart under colour blindness. Markers are a second cue.
_LOOKS = {
    "stam": ("#0072B2", "o"),
    "stam_lite": ("#D55E00", "s"),
    "adamw": ("#000000", "^"),
    "nadam": ("#009E73", "v"),
    "rmsprop": ("#CC79A7", "D"),
    "lion": ("#E69F00", "P"),
    "lamb": ("#56B4E9", "X"),
    "sgd_momentum": ("#882255", "<"),
    "adagrad": ("#999933", ">"),
    "adam": ("#777777", "p"),
    "adabelief": ("#332288", "h"),
    "radam": ("#44AA99", "*"),
    "sgd": ("#222255", "^"),
    "sgd_warmup": ("#999999", "v"),
    "sps": ("#EE7733", "o"),
    "sps_loose": ("#AA3377", "X"),
    "ngn": ("#009988", "s"),
    "spp": ("#33BBEE", "D"),
    "stam_auto": ("#CC3311", "*"),
    "adamw_cosine": ("#117733", "v"),
    "stam_auto_light": ("#EE99AA", "*"),
    "muon": ("#0077BB", "o"),
    "prodigy": ("#DDAA33", "s"),
    "schedule_free": ("#228833", "D"),
}
GUIDE = "#666666"
RC = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.2,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # embedded TrueType, which publishers ask for
}


class Drawing(NamedTuple):
    name: str
    caption: str
    figure: Figure
    sources: tuple[str, ...] = ()
    """The experiments that it is drawn from, whose caveats it carries."""


def plotted(names: Iterable[str]) -> list[str]:
    """Those of these optimizers that have a look, in the order of every legend."""
    present = set(names)
    return [name for name in _LOOKS if name in present]


def colour(name: str) -> str:
    return _LOOKS[name][0]


def look(name: str) -> dict[str, PyTree]:
    return {"color": colour(name), "marker": _LOOKS[name][1], "label": label(name)}


def looks_for(names: Sequence[str]) -> dict[str, dict[str, PyTree]]:
    """Those without a look of their own borrow one that is not in use."""
    spare = itertools.cycle([name for name in _LOOKS if name not in names] or _LOOKS)
    return {name: look(name if name in _LOOKS else next(spare)) for name in names}


def panels(columns: int, height: float = 2.9, **options: PyTree) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(max(6.0, min(3.3 * columns, 9.0)), height), layout="constrained")
    return figure, list(figure.subplots(1, columns, squeeze=False, **options).ravel())


def shared_legend(figure: Figure) -> None:
    entries = {
        name: handle for axes in figure.axes for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    for text in figure.legend(entries.values(), entries.keys(), loc="outside right center").get_texts():
        text.set_parse_math(False)  # users name their own optimizers


def drawable(table: pd.DataFrame) -> pd.DataFrame:
    """With a gap for a run that diverged, and nothing too large for a logarithmic axis."""
    return table.clip(upper=1e30).where(table.abs() < np.inf)


def smoothed(curve: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    """A trailing mean, and the step at which each of its values is known."""
    return np.arange(window - 1, len(curve)), np.convolve(curve, np.full(window, 1 / window), "valid")

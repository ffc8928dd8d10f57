"""What `stam-bench speed` prints."""

import itertools
import math
from collections.abc import Sequence

from stam_bench.analysis.phases import describe_environments
from stam_bench.analysis.table import Table
from stam_bench.errors import chosen
from stam_bench.report.terminal import make_console, show_table
from stam_bench.running.timing import INTERFACES
from stam_bench.speed import devices, steps, trees
from stam_bench.speed.runner import runner_rows
from stam_bench.storage import provenance


def time_steps(
    tree_names: str | None,
    sizes: Sequence[int],
    leaves: int,
    interfaces: str,
    dtypes: str,
    optimizers: str | None,
    rounds: int,
) -> None:
    console, shapes_of = make_console(), trees.trees(leaves)
    names = steps.USUAL if optimizers is None else chosen(optimizers, steps.TIMED, "optimizer")
    cases = itertools.product(
        trees.USUAL if tree_names is None else chosen(tree_names, shapes_of, "tree"),
        sizes,
        chosen(interfaces, INTERFACES, "interface"),
        chosen(dtypes, steps.DTYPES, "dtype"),
    )
    for tree, size, interface, dtype in cases:
        shapes = shapes_of[tree](size)
        title = f"{tree}, {interface}: {sum(map(math.prod, shapes)):,} {dtype} parameters; leaves: {len(shapes)}"
        with console.status(title):
            rows = steps.time_case(steps.Case(shapes, interface, dtype), names, rounds)
        show_table(Table(title, rows), console)
    console.print(
        f"Median of {rounds} steps, and the slowest as a multiple of it. State and temporaries are multiples of the "
        "parameters. Without jit, optimizers share compiled kernels, so later rows compile less.",
        f"Peers: {'; '.join(f'{steps.TIMED[name].peer} for {name}' for name in names)}.",
        describe_environments([provenance.environment()]),
        sep="\n",
    )
    if not steps.has_authors_package():
        console.print("stam-optimizer is not installed, so it was left out.")


def plan_devices() -> None:
    console = make_console()
    with console.status("Compiling, which takes a few minutes"):
        rows = devices.device_rows(devices.MODELS, devices.DEVICES)
    note = (
        "Bytes are those of one device, as multiples of its share of the parameters. Arithmetic is one device's, as a "
        f"share of the whole update's. {describe_environments([provenance.environment()])}"
    )
    show_table(Table(f"One update on {devices.DEVICES} devices, with matrices split by rows", rows, note), console)


def time_runner() -> None:
    console = make_console()
    with console.status("Timing the runner, which takes a few minutes"):
        rows = list(runner_rows())
    show_table(Table("", rows, describe_environments([provenance.environment()])), console)

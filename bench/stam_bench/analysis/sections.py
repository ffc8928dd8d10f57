"""Everything that is said of each experiment, for the terminal and the page alike."""

from collections.abc import Callable
from typing import NamedTuple

from stam_bench.analysis import aggregate, phases, stability, streams
from stam_bench.analysis.scores import complete_runs
from stam_bench.analysis.table import Table
from stam_bench.experiments import AGGREGATE, EXPERIMENTS, GROUPS, SCORED_PHASES
from stam_bench.results import Results

QUICK_WARNING = "QUICK RUN: reduced sizes and seeds. These figures show that the bench works, not what holds."

_TABLES: dict[str, Callable[[Results], list[Table]]] = (
    dict.fromkeys(("phase0", "phase1", "phase5d"), phases.probe_tables)
    | dict.fromkeys(SCORED_PHASES, phases.phase_tables)
    | dict.fromkeys(stability.SWEEPS, stability.sweep_tables)
    | {"beta": streams.beta_tables, "drift": streams.drift_tables, "toy": stability.toy_tables}
)


class Section(NamedTuple):
    name: str
    title: str
    quick: bool
    tables: list[Table]
    warnings: list[str]


def sections(stored: aggregate.Stored) -> list[Section]:
    found = []
    for name in dict.fromkeys((*GROUPS["all"], *EXPERIMENTS)):
        if name not in stored:
            continue
        results = stored[name]
        if name == AGGREGATE:
            title, tables = "All scored phases together", aggregate.aggregate_tables(stored)
            warnings = [note for phase in aggregate.scored(stored) for note in phase.notes]
        else:
            title, tables = EXPERIMENTS[name].title, _TABLES[name](results) if len(results.runs) else []
            warnings = [f"Gap in {variant}: {reason}" for variant, reason in results.gaps.items()] + results.notes
            if left_out := len(results.runs) - len(complete_runs(results)):
                warnings.append(f"Unfinished: {left_out} runs await the rest of their grid. Run the command again.")
        found.append(Section(name, title, results.quick, [table for table in tables if table.rows], warnings))
    return found

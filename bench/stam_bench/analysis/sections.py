"""Everything that is said of each experiment, for the terminal and the page alike."""

from collections.abc import Callable
from typing import NamedTuple

from stam_bench.analysis import aggregate, answer, arena, phases, population, race, stability, streams, workloads
from stam_bench.analysis.answer_table import answer_tables
from stam_bench.analysis.scores import complete_runs
from stam_bench.analysis.standings import scored_runs
from stam_bench.analysis.table import Table
from stam_bench.experiments import AGGREGATE, EXPERIMENTS, GROUPS, SCORED_PHASES
from stam_bench.experiments.population import POPULATION, SIDE_BY_SIDE
from stam_bench.experiments.workloads import LARGE_GPT, WORKLOADS
from stam_bench.optimizers.registry import WITH_STABILITY_INDEX
from stam_bench.storage.results import Results

QUICK_WARNING = "QUICK RUN: reduced sizes and seeds. These figures show that the bench works, not what holds."

_TABLES: dict[str, Callable[[Results], list[Table]]] = (
    dict.fromkeys(("phase0", "phase1", "phase5d"), phases.probe_tables)
    | dict.fromkeys(SCORED_PHASES, phases.phase_tables)
    | dict.fromkeys(stability.SWEEPS, stability.sweep_tables)
    | {"beta": streams.beta_tables, "drift": streams.drift_tables, "toy": stability.toy_tables}
    | {"arena": arena.arena_tables, "race": race.race_tables}
    | {SIDE_BY_SIDE: population.side_by_side_tables, POPULATION: population.population_tables}
    | dict.fromkeys((WORKLOADS.name, LARGE_GPT.name), workloads.workload_tables)
)
LEADING = (SIDE_BY_SIDE, POPULATION, WORKLOADS.name, LARGE_GPT.name)
"""What people come for stands first."""


class Section(NamedTuple):
    name: str
    title: str
    quick: bool
    tables: list[Table]
    warnings: list[str]


def sections(stored: aggregate.Stored) -> list[Section]:
    found = []
    for name in filter(stored.__contains__, dict.fromkeys((*LEADING, *GROUPS["all"], *EXPERIMENTS, *stored))):
        results = stored[name]
        if name == AGGREGATE:
            title, tables = "All scored phases together", aggregate.aggregate_tables(stored)
            warnings = [note for phase in aggregate.scored(stored) for note in phase.notes]
        elif name == answer.SWEEP and "about" in results.settings:
            title, warnings = results.settings["about"]["source"], []
            tables = answer_tables(results) if len(results.runs) else []
        elif name in EXPERIMENTS:
            title, tables = EXPERIMENTS[name].title, _TABLES[name](results) if len(results.runs) else []
            warnings = _warnings(results)
        else:
            title, tables, warnings = "Left out", [], ["This folder does not have the name of an experiment."]
        found.append(Section(name, title, results.quick, [table for table in tables if table.rows], warnings))
    return found


def _has_gaps(results: Results) -> bool:
    """For a search that did not record its plan."""
    if set(results.variants) - set(results.runs["variant"]):
        return True
    return results.name == "arena" and len(results.runs) > 0 and arena.Arena(results).has_open_search


def _warnings(results: Results) -> list[str]:
    warnings = [f"Gap in {variant}: {reason}" for variant, reason in results.gaps.items()] + results.notes
    runs, again = results.runs, f"Run {results.name} again"
    if results.name in LEADING:
        started, scored = (
            set(zip(own["variant"], own["optimizer"], strict=True)) for own in (runs, scored_runs(results))
        )
        if started - scored:
            warnings.append(f"Unfinished: a rival counts only once its setting has been chosen. {again}.")
    elif not results.settings["grid"]:  # a search, which asks for more as it goes
        if results.is_unfinished or (results.planned is None and _has_gaps(results)):
            warnings.append(f"Unfinished: an optimizer counts only once its search has ended. {again}.")
    elif set(results.variants) - set(runs["variant"]) or len(complete_runs(results)) < len(runs):
        warnings.append(f"Unfinished: a seed counts only once its whole grid has run. {again}.")
    if deleted := len(runs) - len(results.traced.runs):
        warnings.append(f"The curves of {deleted} runs are gone, so what needs them is left out. {again}.")
    if len(results.settings["environments"]) > 1:
        warnings.append("These runs come from more than one machine or set of versions; settings.json lists them.")
    unindexed = set(runs["optimizer"]) - set(WITH_STABILITY_INDEX)
    if unindexed and results.name in (*stability.SWEEPS, "toy"):
        warnings.append(f"In runs.csv only, as they record no stability index: {', '.join(sorted(unindexed))}.")
    return warnings

"""The arena's tables, and the verdicts on the targets of `stam_auto`."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from stam_bench.analysis.standings import BETTER_STREAM
from stam_bench.analysis.table import Table, ratio_text
from stam_bench.analysis.verdicts import Claim, Verdict, unmeasured
from stam_bench.experiments.arena import LEVEL, families_of, scorer, shortfall, twice
from stam_bench.experiments.arena_tasks import TASKS
from stam_bench.experiments.families import ADAMW, Family
from stam_bench.optimizers.auto_variants import ABLATIONS, AUTO, CEILINGS, LOSSES
from stam_bench.optimizers.registry import label
from stam_bench.runs import Run, on_seeds, untuned
from stam_bench.storage.results import Results, scores_by_run

_NEAR = 1.25
_FINALISTS = 3  # not the search's own constant, so that a new search does not change how old results read
Column = dict[str, float]
"""For each task, a loss as a multiple of tuned AdamW's."""


class Arena:
    """Mean losses over all stored seeds. Whatever lacks some of them is left out."""

    def __init__(self, results: Results) -> None:
        self._runs = scores_by_run(results.runs)
        self._score, self.seeds = scorer(self._runs), int(results.runs["seed"].max()) + 1
        self.families = families_of(list(dict.fromkeys(results.runs["optimizer"])))
        self.adamw = {task: best for task in TASKS if (best := self._best(ADAMW, task))}
        self.groups = {
            title: [task for task in self.adamw if TASKS[task].set_aside == set_aside]
            for title, set_aside in (("Tasks used in the design", False), ("Tasks set aside", True))
        }

    def _stored(self, family: Family, variant: str) -> list[Run]:
        """On the first seed, best first."""
        runs = (run for run in self._runs if (run.variant, run.seed) == (variant, 0) and run.optimizer in family.names)
        return sorted(runs, key=lambda run: (self._score(run), run.learning_rate))

    def _best(self, family: Family, variant: str) -> Run | None:
        """Of the three best on the first seed, that with the lowest mean. A search that is still open has none."""
        finalists = self._stored(family, variant)[:_FINALISTS]
        losses = {run: loss for run in finalists if (loss := self.loss(run)) is not None}
        return min(losses, key=losses.__getitem__) if finalists and len(losses) == len(finalists) else None

    @property
    def has_open_search(self) -> bool:
        pairs = itertools.product(self.families, {run.variant for run in self._runs})
        return any(self._stored(*pair) and not self._best(*pair) for pair in pairs)

    def loss(self, run: Run | None) -> float | None:
        scores = [self._score(seeded) for seeded in on_seeds(run, self.seeds)] if run else [None]
        return None if None in scores else float(np.mean(np.array(scores, float)))

    def _column(self, runs: Mapping[str, Run | None]) -> Column:
        pairs = {task: (self.loss(run), self.loss(self.adamw[task])) for task, run in runs.items()}
        return {task: own / adamw for task, (own, adamw) in pairs.items() if own is not None and adamw}

    def untuned(self, name: str) -> Column:
        return self._column({task: untuned(task, name) for task in self.adamw})

    def tuned(self, family: Family) -> Column:
        return self._column({task: self._best(family, task) for task in self.adamw})

    def one_setting(self, family: Family) -> tuple[Run | None, Column]:
        """Of the settings that have every seed on every task, that which is level with AdamW most often."""
        cells = self._stored(family, next(iter(self.adamw), ""))
        columns = {cell: self._column({task: cell._replace(variant=task) for task in self.adamw}) for cell in cells}
        whole = {cell: column for cell, column in columns.items() if len(column) == len(self.adamw)}
        cell = min(whole, key=lambda cell: shortfall(list(whole[cell].values())), default=None)
        return cell, whole[cell] if cell else {}

    def twice(self) -> Column:
        """The bar of the second target. A longer run that did worse does not lower it."""
        longer = self._column({task: self._best(ADAMW, twice(task)) for task in self.adamw})
        streams = {task: BETTER_STREAM for task in self.adamw if TASKS[task].stream}
        return {task: min(ratio, 1.0) for task, ratio in longer.items()} | streams


def _within(column: Column, limit: float, tasks: Iterable[str]) -> int:
    return sum(column.get(task, np.inf) <= limit for task in tasks)


def _setting(run: Run) -> str:
    return f"{run.learning_rate:g}, b1 {run.b1:g}{', cosine' if run.optimizer.endswith('cosine') else ''}"


def _table(arena: Arena, title: str, columns: Mapping[str, Column], tasks: list[str], note: str = "") -> Table:
    columns = {name: column for name, column in columns.items() if column}
    rows = [
        {"Task": f"{task}*" if TASKS[task].set_aside else task}
        | {name: ratio_text(own.get(task)) for name, own in columns.items()}
        for task in tasks
    ]
    rows += [
        {"Task": f"Within {limit - 1:.0%}"} | {name: str(_within(own, limit, tasks)) for name, own in columns.items()}
        for limit in (LEVEL, _NEAR)
    ]
    return Table(title, rows if columns and tasks else [], note)


def arena_tables(results: Results) -> list[Table]:
    arena = Arena(results)
    every = list(arena.adamw)

    def variants(names: Iterable[str]) -> dict[str, Column]:
        return {label(name): arena.untuned(name) for name in names}

    tables = []
    for title, tasks in arena.groups.items():
        table = _table(arena, title, variants(AUTO), tasks)
        for row, task in zip(table.rows, tasks, strict=False):
            best = arena.adamw[task]
            row |= {"Twice the steps": ratio_text(arena.twice().get(task)), "Tuned AdamW": f"{arena.loss(best):.3g}"}
            row |= {"At": _setting(best)}
        tables.append(table)
    rivals = [family for family in arena.families if family != ADAMW]
    singles = {family.label: arena.one_setting(family) for family in arena.families}
    chosen = "; ".join(f"{name} {_setting(cell)}" for name, (cell, _) in singles.items() if cell)
    note = f"Mean loss over {arena.seeds} seeds, as a multiple of tuned AdamW's. * marks the tasks set aside."
    return [
        *tables,
        _table(arena, "Rivals, tuned for each task", {own.label: arena.tuned(own) for own in rivals}, every, note),
        _table(arena, "Rivals at one setting", {name: own for name, (_, own) in singles.items()}, every, chosen),
        _table(arena, "stam_auto with a ceiling, or another loss", variants([*CEILINGS, *LOSSES]), every),
        _table(arena, "stam_auto with a part taken away", variants(ABLATIONS), every),
    ]


def arena_claims(results: Results) -> list[Claim]:
    arena = Arena(results)
    auto, longer, claims = arena.untuned("stam_auto"), arena.twice(), []
    every = list(arena.adamw)

    def claim(statement: str, share: float, wanted: str, ratios: Column, limit: float, tasks: list[str]) -> None:
        if not tasks or not ratios.keys() >= set(tasks):
            claims.append(unmeasured(statement, wanted, "more of the arena"))
            return
        count, aside = _within(ratios, limit, tasks), [task for task in tasks if TASKS[task].set_aside]
        ours = f"{count} of {len(tasks)}; set aside, {_within(ratios, limit, aside)} of {len(aside)}"
        verdict = Verdict.HOLDS if count >= share * len(tasks) else Verdict.FAILS
        claims.append(Claim(statement, wanted, ours, verdict, f"by the means of {arena.seeds} seeds, with no interval"))

    def worst(names: Iterable[str]) -> Column:
        columns = [arena.untuned(name) for name in names]
        return {task: max(own[task] for own in columns) for task in every if all(task in own for own in columns)}

    claim("Untuned, within 2% of tuned AdamW or better", 7 / 8, "7 in 8", auto, LEVEL, every)
    claim("Never more than 25% worse", 1, "all", auto, _NEAR, every)
    against_longer = {task: auto[task] / longer[task] for task in auto.keys() & longer.keys()}
    claim("As good as AdamW with twice the steps, or 10% better on a stream", 1 / 2, "half", against_longer, 1, every)
    claim("With a ceiling of 1 and of 100, within 25%", 7 / 8, "7 in 8", worst(CEILINGS), _NEAR, every)
    claim("With a negative, offset or scaled loss, within 25%", 1, "all", worst(LOSSES), _NEAR, every)
    return claims

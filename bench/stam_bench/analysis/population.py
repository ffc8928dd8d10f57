"""The population's tables, and the verdicts on the targets of `stam_auto`."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import PyTree

from stam_bench.analysis.standings import (
    FAILED,
    FAILED_BADLY,
    MATCHED,
    Share,
    Standing,
    Standings,
    Summary,
    label,
    setting_text,
    tuning_runs,
)
from stam_bench.analysis.table import Table, ratio_text
from stam_bench.analysis.verdicts import Claim, Verdict, unmeasured
from stam_bench.experiments.population import ONE_SETTING, POPULATION, QUICK_TASKS, USUAL_TASKS
from stam_bench.optimizers.baselines import ADAMW, PLAIN_ADAM
from stam_bench.runs import TUNING_SEED
from stam_bench.storage.results import Results
from stam_tasks.population import kind_of, number_of
from stam_tasks.population.kinds import KINDS

_WORST = 10
_TRAITS: dict[str, Callable[[PyTree], bool]] = {
    "at most 60 steps": lambda task: task["steps"] <= 60,
    "at least 10,000 steps": lambda task: task["steps"] >= 10_000,
    "batches of one row": lambda task: task["batch_size"] == 1,
    "full batches": lambda task: task["batch_size"] is None,
    "a rescaled start": lambda task: task["start_scale"] != 1,
    "unusual units": lambda task: any(task.get(unit, 1) != 1 for unit in ("input_unit", "target_unit", "height")),
    "a NaN batch": lambda task: task["bad_step"] is not None,
    "pruned weights": lambda task: task["pruned"],
    "weights in float16": lambda task: task["half_precision"],
}
_SHARES = (
    f"Matched: within {MATCHED - 1:.0%} of tuned AdamW's score, or better. In half the steps: the same, against AdamW "
    f"tuned for twice the steps, or a score 10% lower on a stream. Fails: over {FAILED} times tuned AdamW's score. "
    "The median and the worst are multiples of that score. Ran away: tasks on which the weights moved over 100 times "
    "as far as AdamW's. Brackets hold 95% intervals."
)


def population_tables(results: Results) -> list[Table]:
    standings = Standings(results)
    tables = _overall(standings)
    for name in standings.untuned:
        own, tasks = standings.by_optimizer[name], results.settings["tasks"]
        traits = {trait: [own[task] for task in own if holds(tasks[task])] for trait, holds in _TRAITS.items()}
        tables += [
            _grouped(f"{label(name)}, by kind", "Kind", _by_kind(own)),
            _grouped(f"{label(name)}, by what a task has", "Has", traits),
            _worst(results, name, own),
        ]
    return tables


def _cells(summary: Summary) -> dict[str, str]:
    return {
        "Tasks": str(summary.matched.total),
        "Matched": str(summary.matched),
        "In half the steps": str(summary.in_half_the_steps),
        "Fails": str(summary.failed),
        "Median": ratio_text(summary.median),
        "Worst": ratio_text(summary.worst),
        "Ran away": str(summary.ran_away.hits),
    }


def _overall(standings: Standings) -> list[Table]:
    def rows(everyone: Mapping[str, Mapping[str, Standing]]) -> list[dict[str, str]]:
        return [{"Optimizer": label(name)} | _cells(Summary.of(own.values())) for name, own in everyone.items()]

    results, notes = standings.results, [_SHARES]
    for name in filter(standings.by_optimizer.__contains__, (PLAIN_ADAM, *ONE_SETTING)):
        panel = results.runs.query(f"optimizer == '{name}' and seed >= {TUNING_SEED}")["variant"].nunique()
        chosen = f", chosen on {panel} of them" if panel else ""
        notes.append(f"{label(name)} has one setting for all tasks{chosen}: {setting_text(standings.runs[name])}.")
    title, shared = f"Draw {results.settings['draw']}, against AdamW tuned for each task", standings.on_shared_tasks
    return [
        Table(title, rows(standings.by_optimizer), "\n".join(notes)),
        *([] if shared == standings.by_optimizer else [Table("On the tasks that all of them have", rows(shared))]),
    ]


def _by_kind(own: Mapping[str, Standing]) -> dict[str, list[Standing]]:
    kinds = defaultdict(list)
    for task, standing in own.items():
        kinds[kind_of(task)].append(standing)
    return kinds


def _grouped(title: str, heading: str, groups: Mapping[str, list[Standing]]) -> Table:
    summaries = {group: Summary.of(own) for group, own in groups.items() if own}
    order = sorted(summaries, key=lambda group: -summaries[group].median)
    return Table(title, [{heading: group} | _cells(summaries[group]) for group in order])


def _traits(task: PyTree) -> str:
    return ", ".join(trait for trait, holds in _TRAITS.items() if holds(task) and not trait.endswith("steps"))


def _worst(results: Results, name: str, own: Mapping[str, Standing]) -> Table:
    worst, tasks = sorted(own, key=lambda task: -own[task].ratio)[:_WORST], results.settings["tasks"]
    rows = [
        {"Task": task, "Multiple": ratio_text(own[task].ratio), "Steps": f"{tasks[task]['steps']:,}"}
        | {"Has": _traits(tasks[task])}
        for task in worst
    ]
    commands = tuple(_rerun_line(results, task, name) for task in worst)
    return Table(f"{label(name)}, its worst tasks", rows, "Each of these lines reruns one of them.", commands)


def _rerun_line(results: Results, task: str, name: str) -> str:
    draw, number, quick = results.settings["draw"], number_of(task), results.quick
    size = (" --quick" if quick else "") + (
        f" --tasks {number + 1}" if number >= (QUICK_TASKS if quick else USUAL_TASKS) else ""
    )
    out = f"stam-results/draw-{draw}{'-quick' if quick else ''}-{task}"
    return f"stam-bench run {POPULATION} --draw {draw}{size} --only {task} --optimizers {name} --out {out}"


def side_by_side_tables(results: Results) -> list[Table]:
    standings = Standings(results)
    rows = [
        {
            "Task": KINDS[kind_of(task)].title,
            "Has": _traits(results.settings["tasks"][task]),
            "Optimizer": label(name) if len(standings.by_optimizer) > 1 else "",
            "Steps": f"{results.settings['tasks'][task]['steps']:,}",
            "Its score": f"{own[task].score:.3g}",
            "Tuned AdamW's": f"{own[task].tuned:.3g}",
            "Multiple": ratio_text(own[task].ratio),
            "Runs to tune AdamW": str(tuning_runs(results, task, ADAMW)),
        }
        for name, own in standings.by_optimizer.items()
        for task in sorted(own, key=number_of)
    ]
    note = (
        "A score is the held-out loss above the lowest possible, where ignoring the data scores 1; lower is better. "
        "These are four short tasks from a random draw, without the NaN batches that some have. "
        f"'stam-bench run {POPULATION}' runs {USUAL_TASKS}, and shows where stam_auto fails."
    )
    return [Table("", rows, note)]


def population_claims(results: Results) -> list[Claim]:
    if not (own := Standings(results).by_optimizer.get("stam_auto")):
        return []
    summary, kinds, to_bar = Summary.of(own.values()), _by_kind(own), [standing.to_bar for standing in own.values()]
    failed, badly = (Share.of([ratio > limit for ratio in to_bar]) for limit in (FAILED, FAILED_BADLY))
    behind = Share.of([bool(np.median([standing.to_bar for standing in kind]) > MATCHED) for kind in kinds.values()])
    on_tables = "; on memorised tables the bar is plain Adam, if that is easier"

    def claim(statement: str, wanted: str, share: Share, low: float, high: float, caveat: str = "") -> Claim:
        if kinds.keys() < KINDS.keys() or not share.total:
            return unmeasured(statement, wanted, f"every kind of task in {POPULATION}")
        verdict = Verdict.HOLDS if low <= share.hits / share.total <= high else Verdict.FAILS
        basis = f"judged by the count on draw {results.settings['draw']}{caveat}"
        return Claim(statement, wanted, f"{share.hits} of {share.total}, {share}", verdict, basis)

    return [
        claim("At most 2% of tasks end over 1.5 times tuned AdamW's score", "2%", failed, 0, 0.02, on_tables),
        claim("None ends over 5 times that score", "0%", badly, 0, 0, on_tables),
        claim("No kind's median is behind tuned AdamW", "0%", behind, 0, 0, on_tables),
        claim("It matches tuned AdamW on 90% of tasks", "90%", summary.matched, 0.9, 1),
        claim("It matches it in half the steps on two thirds", "67%", summary.in_half_the_steps, 2 / 3, 1),
    ]

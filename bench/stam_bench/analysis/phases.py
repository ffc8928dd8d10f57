"""The tables of the paper's phases."""

import numpy as np
import pandas as pd

from stam_bench.analysis import published
from stam_bench.analysis.estimates import estimate, number
from stam_bench.analysis.scores import by_seed, complete_runs, difference, ranking, scores_of
from stam_bench.analysis.table import METRIC_NAMES, Table
from stam_bench.optimizers.registry import label
from stam_bench.storage.results import Results
from stam_bench.storage.settings import Settings


def _diverged(runs: pd.DataFrame) -> str:
    count = int((runs["status"] == "diverged").sum())
    return f"{count} of {len(runs)}" if count else ""


def _spread(values: tuple[float, ...]) -> str:
    return " ± ".join(number(value) for value in values if not np.isnan(value))


def reproduction(results: Results) -> Table:
    """Our figures on the paper's own seeds, beside the published ones."""
    seeds, figures = published.SEEDS[results.name], published.FIGURES.get(results.name, {})
    runs = complete_runs(results)
    runs = runs[runs["seed"] < seeds]
    rows = []
    for name in ranking(by_seed(runs, results.metric), results.metric).index:
        own, row = runs[runs["optimizer"] == name], {"Optimizer": label(name)}
        for metric in filter(runs.columns.__contains__, ("final_accuracy", "final_loss")):
            with np.errstate(invalid="ignore"):
                row[METRIC_NAMES[metric].capitalize()] = _spread((own[metric].mean(), own[metric].std(ddof=0)))
            row[f"Published {METRIC_NAMES[metric]}"] = _spread(figures.get(metric, {}).get(name, ())[:2])
        count = own["seed"].nunique()
        rows.append(row | {"Seeds": f"{count} of {seeds}" if count < seeds else "", "Diverged": _diverged(own)})
    source = f" ({published.TABLE_NAMES[results.name]})" if results.name in published.TABLE_NAMES else ""
    note = "Mean ± standard deviation over runs. " + ("A blank" if figures else "The paper prints no figures here.")
    return Table(
        f"On the paper's {seeds} seeds{source}",
        rows,
        note + (" is a row that the paper omits." if figures else ""),
    )


def comparison(results: Results) -> Table:
    """Every stored seed, with each optimizer paired against AdamW."""
    runs, scores, metric = complete_runs(results), scores_of(results), results.metric
    rows = []
    for name in ranking(scores, metric).index:
        own, gap = estimate(scores[name].dropna()), difference(scores, name, "adamw")
        rows.append(
            {
                "Optimizer": label(name),
                METRIC_NAMES[metric].capitalize(): own.text(),
                "Minus AdamW's": gap.text(signed=True) if gap and name != "adamw" else "",
                "Seeds": str(own.seeds),
                "Diverged": _diverged(runs[runs["optimizer"] == name]),
            }
        )
    return Table("On all seeds", rows, "Mean [95% interval]. The order, and any differences, are on shared seeds.")


def breakdown(results: Results) -> Table:
    scores = {variant: by_seed(complete_runs(results, variant), results.metric).mean() for variant in results.variants}
    rows = [
        {"Optimizer": label(name)} | {variant: number(means[name]) for variant, means in scores.items()}
        for name in ranking(scores_of(results), results.metric).index
    ]
    return Table(f"Mean {METRIC_NAMES[results.metric]} by variant", rows)


def phase_tables(results: Results) -> list[Table]:
    tables = [reproduction(results)]
    if results.runs["seed"].max() >= published.SEEDS[results.name] or not published.FIGURES.get(results.name):
        tables.append(comparison(results))
    return [*tables, breakdown(results)] if len(results.variants) > 1 else tables


def state_sizes(results: Results) -> pd.DataFrame:
    """Per optimizer, the mean bytes of state over the variants, and their ratio to the parameters'."""
    means = complete_runs(results).groupby("optimizer", sort=False)[["state_bytes", "parameter_bytes"]].mean()
    return means.assign(ratio=means["state_bytes"] / means["parameter_bytes"])


def probe_tables(results: Results) -> list[Table]:
    """Phases 0, 1 and 5d."""
    rows = []
    sizes = state_sizes(results)
    for name, size in zip(sizes.index, sizes.to_dict("records"), strict=True):
        own, row = results.runs[results.runs["optimizer"] == name], {"Optimizer": label(name)}
        if results.name == "phase0":
            row["Name"] = name
        elif results.name == "phase1":
            row["Finite"] = "no" if _diverged(own) else "yes"
            row["State, bytes"] = f"{size['state_bytes']:,.0f}"
            row["Median step, µs"] = f"{own['step_microseconds'].median():.0f}"
        else:
            row["State, MB"] = f"{size['state_bytes'] / 1e6:.2f}"
            row["Published"] = str(published.STATE_MEGABYTES.get(name, ""))
            row["× parameters"] = f"{size['ratio']:.2f}"
        rows.append(row)
    notes = {
        "phase0": describe_environments(results.settings["environments"]),
        "phase1": "At this size a step's time is mostly dispatch; stam-bench speed times large trees.",
        "phase5d": "The mean over three square weights of 256, 1024 and 2048, each with a bias.",
    }
    return [Table("", rows, notes[results.name])]


def describe_environments(environments: list[Settings]) -> str:
    return " ".join(
        "{system} {architecture}, {cores} cores, device {device}; ".format(**environment["machine"])
        + ", ".join(f"{name} {version}" for name, version in environment["versions"].items())
        + "."
        for environment in environments
    )

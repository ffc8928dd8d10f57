"""The workloads' tables and verdicts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from stam_bench.analysis.estimates import number
from stam_bench.analysis.standings import label, scored_runs, setting_text, tuning_runs
from stam_bench.analysis.table import Table
from stam_bench.analysis.verdicts import Claim, Verdict
from stam_bench.experiments.workloads import MODELS
from stam_bench.optimizers.baselines import ADAMW
from stam_bench.storage.results import Results


class Course(NamedTuple):
    """An optimizer's scored runs on one workload, and the means of their curves."""

    rows: pd.DataFrame
    steps: np.ndarray
    seconds: np.ndarray
    loss: np.ndarray

    def mean(self, column: str) -> float:
        return float(self.rows[column].to_numpy().mean()) if column in self.rows else np.nan

    def reaching(self, loss: float, clock: np.ndarray) -> float:
        """When the held-out loss first falls this low, on a straight line between two evaluations."""
        (there,) = np.nonzero(self.loss <= loss)
        if not len(there):
            return np.inf
        last, first = max(there[0] - 1, 0), there[0]
        return float(np.interp(loss, self.loss[[first, last]], clock[[first, last]]))


def courses(results: Results) -> dict[str, dict[str, Course]]:
    """By workload and optimizer, on the seeds that all of a workload's optimizers have."""
    found, runs = {}, scored_runs(results.traced)
    for variant in filter(set(runs["variant"]).__contains__, MODELS):
        own = runs.query("variant == @variant")
        shared = own[own.groupby("seed")["optimizer"].transform("nunique") == own["optimizer"].nunique()]
        found[variant] = {
            str(name): Course(
                rows, *(results.curves(rows, f"held_out_{x}").mean(0) for x in ("step", "seconds", "loss"))
            )
            for name, rows in shared.groupby("optimizer")
        }
    return found


def workload_tables(results: Results) -> list[Table]:
    tables = [_table(results, variant, own) for variant, own in courses(results).items() if own]
    note = (
        "Seconds leave out compiling, evaluating and tuning. Memory is the most that XLA holds in a step: weights, "
        "state, gradients and temporaries. Rates were chosen on another seed."
    )
    return [*tables[:-1], *(table._replace(note=note) for table in tables[-1:])]


def _table(results: Results, variant: str, own: dict[str, Course]) -> Table:
    def at_adamws_loss(course: Course) -> str:
        if ADAMW not in own or course is own[ADAMW]:
            return ""
        step, seconds = (course.reaching(own[ADAMW].loss[-1], clock) for clock in (course.steps, course.seconds))
        return f"step {step:.0f}, {seconds:.0f} s" if np.isfinite(step) else "never"

    rows = [
        {
            "Optimizer": label(name),
            "Setting": setting_text(course.rows),
            "Runs to tune": str(tuning_runs(results, variant, name)),
            "Held-out loss": number(course.mean("final_loss"), decimals=3),
            "Accuracy": "" if np.isnan(accuracy := course.mean("final_accuracy")) else f"{accuracy:.3f}",
            "Seconds": f"{course.mean('seconds'):.1f}",
            "Peak memory": f"{course.mean('peak_bytes') / 1e6:,.0f} MB",
            "Reaches AdamW's loss": at_adamws_loss(course),
        }
        for name, course in own.items()
    ]
    first = next(iter(own.values()))
    return Table(f"{MODELS[variant].title}: {first.steps[-1]:.0f} steps, from a loss of {first.loss[0]:.3f}", rows)


def workload_claims(results: Results) -> list[Claim]:
    claims = []
    for variant, own in courses(results).items():
        if not {"stam_auto", ADAMW} <= own.keys():
            continue
        auto, title = own["stam_auto"], MODELS[variant].title
        loss, time = (auto.mean(column) / own[ADAMW].mean(column) for column in ("final_loss", "seconds"))
        if not MODELS[variant].is_pretrained:
            claims += [_sooner(title, auto, own, name, bar) for name, bar in ((ADAMW, 0.5), ("muon", 1)) if name in own]
        else:
            bar = 1 if variant == "lora" else 0.95
            verdict = Verdict.HOLDS if loss <= bar and time <= 1.5 else Verdict.FAILS
            statement, wanted = f"{title}: at most {bar} of tuned AdamW's loss, in 1.5 of its time", f"{bar} and 1.5"
            claims.append(Claim(statement, wanted, f"{loss:.2f} and {time:.2f}", verdict, "at equal steps"))
    return claims


def _sooner(title: str, auto: Course, own: dict[str, Course], rival: str, bar: float) -> Claim:
    share = auto.reaching(own[rival].loss[-1], auto.seconds) / own[rival].seconds[-1]
    return Claim(
        f"{title}: reaches tuned {label(rival)}'s loss in at most {bar} of its time",
        str(bar),
        f"{share:.2f}" if np.isfinite(share) else "does not reach it",
        Verdict.HOLDS if share <= bar else Verdict.FAILS,
        "within a run of full length, whose rate has not yet decayed; race tries shorter runs",
    )

"""The race's table and verdict."""

import pandas as pd

from stam_bench.analysis.estimates import number
from stam_bench.analysis.table import Table
from stam_bench.analysis.verdicts import Claim, Verdict, unmeasured
from stam_bench.optimizers.registry import label
from stam_bench.storage.results import Results


def _standings(results: Results) -> pd.DataFrame:
    """Each optimizer's best setting at each length, on the seeds that all of those have."""
    runs, setting = results.runs.fillna({"b1": -1}), ["optimizer", "variant", "learning_rate", "b1"]
    first = runs[runs["seed"] == 0]
    best = first.loc[first.groupby(["optimizer", "variant"], sort=False)["final_loss"].idxmin(), setting].merge(runs)
    shared = best.groupby("seed")["status"].transform("size") == best.groupby(setting).ngroups
    return best[shared].groupby(setting, sort=False)[["final_loss", "seconds"]].mean().reset_index()


def race_tables(results: Results) -> list[Table]:
    rows = [
        {
            "Optimizer": label(own["optimizer"]),
            "Setting": "untuned" if own["b1"] < 0 else f"{own['learning_rate']:g}, b1 {own['b1']:g}",
            "Steps": str(results.settings["tasks"][own["variant"]]["steps"]),
            "Held-out loss": number(own["final_loss"]),
            "Seconds": f"{own['seconds']:.1f}",
        }
        for own in _standings(results).to_dict("records")
    ]
    return [Table("", rows, "The time of one run's steps, without compilation or tuning.")]


def race_claim(results: Results) -> Claim:
    statement, wanted = "Reaches tuned AdamW's loss in less time, on a character transformer", "under 1"
    standings = _standings(results)
    adamw, auto = (standings[standings["optimizer"] == name] for name in ("adamw_cosine", "stam_auto"))
    if adamw.empty or auto.empty:
        return unmeasured(statement, wanted, "adamw_cosine and stam_auto in race")
    there = auto[auto["final_loss"] <= adamw["final_loss"].iloc[0]]
    if there.empty:
        return Claim(statement, wanted, "does not reach it", Verdict.FAILS, "at any of its lengths")
    share = there["seconds"].min() / adamw["seconds"].iloc[0]
    basis = "its shortest run that does, as a share of the time of one AdamW run"
    return Claim(statement, wanted, f"{share:.2f}", Verdict.HOLDS if share < 1 else Verdict.FAILS, basis)

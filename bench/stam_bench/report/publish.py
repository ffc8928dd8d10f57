"""From a folder of results to its summary in the terminal and its page."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd
from rich.console import Console

from stam_bench.analysis import aggregate
from stam_bench.analysis.findings import analyse
from stam_bench.experiments import AGGREGATE
from stam_bench.report.page import write_report
from stam_bench.report.terminal import show_findings
from stam_bench.storage import provenance
from stam_bench.storage.results import load_all
from stam_bench.storage.store import size_label, write_settings, write_table, write_whole


def publish(directory: Path, console: Console, shown: Collection[str] | None = None) -> None:
    if AGGREGATE in (shown or ()) or (directory / AGGREGATE).exists():
        _store_aggregate(directory)
    findings = analyse(directory)
    show_findings(findings, findings.stored if shown is None else shown, console)
    console.print(f"Report: {write_report(directory, findings)}", soft_wrap=True)


def _store_aggregate(out: Path) -> None:
    stored = load_all(out)
    if not (phases := aggregate.scored(stored)):
        return
    runs = pd.concat(phase.runs.assign(variant=phase.name + "/" + phase.runs["variant"]) for phase in phases)
    settings = {"experiment": AGGREGATE, "quick": phases[0].quick, "variants": [], "grid": {}, "metric": None}
    write_settings(out / AGGREGATE, settings | {"tasks": {}, "gaps": {}, "environments": [provenance.environment()]})
    write_table(out / AGGREGATE, runs[[*runs.columns.drop("status"), "status"]])
    summary = aggregate.summary(stored).assign(size=size_label(phases[0].quick))
    write_whole(out / AGGREGATE / "summary.csv", summary.to_csv(index=False, lineterminator="\n"))

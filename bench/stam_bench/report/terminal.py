"""Tables and verdicts in the terminal."""

from collections.abc import Collection

import rich.table
from rich import box
from rich.console import Console

from stam_bench.analysis.answer import SWEEP
from stam_bench.analysis.findings import Findings
from stam_bench.analysis.sections import QUICK_WARNING
from stam_bench.analysis.table import Table
from stam_bench.analysis.verdicts import Verdict


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:  # a log has no edge to wrap at
        console.width = max(console.width, 160)
    return console


def show_table(table: Table, console: Console, justify: str = "right") -> None:
    drawn = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    columns = table.columns
    for column in columns:
        drawn.add_column(
            column, justify="left" if column == columns[0] or justify == "left" else "right", overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*(row.get(column, "") for column in columns))
    if table.title:
        console.print(table.title, style="bold")
    console.print(drawn)
    console.print(f"{table.note}\n" if table.note else "", style="dim")
    if table.commands:
        console.print(*table.commands, "", sep="\n", soft_wrap=True)


def show_findings(findings: Findings, names: Collection[str], console: Console) -> None:
    """The tables of these experiments, then every verdict that the folder supports."""
    quick = " (quick)" if findings.quick else ""
    for section in findings.sections:
        if section.name in names:
            answer = findings.answer if section.name == SWEEP else None
            if answer and not answer.code:  # the table must not be read without this
                console.print(answer.summary[0], "", sep="\n", style="bold", soft_wrap=True)
            console.rule(f"{section.name}: {section.title}{quick}", align="left")
            if answer:
                console.print(*answer.notes, "", sep="\n", soft_wrap=True)
            for table in section.tables:
                show_table(table, console)
            if answer:
                console.print(
                    *answer.summary, f"\n    {answer.code}\n" if answer.code else "", sep="\n", soft_wrap=True
                )
            for warning in section.warnings:
                console.print(warning, style="yellow", soft_wrap=True)
    for work, claims in findings.claims.items():
        rows = [
            {"Claim": claim.statement, "Ours [95% interval]": claim.ours, "Verdict": str(claim.verdict)}
            for claim in claims
            if claim.verdict is not Verdict.NOT_MEASURED
        ]
        if rows:
            console.rule(work + quick, align="left")
            show_table(Table("", rows, "The report says what each figure measures."), console, justify="left")
    if findings.quick:
        console.print(QUICK_WARNING, style="yellow")

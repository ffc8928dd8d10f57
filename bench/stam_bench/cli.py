"""The command's arguments. The work is imported only once they have parsed, so that --help is instant."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
_DEFAULT_OUT = Path("stam-results")
_MAX_SEEDS, _MAX_PARAMETERS = 1000, 200_000_000


@app.callback(invoke_without_command=True)
def main_job(
    context: typer.Context,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Where results go.", show_default=str(_DEFAULT_OUT))
    ] = None,
) -> None:
    """Reproduce and judge the STAM paper and the stability-index poster.

    With no command: phases 5, 9 and 10 on the paper's seeds, beside its published figures. No download.
    """
    if context.invoked_subcommand is None:
        from stam_bench import jobs

        jobs.main_job(out or _DEFAULT_OUT)
    elif out is not None:
        raise typer.BadParameter(f"put it after '{context.invoked_subcommand}'.", param_hint="--out")


@app.command("list")
def list_experiments() -> None:
    """The experiments, their data and their rough cost."""
    from stam_bench import jobs

    jobs.list_experiments()


@app.command()
def run(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="Experiments from 'list', or 'all' or 'poster'.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            file_okay=False, help="Where results go.", show_default=f"{_DEFAULT_OUT}, or {_DEFAULT_OUT}/quick"
        ),
    ] = None,
    optimizers: Annotated[str | None, typer.Option(help="Names from 'list', separated by commas.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=_MAX_SEEDS, help="How many, counted from 0.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Small sizes and two seeds, marked as such.")] = False,
    data_dir: Annotated[Path | None, typer.Option(help="Read data sets from here, and download nothing.")] = None,
) -> None:
    """Run experiments and write the report. The same command resumes where it stopped."""
    from stam_bench import jobs
    from stam_bench.experiments.experiment import Inputs

    out = out or (_DEFAULT_OUT / "quick" if quick else _DEFAULT_OUT)
    jobs.run(names, out, optimizers, seeds, Inputs(quick, data_dir))


@app.command()
def report(directory: Annotated[Path, typer.Argument(metavar="DIR")] = _DEFAULT_OUT) -> None:
    """Rebuild the report from stored runs."""
    from stam_bench import jobs

    jobs.report(directory)


@app.command()
def speed(
    trees: Annotated[str | None, typer.Option(help="Some of transformer, convolutional, table, many-leaves.")] = None,
    parameters: Annotated[int, typer.Option(min=1000, max=_MAX_PARAMETERS, help="The size of each tree.")] = 12_000_000,
    rounds: Annotated[int, typer.Option(min=1, max=10_000, help="Timed steps per optimizer.")] = 25,
) -> None:
    """Time a jitted, donated step beside Optax and, if it is installed, stam-optimizer."""
    from stam_bench import jobs

    jobs.time_steps(trees, parameters, rounds)

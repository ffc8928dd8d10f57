"""The command's arguments. The work is imported only once they have parsed, so that --help is instant."""

from pathlib import Path
from typing import Annotated, Literal

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
_DEFAULT_OUT = Path("stam-results")
_MAX_SEEDS, _MAX_TASKS, _MAX_PARAMETERS = 1000, 2000, 200_000_000
_Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster of this scheduler.")]


@app.callback(invoke_without_command=True)
def main_job(
    context: typer.Context,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Where results go.", show_default=str(_DEFAULT_OUT))
    ] = None,
) -> None:
    """Find the optimizer for your own problem, or judge the STAM paper and the stability-index poster.

    With no command: untuned stam_auto beside tuned AdamW on four small tasks, and the paper's phases 5, 9 and 10
    beside its published figures. No download.
    """
    if context.invoked_subcommand is None:
        from stam_bench.command import jobs

        jobs.main_job(out or _DEFAULT_OUT)
    elif out is not None:
        raise typer.BadParameter(f"put it after '{context.invoked_subcommand}'.", param_hint="--out")


@app.command("list")
def list_experiments() -> None:
    """The experiments, their data and their rough cost."""
    from stam_bench.command import jobs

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
    data_dir: Annotated[Path | None, typer.Option(help="Read data sets, and any weights it has, from here.")] = None,
    only: Annotated[
        str | None,
        typer.Option(metavar="TASKS", help="Only these variants, or kinds of drawn task, separated by commas."),
    ] = None,
    draw: Annotated[
        int | None, typer.Option(min=0, metavar="SEED", help="The seed of the population's tasks.", show_default="0")
    ] = None,
    tasks: Annotated[
        int | None,
        typer.Option(
            min=1, max=_MAX_TASKS, help="How many tasks the population has.", show_default="150, or 21 if quick"
        ),
    ] = None,
    scheduler: _Scheduler = None,
) -> None:
    """Run experiments and write the report. The same command resumes where it stopped."""
    from stam_bench.command import jobs
    from stam_bench.experiments.experiment import Inputs

    out = out or (_DEFAULT_OUT / "quick" if quick else _DEFAULT_OUT)
    jobs.run(names, out, Inputs(quick, data_dir), jobs.Choices(optimizers, seeds, only, draw, tasks), scheduler)


@app.command()
def sweep(
    source: Annotated[str, typer.Argument(metavar="FILE", help="A table, an .npz or LIBSVM file, or my_task.py:NAME.")],
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What to predict: a name, or a number from 1.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="linear, mlp, mlp:128,64 or cnn.", show_default="mlp")] = None,
    kind: Annotated[
        Literal["classification", "regression"] | None, typer.Option(help="If the target's values mislead.")
    ] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave it out. May be repeated.")] = None,
    text: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Take its numbers as categories.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Use it, though it looks like an id.")
    ] = None,
    search: Annotated[
        int | None, typer.Option(metavar="TRIALS", help="Further trials for each, over the rate, decay and betas.")
    ] = None,
    optimizers: Annotated[str | None, typer.Option(help="Names from 'list', or your own, separated by commas.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Runs for each setting.", show_default="3")] = None,
    steps: Annotated[int | None, typer.Option(help="The length of each run.")] = None,
    batch_size: Annotated[int | None, typer.Option(show_default="64")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A quarter of the steps, and two seeds.")] = False,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Where results go.", show_default="stam-sweeps/NAME")
    ] = None,
    scheduler: _Scheduler = None,
) -> None:
    """Which optimizer, at which learning rate, for your own data or task."""
    from stam_bench import sweeps

    sweeps.sweep(
        source,
        target=target,
        model=model,
        kind=kind,
        drop=drop or (),
        text=text or (),
        keep=keep or (),
        search=search,
        optimizers=None if optimizers is None else optimizers.split(","),
        seeds=seeds,
        steps=steps,
        batch_size=batch_size,
        quick=quick,
        out=out,
        scheduler=scheduler,
    )


@app.command()
def report(directory: Annotated[Path, typer.Argument(metavar="DIR")] = _DEFAULT_OUT) -> None:
    """Rebuild the report from stored runs."""
    from stam_bench.command import jobs

    jobs.report(directory)


@app.command()
def speed(
    trees: Annotated[
        str | None,
        typer.Option(help="Some of transformer, convolutional, table, many-leaves; or unlike-leaves, random-leaves."),
    ] = None,
    parameters: Annotated[
        list[int] | None,
        typer.Option(
            min=1000, max=_MAX_PARAMETERS, help="The size of each tree. May be repeated.", show_default="12000000"
        ),
    ] = None,
    leaves: Annotated[int, typer.Option(min=1, max=10_000, help="How many the last three trees have.")] = 400,
    interfaces: Annotated[str, typer.Option(help="Some of jit, scan, vmap, eager, sharded.")] = "jit",
    dtypes: Annotated[str, typer.Option(help="float32, bfloat16 or both.")] = "float32",
    optimizers: Annotated[
        str | None,
        typer.Option(
            help="Any of the defaults, model_based, spp, stam_auto, stam_auto_light, adamw_one_sum, adamw_two_sums.",
            show_default="stam,stam_lite,sps,ngn",
        ),
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=10_000, help="Timed steps per optimizer.")] = 25,
    runner: Annotated[
        bool, typer.Option("--runner", help="Time the bench's runner against plain loops instead.")
    ] = False,
    devices: Annotated[
        bool, typer.Option("--devices", help="Show what XLA plans for large sharded models instead.")
    ] = False,
) -> None:
    """Time a step beside its nearest peer in Optax and, if it is installed, stam-optimizer."""
    from stam_bench.speed import command

    if runner:
        command.time_runner()
    elif devices:
        command.plan_devices()
    else:
        command.time_steps(trees, parameters or [12_000_000], leaves, interfaces, dtypes, optimizers, rounds)

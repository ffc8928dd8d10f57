"""The workloads: models of real size, against the clock."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from stam_bench.experiments.experiment import Experiment, Inputs
from stam_bench.experiments.race import gpt
from stam_bench.optimizers.baselines import ADAMW, CONTESTANTS
from stam_bench.optimizers.contestant import Contestant
from stam_bench.running.lanes import Lanes, one_lane
from stam_bench.running.runner import train
from stam_bench.running.tuning import climb, other_rates, score_in
from stam_bench.running.work import Advance
from stam_bench.runs import TUNING_SEED, Known, Outcome, Run, on_seeds, untuned
from stam_models import Transformer
from stam_tasks import workloads
from stam_tasks.data.python_source import BYTES, load_python_source
from stam_tasks.language import Text
from stam_tasks.task import Architecture, Task

_LOOKS, _QUICK_STEPS = 10, 4
_OTHER_BETAS = {"b1": 0.8, "b2": 0.95}


class Workload(NamedTuple):
    title: str
    build: Callable[[Inputs], Task]
    first_rate: float
    """Where a rival's search starts. Starting near its end saves runs."""
    muons_first_rate: float
    thorough: bool = False
    """Whether runs are cheap enough to search the rate again once a beta has changed."""
    is_pretrained: bool = True


def _fine_tune(build: Callable[[int, Path | None, bool], Task], steps: int) -> Callable[[Inputs], Task]:
    return lambda inputs: build(inputs.size(steps, _QUICK_STEPS), inputs.data_dir, inputs.quick)


def _large_gpt(inputs: Inputs) -> Task:
    steps, length, batch = inputs.size(400, _QUICK_STEPS), inputs.size(256, 16), inputs.size(32, 2)
    architecture = Architecture(Transformer, (BYTES, length, inputs.size(1024, 32), inputs.size(12, 1), 16, True))
    return Text(architecture, steps, load_python_source(steps * batch * length), length, batch, test_size=8 * batch)


_FOR_A_CPU = {
    "gpt": Workload("A GPT from scratch", gpt, 3.16e-3, 5.62e-3, thorough=True, is_pretrained=False),
    "e5": Workload("e5-small-v2, fine-tuned whole", _fine_tune(workloads.speakers, 200), 1e-4, 3.16e-4),
    "lora": Workload("LoRA on DistilGPT2", _fine_tune(workloads.lora, 150), 5.62e-3, 5.62e-3),
    "resnet18": Workload("ResNet-18 on CIFAR-10", _fine_tune(workloads.cifar, 300), 3.16e-3, 3.16e-3),
}
_FOR_A_GPU = {
    "gpt-100m": Workload("A GPT of 100M weights", _large_gpt, 5.62e-4, 3.16e-3, thorough=True, is_pretrained=False)
}
MODELS = _FOR_A_CPU | _FOR_A_GPU


def _execute(task: Task, contestant: Contestant, runs: Sequence[Run], lanes: Lanes, advance: Advance) -> list[Outcome]:
    scored = any(run.is_scored for run in runs)
    return train(task, contestant, runs, lanes, advance, looks=_LOOKS if scored else 0, timed=scored)


def _around(reads: Collection[str], thorough: bool, best: Run) -> list[list[Run]]:
    """Quarter-decades until the best rate has a worse one on each side, and then a lower value of each beta."""
    rates = [other_rates(best, [1]), other_rates(best, [-1])]  # runs are costly, so one at a time
    betas = [[best._replace(**{beta: value})] for beta, value in _OTHER_BETAS.items() if beta in reads]
    if best.b1 is None and best.b2 is None:
        return rates + betas
    return betas + rates if thorough else betas


def _plan(own: Experiment, variants: Sequence[str], names: Sequence[str], seeds: int, known: Known) -> Iterator[Run]:
    for variant in variants:
        for name in names:
            if own.contestants[name].has_rate:
                model = MODELS[variant]
                first = Run(variant, name, TUNING_SEED, model.muons_first_rate if name == "muon" else model.first_rate)
                around = partial(_around, own.contestants[name].reads, model.thorough)
                wanted, ranked = climb([first], around, score_in(known, "final_loss"))
                yield from wanted + (on_seeds(ranked[0]._replace(seed=0), seeds) if ranked else [])
            else:
                yield from on_seeds(untuned(variant, name), seeds)


def _against_the_clock(name: str, title: str, data: str, cost: str, models: Mapping[str, Workload]) -> Experiment:
    searches = {key: (own.first_rate, own.muons_first_rate, own.thorough) for key, own in models.items()}
    return Experiment(
        name,
        title,
        data,
        cost,
        {variant: workload.build for variant, workload in models.items()},
        ("stam_auto", ADAMW, "muon"),
        grid={},
        seeds=1,
        metric=None,
        plan=_plan,
        execute=_execute,
        lanes=one_lane,
        contestants=CONTESTANTS,
        fixed={"search": {"betas": _OTHER_BETAS} | searches},
        follows_revisions=True,
    )


WORKLOADS = _against_the_clock(
    "workloads", "Models of real size, against the clock", "download, 700 MB", "75 min", _FOR_A_CPU
)
LARGE_GPT = _against_the_clock(
    "gpt-100m", "A GPT of 100M weights, against the clock", "Python's own source", "needs a GPU", _FOR_A_GPU
)

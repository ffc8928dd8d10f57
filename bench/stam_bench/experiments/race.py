"""The race: how long `stam_auto` takes to reach tuned AdamW's loss, on a transformer of over a million weights."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from stam_bench.experiments.experiment import Experiment, Inputs
from stam_bench.optimizers.contestant import Contestant
from stam_bench.running.lanes import Lanes, one_lane
from stam_bench.running.runner import train
from stam_bench.running.tuning import on_seeds, rate_of, rung_of
from stam_bench.runs import Known, Outcome, Run, untuned
from stam_models import Transformer
from stam_tasks.data.text import CHARACTERS, load_shakespeare
from stam_tasks.language import Text
from stam_tasks.task import Architecture, Task

WHOLE, _STEPS = "whole", 400
_SHARES = {WHOLE: 1.0, "three-quarters": 0.75, "three-fifths": 0.6, "half": 0.5}
_FIRST_RATE = 3e-3


def _task(share: float, inputs: Inputs) -> Text:
    architecture = Architecture(Transformer, (CHARACTERS, 64, inputs.size(192, 32), inputs.size(4, 1), 4, True))
    steps = round(share * inputs.size(_STEPS, 30))
    return Text(architecture, steps, load_shakespeare(inputs.data_dir), 64, batch_size=16, test_size=256)


def _timed(
    task: Task, contestant: Contestant, runs: Sequence[Run], lanes: Lanes, advance: Callable[[float], None]
) -> list[Outcome]:
    """The first two steps wait for the compiler, so they are charged what the others take."""
    times = []

    def tick(share: float) -> None:
        times.append(time.perf_counter())
        advance(share)

    outcomes = train(task, contestant, runs, lanes, tick)
    seconds = round((times[-1] - times[1]) * task.steps / (task.steps - 2), 2)
    return [outcome._replace(scores={**outcome.scores, "seconds": seconds}) for outcome in outcomes]


def _plan(race: Experiment, variants: Sequence[str], names: Sequence[str], seeds: int, known: Known) -> Iterator[Run]:
    for name in names:
        if "learning_rate" not in race.contestants[name].reads:
            yield from (run for variant in variants for run in on_seeds(untuned(variant, name), seeds))
        elif WHOLE in variants:
            yield from _climb(Run(WHOLE, name, 0, rate_of(rung_of(_FIRST_RATE)), b1=0.9), seeds, known)


def _climb(first: Run, seeds: int, known: Known) -> Iterator[Run]:
    """Quarter-decades until the best rate has a worse one on each side, and then another b1 there."""
    tried = [first]
    while all(run in known for run in tried):
        best = min(tried, key=lambda run: (known[run]["final_loss"], run.learning_rate))
        rates = [best._replace(learning_rate=rate_of(rung_of(best.learning_rate) + step)) for step in (-1, 1)]
        fresh = [run for run in rates if run not in tried] or [best._replace(b1=0.8)]
        if fresh[0] in tried:
            tried += on_seeds(best, seeds)
            break
        tried += fresh
    yield from tried


RACE = Experiment(
    "race",
    "Time to tuned AdamW's loss on a character transformer",
    "download, 1 MB",
    "9 min",
    {variant: partial(_task, share) for variant, share in _SHARES.items()},
    ("adamw_cosine", "stam_auto"),
    grid={},
    seeds=1,
    metric=None,
    plan=_plan,
    execute=_timed,
    lanes=one_lane,
)

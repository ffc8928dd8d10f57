"""The race: how long `stam_auto` takes to reach tuned AdamW's loss, on a transformer of over a million weights."""

from collections.abc import Iterator, Sequence
from functools import partial

from stam_bench.experiments.experiment import Experiment, Inputs
from stam_bench.running.lanes import one_lane
from stam_bench.running.runner import train
from stam_bench.running.tuning import climb, other_rates, score_in
from stam_bench.runs import Known, Run, on_seeds, untuned
from stam_models import Transformer
from stam_tasks.data.text import CHARACTERS, load_shakespeare
from stam_tasks.language import Text
from stam_tasks.task import Architecture

WHOLE, _STEPS = "whole", 400
_SHARES = {WHOLE: 1.0, "three-quarters": 0.75, "three-fifths": 0.6, "half": 0.5}
_FIRST_RATE = 3.16e-3


def gpt(inputs: Inputs, share: float = 1.0) -> Text:
    architecture = Architecture(Transformer, (CHARACTERS, 64, inputs.size(192, 32), inputs.size(4, 1), 4, True))
    steps = round(share * inputs.size(_STEPS, 30))
    return Text(architecture, steps, load_shakespeare(inputs.data_dir), 64, batch_size=16, test_size=256)


def _plan(race: Experiment, variants: Sequence[str], names: Sequence[str], seeds: int, known: Known) -> Iterator[Run]:
    for name in names:
        if not race.contestants[name].has_rate:
            yield from (run for variant in variants for run in on_seeds(untuned(variant, name), seeds))
        elif WHOLE in variants:
            wanted, ranked = climb([Run(WHOLE, name, 0, _FIRST_RATE, b1=0.9)], _around, score_in(known, "final_loss"))
            yield from wanted + (on_seeds(ranked[0], seeds) if ranked else [])


def _around(best: Run) -> list[list[Run]]:
    """Quarter-decades until the best rate has a worse one on each side, and then another b1 there."""
    return [other_rates(best, (-1, 1)), [best._replace(b1=0.8)]]


RACE = Experiment(
    "race",
    "Time to tuned AdamW's loss on a character transformer",
    "download, 1 MB",
    "9 min",
    {variant: partial(gpt, share=share) for variant, share in _SHARES.items()},
    ("adamw_cosine", "stam_auto"),
    grid={},
    seeds=1,
    metric=None,
    plan=_plan,
    execute=partial(train, timed=True),
    lanes=one_lane,
    follows_revisions=True,
)

"""Every experiment, by name."""

from collections.abc import Iterable

from stam_bench.errors import BenchError
from stam_bench.experiments.arena import ARENA
from stam_bench.experiments.controls import BETA, DRIFT
from stam_bench.experiments.paper import PHASES
from stam_bench.experiments.population import FIRST_TASKS, population
from stam_bench.experiments.poster import POSTER
from stam_bench.experiments.race import RACE
from stam_bench.experiments.workloads import LARGE_GPT, WORKLOADS

AGGREGATE = "phase11"
"""The one phase that trains nothing of its own: it sums up whichever others are stored."""

_OF_STAM_AUTO = (FIRST_TASKS, population(), WORKLOADS, LARGE_GPT, ARENA, RACE)
EXPERIMENTS = {experiment.name: experiment for experiment in (*PHASES, BETA, DRIFT, *POSTER, *_OF_STAM_AUTO)}
SCORED_PHASES = tuple(phase.name for phase in PHASES if phase.metric)
GROUPS = {
    "all": (*(phase.name for phase in PHASES), BETA.name, DRIFT.name, AGGREGATE),
    "poster": tuple(experiment.name for experiment in POSTER if experiment.name != "resnet20"),
}


def expand(names: Iterable[str]) -> list[str]:
    """The experiments that these names and groups stand for, once each."""
    known = [*EXPERIMENTS, AGGREGATE, *GROUPS]
    expanded = []
    for name in names:
        if name.lower() not in known:
            raise BenchError(f"There is no experiment {name!r}. Choose from: {', '.join(known)}.")
        expanded += GROUPS.get(name.lower(), [name.lower()])
    return list(dict.fromkeys(expanded))

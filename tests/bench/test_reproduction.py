"""The published figures come out of real runs."""

import pytest

from stam_bench.analysis import published
from stam_bench.experiments import EXPERIMENTS
from stam_bench.experiments.experiment import Inputs

TOLERANCES = {"phase2": 0.002, "phase3": 0.002, "phase5e": 0.002, "phase9": 0.002, "phase10": 0.001}


@pytest.mark.parametrize("phase", TOLERANCES)
def test_published_means(phase, outcomes):
    experiment = EXPERIMENTS[phase]
    ((variant, build),) = experiment.variants.items()
    for name, (expected, *_) in published.FIGURES[phase][experiment.metric].items():
        runs = experiment.runs(variant, name, published.SEEDS[phase])
        scores = [outcome.scores[experiment.metric] for outcome in outcomes(build(Inputs()), runs).values()]
        assert len(scores) == len(runs)
        assert sum(scores) / len(scores) == pytest.approx(expected, abs=TOLERANCES[phase]), name

"""The published figures come out of real runs."""

import pytest

from stam_bench.analysis import published
from stam_bench.experiments import EXPERIMENTS
from stam_bench.experiments.experiment import Inputs

# In phase 9, a change in the rate's seventh digit moves a mean by up to 0.002, and RMSProp's by up to 0.009.
TOLERANCES = {"phase2": 0.002, "phase3": 0.002, "phase5e": 0.002, "phase9": 0.004, "phase10": 0.001}
SENSITIVE_TO_ROUNDING = {("phase9", "rmsprop"): 0.012}


@pytest.mark.parametrize("phase", TOLERANCES)
def test_published_means(phase, outcomes):
    experiment = EXPERIMENTS[phase]
    ((variant, build),) = experiment.variants.items()
    for name, (expected, *_) in published.FIGURES[phase][experiment.metric].items():
        runs = experiment.runs(variant, name, published.SEEDS[phase])
        scores = [outcome.scores[experiment.metric] for outcome in outcomes(build(Inputs()), runs).values()]
        assert len(scores) == len(runs)
        tolerance = SENSITIVE_TO_ROUNDING.get((phase, name), TOLERANCES[phase])
        assert sum(scores) / len(scores) == pytest.approx(expected, abs=tolerance), name

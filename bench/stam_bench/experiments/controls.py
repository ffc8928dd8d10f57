"""What the paper argues from but never runs: a settled β₁ under rising noise, and streams that change."""

from functools import partial

from stam_bench.experiments.experiment import Experiment, Inputs, grid
from stam_bench.optimizers.registry import STAM_FAMILY
from stam_models import MLP, Linear
from stam_tasks.data.tables import load_digits
from stam_tasks.drift import Drift, NoiseBursts, PermutedLabels, RotatingInputs
from stam_tasks.noise_jump import NoiseJump
from stam_tasks.task import Architecture

JUMP_STEP = 6000


def _noise_jump(inputs: Inputs) -> NoiseJump:
    # The same size under --quick: any shorter, and β₁ would not have settled.
    return NoiseJump(Architecture(Linear, (16, 16, 0.0)), JUMP_STEP + 3000, 16, 16, JUMP_STEP)


def _stream(kind: type[Drift], transition: int, inputs: Inputs) -> Drift:
    period = inputs.size(400, 120)
    return kind(Architecture(MLP, (64, 64, 10)), inputs.size(4, 2) * period, load_digits(), period, transition)


BETA = Experiment(
    "beta",
    "β₁ before and after a tenfold jump in noise",
    "synthetic",
    "15 s",
    {"jump": _noise_jump},
    STAM_FAMILY,
    grid(decays=[0.0]),
    metric=None,
)
DRIFT = Experiment(
    "drift",
    "Streams that change",
    "digits, bundled",
    "5 min",
    {
        "permuted-labels": partial(_stream, PermutedLabels, 0),
        "rotating-inputs": partial(_stream, RotatingInputs, 100),
        "noise-bursts": partial(_stream, NoiseBursts, 100),
    },
    (*STAM_FAMILY, "adamw"),
    grid([3e-3, 6e-3, 1.2e-2, 2.4e-2, 4.8e-2], [1e-4]) | {"b1": (0.0, 0.5, 0.8, 0.9)},
    metric="online_loss",
)

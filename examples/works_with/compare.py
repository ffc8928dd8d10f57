"""Each example here with `stam_auto`, beside Adam at the best of nine rates. Run it with KERAS_BACKEND=jax."""

import runpy
import sys
from pathlib import Path

import numpy as np
import optax

import stam

RATES = (1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


def result_of(train, optimizer):
    try:
        return float(train(optimizer))
    except ValueError:  # NumPyro refuses to score a guide that has diverged
        return np.nan


def compare(path):
    example = runpy.run_path(str(path))
    train, steps = example["train"], example["STEPS"]
    schedules = (optax.warmup_cosine_decay_schedule(0, rate, steps // 20, steps) for rate in RATES)
    adam = [result_of(train, optax.adam(schedule)) for schedule in schedules]
    ours, best = train(stam.stam_auto(total_steps=steps)), int(np.nanargmin(adam))
    return f"{path.name}: {example['MEASURE']}: stam_auto {ours:.4g}; Adam {adam[best]:.4g}, at {RATES[best]:g}"


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("with_*.py"))):
        print(compare(path), flush=True)

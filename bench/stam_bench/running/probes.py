"""The phases that measure an optimizer without training anything."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import numpy as np
import optax

from stam_bench.optimizers.contestant import Contestant
from stam_bench.running.lanes import Lanes
from stam_bench.running.timing import Stepper, tree_bytes
from stam_bench.runs import Outcome, Run


class Probe(eqx.Module):
    """A weight and its bias. The state's size is always measured; with `timed_steps`, the step is run too."""

    inputs: int
    outputs: int
    timed_steps: int = 0


def measure(
    probe: Probe, contestant: Contestant, runs: Sequence[Run], lanes: Lanes, advance: Callable[[float], None]
) -> list[Outcome]:
    length = contestant.length(probe.timed_steps + 100, is_stream=False)
    outcomes = [_measure(probe, contestant.build(**contestant.setting(run), **length), run.seed) for run in runs]
    advance(1)
    return outcomes


def _measure(probe: Probe, optimizer: optax.GradientTransformation, seed: int) -> Outcome:
    random = np.random.default_rng(seed)
    shapes = {"weight": (probe.inputs, probe.outputs), "bias": (probe.outputs,)}
    layout = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()}
    scores = {
        "parameter_bytes": tree_bytes(layout),
        "state_bytes": tree_bytes(jax.eval_shape(optimizer.init, layout)),
    }
    if not probe.timed_steps:
        return Outcome(scores, {})
    params, grads = (
        jax.device_put({name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()})
        for _ in range(2)
    )
    stepper = Stepper(optimizer, params, grads)
    finite = all(np.isfinite(np.array(leaf)).all() for leaf in stepper.params.values())
    seconds = float(np.median([stepper.seconds() for _ in range(probe.timed_steps)]))
    return Outcome(scores | {"step_microseconds": round(seconds * 1e6, 1)}, {}, diverged=not finite)

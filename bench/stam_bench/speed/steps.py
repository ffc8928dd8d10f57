"""An optimizer's step beside its peers', through each way of calling it."""

import importlib
import importlib.util
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PyTree

import stam
from stam_bench.running.timing import Stepper, tree_bytes
from stam_bench.speed.trees import TABLE_RATIO, Shapes

_ADAMW = "optax.adamw"


def _authors(name: str) -> optax.GradientTransformation | None:
    return getattr(importlib.import_module("stam_optimizer"), name)(1e-3, weight_decay=1e-4)


def _adamw_with_sums(count: int) -> optax.GradientTransformation:
    """AdamW, and sums over a residual that nothing uses: what such statistics cost by themselves, in float32."""
    adamw = optax.adamw(1e-3)
    terms = (lambda g, m: jnp.square(g - m), lambda g, m: jnp.abs(m - g))[:count]

    def sums(grads: PyTree, state: PyTree) -> list[PyTree]:
        pairs = list(zip(grads, state[0].mu, strict=True))
        return [jnp.stack([term(*pair).sum() for pair in pairs]) for term in terms]

    def init(params: PyTree) -> PyTree:
        inner = adamw.init(params)
        return inner, sums(params, inner)

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> PyTree:
        steps, inner = adamw.update(updates, state[0], params)
        return steps, (inner, sums(updates, inner))

    return optax.GradientTransformation(init, update)


def _muon() -> optax.GradientTransformation:
    """On hidden matrices and kernels. Tables and vectors get Adam, as Muon's authors advise."""

    def sides(leaf: PyTree) -> optax.contrib.MuonDimensionNumbers | None:
        shape = getattr(leaf, "shape", ())  # Optax also asks about masked leaves
        is_hidden = len(shape) > 2 or (len(shape) == 2 and shape[0] < TABLE_RATIO * shape[1])
        return optax.contrib.MuonDimensionNumbers(tuple(range(len(shape) - 1)), -1) if is_hidden else None

    def of_all(leaves: PyTree) -> PyTree:
        return list(map(sides, leaves))

    return optax.contrib.muon(1e-3, muon_weight_dimension_numbers=of_all)


class _Timed(NamedTuple):
    build: Callable[[], PyTree]
    peer: str
    build_peer: Callable[[], PyTree]


_POLYAK = "optax.polyak_sgd", partial(optax.polyak_sgd, 1e-3)
TIMED = {
    "stam": _Timed(partial(stam.stam, 1e-3), "stam-optimizer stam", partial(_authors, "stam")),
    "stam_lite": _Timed(partial(stam.stam_lite, 1e-3), "stam-optimizer stam_lite", partial(_authors, "stam_lite")),
    "sps": _Timed(partial(stam.sps, 1e-3), *_POLYAK),
    "ngn": _Timed(partial(stam.ngn, 1e-3), *_POLYAK),
    "model_based": _Timed(
        lambda: stam.model_based(optax.adamw(1e-3)), "optax.contrib.momo_adam", optax.contrib.momo_adam
    ),
    "spp": _Timed(partial(stam.spp, 1e-3), "optax.lbfgs", optax.lbfgs),
    "stam_auto": _Timed(stam.stam_auto, "optax.contrib.muon", _muon),
    "stam_auto_light": _Timed(partial(stam.stam_auto, light=True), "optax.adafactor", partial(optax.adafactor, 1e-3)),
    "adamw_one_sum": _Timed(partial(_adamw_with_sums, 1), _ADAMW, partial(optax.adamw, 1e-3)),
    "adamw_two_sums": _Timed(partial(_adamw_with_sums, 2), _ADAMW, partial(optax.adamw, 1e-3)),
}
# Without `jit`, these compile a loop at every step.
_NEED_JIT = ("spp", "optax.lbfgs", "optax.contrib.muon")
USUAL = ("stam", "stam_lite", "sps", "ngn")
DTYPES = ("float32", "bfloat16")


class Case(NamedTuple):
    shapes: Shapes
    interface: str
    dtype: str


def has_authors_package() -> bool:
    return importlib.util.find_spec("stam_optimizer") is not None


def time_case(case: Case, names: Sequence[str], rounds: int) -> list[dict[str, str]]:
    """A row per optimizer, measured in a new process.

    Memory left over from an earlier case would spare temporaries their page faults, and so make a
    result depend on what ran before it.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_time_in_turns, case, names, rounds).result()


def _time_in_turns(case: Case, names: Sequence[str], rounds: int) -> list[dict[str, str]]:
    """The optimizers take turns, so that a change in the machine's load reaches them all alike."""
    if case.interface == "sharded":
        jax.config.update("jax_num_cpu_devices", 2)
    random, dtype = np.random.default_rng(0), jnp.dtype(case.dtype)
    params, grads = ([random.standard_normal(shape, np.float32).astype(dtype) for shape in case.shapes] for _ in "pg")
    builders: dict[str, Callable[[], PyTree]] = {_ADAMW: partial(optax.adamw, 1e-3)}
    for name in names:
        builders[name] = TIMED[name].build
        if has_authors_package() or not TIMED[name].peer.startswith("stam-optimizer"):
            builders[TIMED[name].peer] = TIMED[name].build_peer

    steppers, failures = {}, {}
    for name, build in builders.items():
        if case.interface == "eager" and name in _NEED_JIT:
            failures[name] = "needs jit"
            continue
        try:
            steppers[name] = Stepper(build(), params, grads, case.interface)
        except (TypeError, ValueError) as error:  # some peers change their state's dtype, or cannot be mapped
            if name in TIMED:
                raise
            failures[name] = f"fails: {type(error).__name__}"
    samples, size = _seconds(steppers, rounds), tree_bytes(params)
    seconds = {name: float(np.median(times)) for name, times in samples.items()}

    def row(name: str) -> dict[str, str]:
        own, peer = steppers[name], TIMED[name].peer if name in TIMED else ""
        return {
            "Step, ms": f"{seconds[name] * 1e3:.2f}",
            "Slowest": f"{max(samples[name]) / seconds[name]:.1f}×",
            "÷ AdamW": f"{seconds[name] / seconds[_ADAMW]:.2f}",
            "Speed-up on peer": f"{seconds[peer] / seconds[name]:.2f}×" if peer in seconds else "",
            "State": f"{own.state_bytes / size:.2f}×",
            "Temporaries": "" if own.temporary_bytes is None else f"{own.temporary_bytes / size:.3f}×",
            "Compile, s": f"{own.compile_seconds:.1f}",
        }

    return [
        {"Optimizer": name} | (row(name) if name in steppers else {"Step, ms": failures[name]}) for name in builders
    ]


def _seconds(steppers: dict[str, Stepper], rounds: int) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in steppers}
    for _ in range(rounds):
        for name, stepper in steppers.items():
            stepper.seconds()  # untimed, so that no step pays for the one before it
            samples[name].append(stepper.seconds())
    return samples

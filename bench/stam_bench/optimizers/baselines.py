"""The rivals of `stam_auto` on drawn tasks and real models, set up as a careful user would set them up."""

import re
from functools import wraps

import jax
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree
from optax import contrib

from stam_bench.optimizers.contestant import Contestant
from stam_bench.optimizers.registry import OPTIMIZERS
from stam_bench.optimizers.rivals import with_cosine

ADAMW, TWICE, PLAIN_ADAM = "adamw", "adamw_twice", "adam"
PLAIN_RATE = 1e-3

_NOT_HIDDEN = re.compile(r"\.(head|stem|tokens|positions|segments|left|right)\b")
_ADAMS_RMS = 0.2  # makes Muon's steps as large as AdamW's, so that one rate serves all leaves


def muon_on_hidden_weights(learning_rate: optax.ScalarOrSchedule, b1: ArrayLike = 0.95) -> optax.GradientTransformation:
    """Tables, the first convolution, heads and vectors get Adam, as Muon's authors advise."""

    def by_name(tree: PyTree) -> dict[str, Array]:
        # As a dictionary, since Optax would call a mask that has the form of an Equinox module.
        return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}

    def sides(leaves: PyTree) -> PyTree:
        return {
            name: contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), -1)
            if getattr(leaf, "ndim", 0) > 1 and not _NOT_HIDDEN.search(name)
            else None
            for name, leaf in leaves.items()
        }

    muon = contrib.muon(learning_rate, beta=b1, muon_weight_dimension_numbers=sides, consistent_rms=_ADAMS_RMS)

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        named = by_name(updates)
        steps: PyTree = muon.update(named, state, by_name(params))
        return jax.tree.structure(updates).unflatten(steps[0][name] for name in named), steps[1]

    return optax.GradientTransformation(lambda params: muon.init(by_name(params)), update)


def skipping_bad_batches(contestant: Contestant) -> Contestant:
    """Within `optax.apply_if_finite`, which is how users keep a NaN batch from ending a run."""

    @wraps(contestant.build)
    def build(**setting: ArrayLike | None) -> optax.GradientTransformation:
        return optax.apply_if_finite(optax.with_extra_args_support(contestant.build(**setting)), 100)

    inner = contestant.evaluated
    return contestant._replace(
        build=build, evaluated=inner and (lambda state, params: inner(state.inner_state, params))
    )


def _scheduled(contestant: Contestant) -> Contestant:
    """With AdamW's schedule, unless it has no rate or a schedule of its own."""
    if not contestant.has_rate or contestant.schedule is not optax.constant_schedule:
        return contestant
    build = contestant.build if contestant.knows_length else with_cosine(contestant.build)
    return contestant._replace(build=build, takes_horizon=True)


_ADAMW = Contestant("AdamW", optax.adamw, ("learning_rate", "weight_decay", "b1", "b2"))
_REPLACED = {
    ADAMW: _ADAMW,
    TWICE: _ADAMW._replace(label="AdamW, twice the steps", stretch=2),
    "muon": OPTIMIZERS["muon"]._replace(build=muon_on_hidden_weights, code=""),
    "schedule_free": OPTIMIZERS["schedule_free_warmup"]._replace(label="Schedule-free AdamW"),
}
CONTESTANTS = {name: own if name == PLAIN_ADAM else _scheduled(own) for name, own in (OPTIMIZERS | _REPLACED).items()}

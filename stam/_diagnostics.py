"""What an optimizer is doing, read from its state."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from stam._arrays.arguments import is_traced
from stam._arrays.leaves import Leaves
from stam._arrays.tensors import per_leaf
from stam._auto.state import AutoState
from stam._loss.model_based import ModelBasedState
from stam._loss.spp import SppState
from stam._shared.rate import StepSizeState
from stam._stam.lite import ScaleByStamLiteState
from stam._stam.stam import ScaleByStamState

_MOST_LISTED = 64


class Diagnostics(NamedTuple):
    """Values of the latest update; `None` for what does not apply to the optimizer."""

    beta1: PyTree = None
    """A tree like the parameters: a scalar per tensor, an array per stacked leaf, `None` for other leaves."""
    step_scale: Float[Array, "..."] | None = None
    """The factor c by which a loss model scaled the step."""
    step_size: Float[Array, "..."] | None = None
    """The learning rate, times c if there is one; for `stam_auto`, the largest of any tensor. With several parameter
    groups, one entry per group. Optax's own optimizers show their rate only under `optax.inject_hyperparams`."""
    stability_index: Float[Array, "..."] | None = None
    """The index δ of a loss model's step."""
    skipped_steps: Int[Array, "..."] | None = None
    """How many updates gave no step forward: a loss model refused them, or `stam_auto` found them not finite."""
    solver_residual: Float[Array, "..."] | None = None
    """The gradient norm of SPP's proximal problem, relative to that at the start: 0 for an exact solve."""
    reverted_steps: Int[Array, "..."] | None = None
    """How many steps `stam_auto` has taken back, because they had left the loss's domain."""
    rate: PyTree = None
    """The rate that `stam_auto` gave each tensor, in a tree like `beta1`."""

    def scalars(self) -> dict[str, int | float | Array]:
        """One flat dictionary for a logger, with names such as "rate/layers/0/weight".

        The values are Python numbers, or scalar arrays under `jit`. An array of up to 64 entries gives one each, and
        a longer one gives its "min", "mean" and "max".

        Example:
            >>> import jax.numpy as jnp, stam
            >>> state = stam.stam(0.5, b1=0.75).init({"layer": {"w": jnp.ones(3)}})
            >>> stam.diagnostics(state).scalars()
            {'beta1/layer/w': 0.75, 'step_size': 0.5}
        """
        is_concrete = not any(map(is_traced, jax.tree.leaves(self)))
        report = jax.device_get(self) if is_concrete else self
        named = (pair for path, leaf in jax.tree.leaves_with_path(report) for pair in _entries(_name(path), leaf))
        return {name: value.item() if is_concrete else value for name, value in named}


def _name(path: jax.tree_util.KeyPath) -> str:
    is_boxed = path[-1] == jax.tree_util.GetAttrKey("value")  # by Flax
    return jax.tree_util.keystr(path[:-1] if is_boxed else path, simple=True, separator="/")


def _entries(name: str, values: PyTree) -> Iterator[tuple[str, PyTree]]:
    if values.size > _MOST_LISTED:
        return ((f"{name}/{summary}", getattr(values, summary)()) for summary in ("min", "mean", "max"))
    return (("/".join([name, *map(str, index)]), values[index]) for index in np.ndindex(values.shape))


def diagnostics(state: PyTree) -> Diagnostics:
    """Read what the latest update did from an optimizer's state, however deeply it is wrapped.

    Works under `jit`. If the state holds several values of a kind, they are stacked on a last axis.

    Example:
        >>> import jax.numpy as jnp, optax, stam
        >>> optimizer = optax.chain(optax.clip_by_global_norm(1.0), stam.stam(0.5))
        >>> params = {"w": jnp.array([1.0, -2.0])}
        >>> _, state = optimizer.update(params, optimizer.init(params), params)
        >>> report = stam.diagnostics(state)
        >>> print(f"{report.beta1['w']:.2f} {report.step_size}")
        0.73 0.5
    """
    if isinstance(state, optax.GradientTransformation) or hasattr(state, "update_step"):  # of Optax, or of Keras
        raise TypeError("diagnostics takes an optimizer's state, from init or update, not the optimizer.")
    autos, solves, models = (
        _find(state, AutoState),
        _find(state, SppState),
        _find(state, ModelBasedState, SppState, AutoState),
    )
    betas = [_betas(part) for part in _find(state, ScaleByStamState, ScaleByStamLiteState, AutoState)]
    return Diagnostics(
        beta1=_merged(betas),
        step_scale=_per_group([part.step_scale for part in models if not isinstance(part, SppState)]),
        step_size=_per_group(_step_sizes(state)),
        stability_index=_per_group([part.stability_index for part in models]),
        skipped_steps=_per_group([part.skipped_steps for part in models]),
        solver_residual=_per_group([part.solver_residual for part in solves]),
        reverted_steps=_per_group([part.reverted_steps for part in autos]),
        rate=_merged(list(map(_rates, autos))),
    )


def _unboxed(field: PyTree) -> Array:
    """Flax NNX boxes its arrays."""
    return jax.tree.leaves(field)[0]


def _betas(state: ScaleByStamState | ScaleByStamLiteState | AutoState) -> PyTree:
    leaves = Leaves(state.mu)
    if isinstance(state, AutoState):
        return leaves.put([_unboxed(state.beta1)] * len(leaves.arrays))
    beta = state.beta1
    blocks = {name: _unboxed(block) for name, block in beta.items()} if isinstance(beta, dict) else _unboxed(beta)
    return leaves.put(per_leaf(blocks, len(leaves.arrays)))


def _latest_rates(state: AutoState) -> Array:
    return jnp.where(_unboxed(state.failures)[..., None] > 0, 0, _unboxed(state.rate))


def _rates(state: AutoState) -> PyTree:
    leaves, rates = Leaves(state.mu), _latest_rates(state)
    runs = rates.shape[:-1]  # the axes of `vmap` or `scan`
    shapes = {place: _unboxed(stack).shape[len(runs) :] for place, stack in state.stacks.items()}
    stacks = [shapes.get(str(place), ()) for place in range(len(leaves.arrays))]
    parts = jnp.split(rates, list(itertools.accumulate(map(math.prod, stacks))), axis=-1)
    return leaves.put(part.reshape((*runs, *stack)) for part, stack in zip(parts, stacks, strict=False))


def _step_sizes(state: PyTree) -> list[Array]:
    sizes = []
    for part in _find(state, StepSizeState, ModelBasedState, AutoState):
        if isinstance(part, StepSizeState):
            sizes.append(_unboxed(part.step_size))
        elif isinstance(part, AutoState):
            sizes.append(_latest_rates(part).max(-1))
        else:
            sizes += [_unboxed(part.step_scale) * rate for rate in _step_sizes(part.inner)]
    return sizes or _injected_rates(state)


def _injected_rates(state: PyTree) -> list[Array]:
    parts = _find(state, optax.InjectStatefulHyperparamsState)
    return jax.tree.leaves([part.hyperparams.get("learning_rate") for part in parts])


def _find[Part](state: PyTree, *kinds: type[Part]) -> list[Part]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]


def _per_group(parts: PyTree) -> Array | None:
    values = jax.tree.leaves(parts)
    if not values:
        return None
    return values[0] if len(values) == 1 else jnp.stack(values, axis=-1)


def _merged(trees: list[PyTree]) -> PyTree:
    """One tree for the groups of one model, and a tuple of trees for different models, as of a GAN."""
    try:
        return jax.tree.map(_owned, *trees, is_leaf=_is_absent) if trees else None
    except ValueError:
        return tuple(trees)


def _is_absent(node: object) -> bool:
    return node is None or isinstance(node, optax.MaskedNode)


def _owned(*candidates: PyTree) -> PyTree:
    """Merge the parts that parameter groups hold of one subtree; each is masked in the other groups."""
    present = [candidate for candidate in candidates if not _is_absent(candidate)]
    if not present:
        return None
    if len(present) == 1:
        return present[0]
    if jax.tree_util.all_leaves(present):
        return _per_group(present)
    return _merged(present)

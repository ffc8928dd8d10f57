"""What an optimizer is doing, read from its state."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from stam._auto.state import AutoState
from stam._descent import StepSizeState
from stam._model_based import ModelBasedState
from stam._precision import is_trainable
from stam._spp import SppState
from stam._stam import ScaleByStamState
from stam._stam_lite import ScaleByStamLiteState
from stam._tensors import as_tree


class Diagnostics(NamedTuple):
    """Values of the latest update; `None` for what does not apply to the optimizer."""

    beta1: PyTree = None
    """A tree like the parameters: a scalar per tensor, an array per stacked leaf, `None` for other leaves."""
    step_scale: Array | None = None
    """The factor c by which a loss model scaled the step."""
    step_size: Array | None = None
    """The learning rate, times c if there is one; for `stam_auto`, the largest of any tensor. With several parameter
    groups, one entry per group."""
    stability_index: Array | None = None
    """The index δ of a loss model's step."""
    skipped_steps: Array | None = None
    """How many updates gave no step forward: a loss model refused them, or `stam_auto` found them not finite."""
    solver_residual: Array | None = None
    """The gradient norm of SPP's proximal problem, relative to that at the start: 0 for an exact solve."""
    reverted_steps: Array | None = None
    """How many steps `stam_auto` has taken back, because they had left the loss's domain."""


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
    if isinstance(state, optax.GradientTransformation):
        raise TypeError("diagnostics takes an optimizer's state, from init or update, not the optimizer.")
    betas = [as_tree(part.beta1, part.mu) for part in _find(state, ScaleByStamState, ScaleByStamLiteState)]
    betas += [
        jax.tree.map(lambda leaf, part=part: _per_group([part.beta1]) if is_trainable(leaf) else None, part.mu)
        for part in _find(state, AutoState)
    ]
    models = _find(state, ModelBasedState, SppState, AutoState)
    return Diagnostics(
        beta1=jax.tree.map(_owned, *betas, is_leaf=_is_absent) if betas else None,
        step_scale=_per_group([part.step_scale for part in _find(models, ModelBasedState, AutoState)]),
        step_size=_per_group(_step_sizes(state)),
        stability_index=_per_group([part.stability_index for part in models]),
        skipped_steps=_per_group([part.skipped_steps for part in models]),
        solver_residual=_per_group([part.solver_residual for part in _find(models, SppState)]),
        reverted_steps=_per_group([part.reverted_steps for part in _find(state, AutoState)]),
    )


def _step_sizes(state: PyTree) -> list[Array]:
    sizes = []
    for part in _find(state, StepSizeState, ModelBasedState, AutoState):
        if isinstance(part, StepSizeState):
            sizes += jax.tree.leaves(part.step_size)
        elif isinstance(part, AutoState):
            rate, failures = jax.tree.leaves((part.rate, part.failures))
            sizes.append(jnp.where(failures > 0, 0, rate.max(-1)))
        else:
            (scale,) = jax.tree.leaves(part.step_scale)
            sizes += [scale * rate for rate in _step_sizes(part.inner) or _injected_rates(part.inner)]
    return sizes


def _injected_rates(state: PyTree) -> list[Array]:
    """Optax's own optimizers keep their rate in the state only under `optax.inject_hyperparams`."""
    parts = _find(state, optax.InjectStatefulHyperparamsState)
    return jax.tree.leaves([part.hyperparams.get("learning_rate") for part in parts])


def _find(state: PyTree, *kinds: type) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]


def _per_group(parts: list[Any]) -> Array | None:
    values = jax.tree.leaves(parts)  # Flax NNX boxes its arrays
    if not values:
        return None
    return values[0] if len(values) == 1 else jnp.stack(values, axis=-1)


def _is_absent(node: Any) -> bool:
    return node is None or isinstance(node, optax.MaskedNode)


def _owned(*candidates: Any) -> Any:
    """Merge the parts that parameter groups hold of one subtree; each is masked in the other groups."""
    present = [candidate for candidate in candidates if not _is_absent(candidate)]
    if not present:
        return None
    if jax.tree_util.all_leaves(present):
        return present[0]
    return jax.tree.map(_owned, *present, is_leaf=_is_absent)

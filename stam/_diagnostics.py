"""What an optimizer is doing, read from its state."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from stam._descent import StepSizeState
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
    """The learning rate, times c if there is one. With several parameter groups, one entry per group."""
    stability_index: Array | None = None
    """The index δ of a loss model's step."""
    skipped_steps: Array | None = None
    """How many steps a loss model has refused."""


def diagnostics(state: PyTree) -> Diagnostics:
    """Read β₁ and the step size from an optimizer's state, however deeply it is wrapped. Works under `jit`.

    Example:
        >>> import jax.numpy as jnp, optax, stam
        >>> optimizer = optax.chain(optax.clip_by_global_norm(1.0), stam.stam(0.5))
        >>> params = {"w": jnp.array([1.0, -2.0])}
        >>> _, state = optimizer.update(params, optimizer.init(params), params)
        >>> report = stam.diagnostics(state)
        >>> print(f"{report.beta1['w']:.2f} {report.step_size}")
        0.73 0.5
    """
    betas = [as_tree(part.beta1, part.mu) for part in _find(state, ScaleByStamState, ScaleByStamLiteState)]
    rates = jax.tree.leaves([part.step_size for part in _find(state, StepSizeState)])
    return Diagnostics(
        beta1=jax.tree.map(_owned, *betas, is_leaf=_is_absent) if betas else None,
        step_size=_per_group(rates),
    )


def _find(state: PyTree, *kinds: type) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]


def _per_group(values: list[Array]) -> Array | None:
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

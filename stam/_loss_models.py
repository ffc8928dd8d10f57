"""The models of the loss and their closed forms, as pure functions. The optimizers call these and no copy.

An optimizer proposes a step u, whose first-order decrease is q = −⟨g, u⟩. A model of the loss f, which knows
the gap f − C to a lower bound, takes the step c·u instead.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

MODELS = ("linear", "truncated", "square_root")


def checked_model(model: str) -> str:
    if model not in MODELS:
        raise ValueError(f"model must be one of {', '.join(map(repr, MODELS))}, got {model!r}.")
    return model


def step_scale(model: str, decrease: Float[Array, "*batch"], gap: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """The factor c in [0, 1] that solves a model's proximal problem (Eq. 1), given q and f − C.

    It is 1 for "linear", min(1, (f − C)/q) for "truncated" and 1/(1 + q/(2(f − C))) for "square_root".
    The last two give 0 if f ≤ C, and otherwise 1 if q ≤ 0.
    """
    if checked_model(model) == "linear":
        return jnp.ones_like(decrease)
    room = jnp.where(gap > 0, gap, 1)  # keeps the unused branch, and so the derivative, finite
    load = jnp.maximum(decrease, 0) / room
    return jnp.where(gap > 0, 1 / (jnp.maximum(load, 1) if model == "truncated" else 1 + load / 2), 0)


def stability_index(
    model: str, decrease: Float[Array, "*batch"], scale: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """The index δ (Eq. 2) of a model's step, given q and c: c·(1 − c/2)·q if "truncated", else c·q/2."""
    return scale * decrease * (1 - scale / 2 if checked_model(model) == "truncated" else 0.5)


def proximal_index(
    loss_decrease: Float[Array, "*batch"],
    squared_distance: Float[Array, "*batch"],
    step_size: Float[Array, "*#batch"],
) -> Float[Array, "*batch"]:
    """The index δ by its definition (Eq. 2): the model's decrease less ‖y − x‖²/(2α). Zero at α = 0."""
    return loss_decrease - squared_distance / (2 * jnp.where(step_size > 0, step_size, 1))

"""The models of the loss and their closed forms, as pure functions. The optimizers call these and no copy.

An optimizer proposes a step u, whose first-order decrease is q = −⟨g, u⟩. A model of the loss f, which knows
the gap f − C to a lower bound, takes the step c·u instead.
"""

from typing import Literal, NamedTuple, cast, get_args

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Model = Literal["linear", "truncated", "square_root"]
_ROUNDING = 16  # units in the last place
_PATIENCE, _PROBE = 20, 8


def checked_model(model: str) -> Model:
    if model not in get_args(Model):
        raise ValueError(f"model must be one of {', '.join(map(repr, get_args(Model)))}, got {model!r}.")
    return cast(Model, model)


def step_scale(model: Model, decrease: Float[Array, "*batch"], gap: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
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
    model: Model, decrease: Float[Array, "*batch"], scale: Float[Array, "*batch"]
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


class Level(NamedTuple):
    """What stands in for a lower bound C that has proved false. Until then the first two fields are 0."""

    lowest_gap: Float[Array, ""]
    """The lowest f − C so far."""
    margin: Float[Array, ""]
    """How far below that the next step aims."""
    standstills: Int[Array, ""]
    """How many steps have stood at C to within rounding, exactly as the one before."""


def rounding_of_the_loss(bound: Float[Array, ""], decrease: Float[Array, ""]) -> Float[Array, ""]:
    """How far rounding may take a loss below a true bound. Its terms count as about 1, unless q shows them smaller."""
    size = jnp.maximum(jnp.abs(bound), jnp.minimum(100 * jnp.abs(decrease), 1))
    return _ROUNDING * float(jnp.finfo(bound.dtype).eps) * size


def next_level(level: Level, gap: Float[Array, ""], rounding: Float[Array, ""], is_stuck: Bool[Array, ""]) -> Level:
    """Aim below the lowest loss: twice as far if a quarter of the margin was gained, and otherwise less far."""
    gained = level.lowest_gap - gap
    adapted = jnp.maximum(level.margin * jnp.where(gained > level.margin / 4, 2, 0.8), -1e-5 * level.lowest_gap)
    margin = jnp.where(level.margin > 0, adapted, jnp.where(gap < -rounding, -gap / 10, 0))
    stands = is_stuck & (jnp.abs(gap) < _PROBE / 2 * rounding) & (level.standstills < _PATIENCE)
    stands |= level.standstills == _PATIENCE  # so that there is only one probe
    lowest_gap = jnp.where(margin > 0, jnp.minimum(level.lowest_gap, gap), 0)
    return Level(lowest_gap, margin, jnp.where(stands, level.standstills + 1, level.standstills))


def gap_to(level: Level, gap: Float[Array, ""], rounding: Float[Array, ""]) -> Float[Array, ""]:
    """The gap that a model is given: f − C itself for as long as the bound has held.

    A truncated step never crosses C on a convex loss, so a false bound can hold a run up for good. After a long
    standstill there, one step aims a few roundings below it.
    """
    return gap - level.lowest_gap + level.margin + jnp.where(level.standstills == _PATIENCE, _PROBE * rounding, 0)

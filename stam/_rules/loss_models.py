"""The models of the loss and their closed forms, as pure functions. The optimizers call these and no copy.

An optimizer proposes a step u, whose first-order decrease is q = −⟨g, u⟩. A model of the loss f, which knows
the gap f − C to a lower bound, takes the step c·u instead.
"""

from typing import Literal, NamedTuple, cast, get_args

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

LossModel = Literal["linear", "truncated", "square_root"]
_ROUNDING = 16  # units in the last place
_PATIENCE, _LAST_PROBE = 20, 32
_FORGETTING = 0.01


def checked_model(model: str) -> LossModel:
    if model not in get_args(LossModel):
        raise ValueError(f"model must be one of {', '.join(map(repr, get_args(LossModel)))}, got {model!r}.")
    return cast(LossModel, model)


def step_scale(
    model: LossModel, decrease: Float[Array, "*batch"], gap: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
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
    model: LossModel, decrease: Float[Array, "*batch"], scale: Float[Array, "*batch"]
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
    last_gap: Float[Array, ""]
    """The latest f − C."""
    standstills: Int[Array, ""]
    """For how many steps the loss has stood still at C. It stays above 32 once C has been probed."""


def rounding_of_the_loss(bound: Float[Array, ""], decrease: Float[Array, ""]) -> Float[Array, ""]:
    """How far rounding may take a loss below a true bound. Its terms count as about 1, unless q shows them smaller."""
    size = jnp.maximum(jnp.abs(bound), jnp.minimum(100 * jnp.abs(decrease), 1))
    return _ROUNDING * float(jnp.finfo(bound.dtype).eps) * size


def next_level(
    level: Level, gap: Float[Array, ""], rounding: Float[Array, ""], was_shortened: Bool[Array, ""]
) -> Level:
    """Aim below the lowest recent loss: twice as far if a quarter of the margin was gained, and otherwise less far.

    While the loss is above C, the lowest is slowly forgotten, so that one stray value does no lasting harm.
    """
    is_stuck = was_shortened & (gap == level.last_gap)  # the step was too short for the weights or the loss to show
    grows = is_stuck | (level.lowest_gap - gap > level.margin / 4)
    adapted = jnp.maximum(level.margin * jnp.where(grows, 2, 0.8), -1e-5 * level.lowest_gap)
    lowest_gap = jnp.minimum(gap, level.lowest_gap * jnp.where(gap > 0, 1 - _FORGETTING, 1))
    margin = jnp.where(level.margin > 0, adapted, jnp.where(gap < -rounding, -gap / 10, 0))
    is_false = (margin > 0) & (lowest_gap < -rounding)
    count, stands = level.standstills, is_stuck & (jnp.abs(gap) < 0.1) & ~is_false
    count = jnp.where(stands, jnp.minimum(count, _LAST_PROBE) + 1, jnp.where(count < _PATIENCE, 0, _LAST_PROBE + 1))
    return Level(jnp.where(is_false, lowest_gap, 0), jnp.where(is_false, margin, 0), gap, count)


def gap_to(level: Level, rounding: Float[Array, ""]) -> Float[Array, ""]:
    """The gap that a model is given: f − C itself for as long as the bound has held.

    A truncated step never crosses C on a convex loss, so a false bound can hold a run up for good. After a long
    standstill there, steps aim below it, four times as far each time, until the loss has changed.
    """
    tries = level.standstills - _PATIENCE + 1
    probe = jnp.where((tries > 0) & (level.standstills <= _LAST_PROBE), 4 ** tries.astype(rounding.dtype), 0)
    return level.last_gap - level.lowest_gap + level.margin + probe * rounding

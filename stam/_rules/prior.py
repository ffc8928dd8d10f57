"""What `stam_auto` assumes of a tensor before it has any evidence, as pure functions."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Inexact

from stam._arrays.arithmetic import quotient, square_ceiling, squared_magnitude
from stam._rules.rate import Flags, Numbers

_USUAL_START = 2.0  # over √fan
_NEAR_ZERO = 0.02  # of the size at the start
_ANONYMOUS = 100  # elements; fewer may well have been set by hand
_DEVIATIONS = 5
_FAR_OUT = 1e3


def without_masks(
    weights: Inexact[Array, "*tensors sample"], gradient: Inexact[Array, "*tensors sample"]
) -> Inexact[Array, "*tensors sample"]:
    """Zero for weights such as −1e9 or −∞, which only forbid a choice and say nothing of their tensor's size.

    They are over 1,000 times both 1 and every weight that has a gradient, or are too large to be squared.
    """
    sizes, is_live = jnp.abs(weights), gradient != 0
    live = sizes.max(-1, where=is_live, initial=1, keepdims=True)
    limit = jnp.where(is_live.any(-1, keepdims=True), _FAR_OUT * live, jnp.inf)
    return jnp.where(sizes <= jnp.minimum(limit, square_ceiling(sizes.dtype) ** 0.5), weights, 0)


def fan(longer: Numbers, shorter: Numbers, active: Numbers) -> Numbers:
    """How many elements of a matrix act together: its longer side or, for a table that is looked up, its shorter."""
    return longer**active * shorter ** (1 - active)


def scale_and_least_size(
    size: Numbers, fan: Numbers, has_own_unit: Flags, is_thin_and_trained: Flags
) -> tuple[Numbers, Numbers]:
    """A tensor's unit of length, and the least size that its steps are limited by.

    A matrix, or anything that starts at zero, gets at least 2/√fan. A trained matrix of a few rows gets at most
    that, since it is usually added to everything. Other vectors and scalars come in units of their own. They approach
    zero only by degrees, since it is often the edge of their domain.
    """
    usual = _USUAL_START / jnp.sqrt(fan)
    common = jnp.where(is_thin_and_trained & (size > 0), jnp.minimum(size, usual), jnp.maximum(size, usual))
    return jnp.where(has_own_unit, size, common), jnp.where(has_own_unit, _NEAR_ZERO * size, common)


def trained_share(trained_reach: float, width: Numbers, horizon: Float[Array, ""]) -> Numbers:
    """trained_reach·min(1, √(horizon/width)).

    The prior rises as a run gets shorter, so that fresh weights arrive in time. Trained ones have no need to, and a
    few large steps would undo them. So their run counts as at least as long as they are wide.
    """
    return trained_reach * jnp.sqrt(jnp.minimum(horizon / width, 1))


def first_log_rate(has_own_unit: Flags, elements: Numbers) -> Numbers:
    """A few numbers in their own unit may be a precise guess, such as 656.3, so their rate starts below the prior."""
    return jnp.where(has_own_unit, jnp.log(jnp.minimum(elements / _ANONYMOUS, 1)), 0)


def looks_trained(
    weights: Inexact[Array, "*stack m n"], rows: Float[Array, ""], columns: Float[Array, ""]
) -> Bool[Array, "*stack"]:
    """Whether ‖WᴴW‖²/‖W‖⁴ is well above 1/m + 1/n. Independent elements give that, to a share of about 1/√(mn).

    W has m `rows` and n `columns`, and may be padded with zeros.
    """
    is_tall = weights.shape[-2] > weights.shape[-1]
    gram = weights.conj().mT @ weights if is_tall else weights @ weights.conj().mT
    total = squared_magnitude(weights).sum((-2, -1), keepdims=True)
    concentration = squared_magnitude(quotient(gram, total)).sum((-2, -1))
    return concentration > (1 / rows + 1 / columns) * (1 + _DEVIATIONS / jnp.sqrt(rows * columns))


def is_trained(looks_trained: Flags, can_tell: Flags, votes: Numbers) -> Flags:
    """Vectors and thin matrices show nothing, so they count as trained if most of the others' `votes` say so."""
    return jnp.where(can_tell, looks_trained, is_mostly(looks_trained, jnp.where(can_tell, votes, 0)))


def is_mostly(flags: Flags, votes: Numbers) -> Bool[Array, ""]:
    return votes.sum(where=flags) > votes.sum() / 2

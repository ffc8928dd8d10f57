"""Whitening, as pure functions. A gradient G becomes W = gain·P·X·P′, where X is G with level rows and columns.

P and P′ are block-diagonal. Each block is the square of a symmetric root Q, which follows the gradients by matrix
products alone, and is then `tilted`. Powers are mean squares, averaged over recent steps.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from stam._arrays.arithmetic import quotient, squared_magnitude
from stam._rules.momentum import moving_average, warm_decay

SPIKE = 100.0
"""A gradient is cut to this many times its tensor's usual size."""
LARGEST_ELEMENT = 30.0
"""An element of X is cut here. One that is alone in a quiet row and a quiet column would swamp the others."""
LARGEST_POWER = 2.5
"""No W has a larger mean square."""
DAMPING = 0.02
"""A direction without variance is amplified by at most 1/DAMPING."""
_QUIETEST_LINE = 1e-8  # of its tensor's power; below it there is mostly rounding
_QUIETEST_TILT = 1e-3  # or what a block leaks into a line that is almost silent would be magnified a hundredfold
_QUIETEST_TENSOR = 0.05  # or the few rows of a large table that a batch touches would take all of its step
_PACE, _EARLY_PACE, _CAUTION = 0.12, 0.25, 4.0
_FORGETTING = 0.05
_GAIN_DECAY, _LOUDEST = 0.97, 100.0


def product(left: Inexact[Array, "*stack m k"], right: Inexact[Array, "*stack k n"]) -> Inexact[Array, "*stack m n"]:
    # An accelerator's default precision would leak more between directions than `DAMPING` allows for.
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def spike_factor(sample: Float[Array, "*tensors"], power: Float[Array, "*tensors"]) -> Float[Array, "*tensors"]:
    """min(1, SPIKE²·power/sample), which multiplies a gradient's squares. With no power yet, it is 1."""
    return jnp.where((power > 0) & (sample > power), jnp.minimum(1, SPIKE**2 * quotient(power, sample)), 1)


def line_factor(line_power: Float[Array, "*lines"], power: Float[Array, "*lines"]) -> Float[Array, "*lines"]:
    """The factor of a row or a column, such that Xᵢⱼ = Gᵢⱼ·√power/√(rowᵢ·columnⱼ), as in Adafactor."""
    usable = jnp.where(power > 0, power, 1)
    return jnp.where(power > 0, jax.lax.rsqrt((line_power / usable + _QUIETEST_LINE) * jnp.sqrt(usable)), 0)


def tilt(line_power: Float[Array, "*lines"], power: Float[Array, "*lines"]) -> Float[Array, "*lines"]:
    """(line_power/power + 0.001)^−¼: but for that floor, in proportion to the root of the line's factor."""
    return (quotient(line_power, power) + _QUIETEST_TILT) ** -0.25


def tilted(block: Inexact[Array, "*stack b b"], tilts: Float[Array, "*#stack b 1"]) -> Inexact[Array, "*stack b b"]:
    """S·block·S⁻¹, with the tilts on the diagonal of S. Times the lines' factors S², that is S·block·S, and positive.

    block·S² is not. Where lines differ in size and are correlated, it would send the weights uphill.
    """
    return block * (tilts / tilts.mT).astype(block.dtype)


def limited(levelled: Inexact[Array, "*shape"]) -> Inexact[Array, "*shape"]:
    """X with each element cut to a magnitude of LARGEST_ELEMENT."""
    if jnp.iscomplexobj(levelled):
        return levelled * jax.lax.rsqrt(jnp.maximum(squared_magnitude(levelled) / LARGEST_ELEMENT**2, 1))
    return jnp.clip(levelled, -LARGEST_ELEMENT, LARGEST_ELEMENT)


def pace(count: Array, active: Float[Array, "*tensors"]) -> Float[Array, "*tensors"]:
    """How fast roots follow: quickly at first, and hardly at all if only a small share of the gradient is not zero."""
    return jnp.maximum(_PACE, _EARLY_PACE / (count + 1)) * active**3


def next_root(
    root: Inexact[Array, "*stack b b"],
    block: Inexact[Array, "*stack b b"],
    covariance: Inexact[Array, "*stack b b"],
    pace: Float[Array, "*#stack 1 1"],
) -> Inexact[Array, "*stack b b"]:
    """Q ← Q − s·sym((C + DAMPING·P − I)·Q), where P = Q² is `block` and C is the covariance of what it has whitened.

    It rests where C = I, apart from the damping. s = pace/(1 + 4·pace·‖C‖) keeps a step below a quarter of Q, and a
    slight pull towards I forgets what was only noise.
    """
    identity = jnp.broadcast_to(jnp.eye(root.shape[-1], dtype=root.dtype), root.shape)
    damped = covariance + DAMPING * block
    size = jnp.sqrt(squared_magnitude(damped).sum((-2, -1), keepdims=True))
    step = pace / (1 + _CAUTION * pace * size)
    moved = root - step * (product(damped, root) - root) - _FORGETTING * pace * (root - identity)
    return (moved + moved.conj().mT) / 2


def next_whitened_power(
    power: Float[Array, "*tensors"], sample: Float[Array, "*tensors"], count: Float[Array, ""]
) -> Float[Array, "*tensors"]:
    """A short average of the mean square of P·X·P′, which counts as at most 100.

    When the gradient jumps, the roots catch up within a few steps. To remember those would freeze the tensor.
    """
    return moving_average(power, jnp.minimum(sample, _LOUDEST), warm_decay(_GAIN_DECAY, count))


def gain(sample: Float[Array, "*tensors"], power: Float[Array, "*tensors"]) -> Float[Array, "*tensors"]:
    """What brings P·X·P′ to a mean square of about 1, from its latest mean square and its usual one."""
    return jax.lax.rsqrt(jnp.maximum(jnp.maximum(power, _QUIETEST_TENSOR), sample / LARGEST_POWER))

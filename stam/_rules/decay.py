"""The decay that `stam_auto` gives itself, as pure functions. A step takes rate·decay·weights off the weights.

*Length* is the larger of a tensor's size and its scale. So a decay of 1/length moves the weights as far as the rate.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from stam._arrays.arithmetic import quotient
from stam._rules.momentum import moving_average
from stam._rules.rate import Flags, Numbers

LARGEST_CHANGE = 0.5
"""The decay changes the weights by at most this share in one step."""
STRONGEST_PULL = 4.0
_PULL_DECAY = 0.9
_HOLDING_DELAY = 60  # steps
_SHRINKS_UP_TO, _GROWS_UP_TO = 4096, 400  # elements
_VECTOR_SHARE = 0.25


def next_pull(pull: Numbers, slope: Numbers, usual_slope: Numbers) -> Numbers:
    """A short average of ⟨gradient, weights⟩ over its usual size. It is positive if shorter weights would do better."""
    return moving_average(pull, jnp.clip(quotient(slope, usual_slope), -STRONGEST_PULL, STRONGEST_PULL), _PULL_DECAY)


def length_decay(pull: Numbers, evenness: Numbers, elements: Numbers, length: Numbers) -> Numbers:
    """pull/(1 + elements/4096)/length. If that is negative, it is multiplied by evenness/(1 + elements/400).

    The length is one direction among many, so steps alone hardly move it, though its gradient is the clearest. This
    gives it a step of its own, which undoes growth through noise and a start of the wrong size. Fitted data always
    asks for longer weights, so that counts for less. Large tensors did worse with it, so it fades for them.
    """
    share = jnp.where(pull < 0, evenness / (1 + elements / _GROWS_UP_TO), 1) / (1 + elements / _SHRINKS_UP_TO)
    return share * pull / length


def holding_decay(
    rate: Numbers, log_rate: Numbers, evenness: Numbers, scale: Numbers, size: Numbers, step: Float[Array, ""]
) -> Numbers:
    """evenness·rate·log₂(1 + size²/scale²)/(length²·max(ρ, 1)), rising from nothing over the first 60 steps.

    Noise adds rate² to a squared size at each step, so this is of the same order, and fades with the rate. The
    logarithm makes it win in the end, even where the loss is blind to the length. Early growth is not noise, and nor
    is what has earned a rate above the prior.
    """
    length, share = jnp.maximum(size, scale), evenness * jnp.minimum(step / _HOLDING_DELAY, 1)
    return share * rate * jnp.exp(-jnp.maximum(log_rate, 0)) / length * jnp.log2(1 + (size / scale) ** 2) / length


def total_decay(pulled: Numbers, holding: Numbers, fitted: Numbers, is_matrix: Flags, rate: Numbers) -> Numbers:
    """Their sum for a matrix, and a quarter of the first two for a vector, up to LARGEST_CHANGE/rate either way."""
    total = jnp.where(is_matrix, pulled + holding + fitted, _VECTOR_SHARE * (pulled + holding))
    return total / jnp.maximum(jnp.abs(total) * rate / LARGEST_CHANGE, 1)

"""The signs that a model is learning its data by heart, and the decay that answers each, as pure functions.

No optimizer sees held-out data. But a classifier that has separated its examples can lower its loss only by longer
weights, and whitening would follow that for ever. These decays are still to be divided by the tensor's length.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from stam._arrays.arithmetic import quotient
from stam._rules.momentum import moving_average
from stam._rules.rate import Numbers, evenness

BRIEF_DECAY = 0.9
"""For the gradient's size and power, where these rules read them."""
_DECAY = 0.98
_STEADY, _FADED = 0.7, 0.2
_SATURATION, _INFLATION = 24.0, 1.3
_FIRST_DESCENT, _FIRST_FALL = 60, 4.0  # steps, and a factor


def next_stretch(stretch: Numbers, slope: Numbers) -> Numbers:
    """An average of the sign of −⟨gradient, weights⟩. It is 1 if every batch asks for longer weights."""
    return moving_average(stretch, -jnp.sign(slope), _DECAY)


def next_alignment(alignment: Numbers, slope: Numbers, gradient_size: Numbers, size: Numbers) -> Numbers:
    """An average of the cosine between the weights and the way down. It is 1 if length is all that a batch asks for."""
    return moving_average(alignment, jnp.clip(-quotient(quotient(slope, gradient_size), size), -1, 1), _DECAY)


def uneven_decay(brief_size: Numbers, brief_power: Numbers) -> Numbers:
    """(1 − evenness)⁶. When a few batches carry all of the gradient, whitening magnifies what the rest have left.

    The averages are brief. Over long ones, a gradient that is only falling fast would look uneven too.
    """
    return (1 - evenness(brief_size, brief_power)) ** 6


def next_peak_size(peak_size: Numbers, brief_size: Numbers, latest_size: Numbers, step: Float[Array, ""]) -> Numbers:
    """The largest size that the gradient has kept up, but for 60 steps at most 4 times its brief size.

    One odd batch counts for little in `latest_size`. A poor start, such as an unstable controller, can have a gradient
    thousands of times that near the minimum, and every later one would seem to have faded.
    """
    peak = jnp.maximum(peak_size, jnp.minimum(brief_size, latest_size))
    return jnp.where(step < _FIRST_DESCENT, jnp.minimum(peak, _FIRST_FALL * brief_size), peak)


def fading(brief_size: Numbers, peak_size: Numbers, relative_rate: Numbers) -> Numbers:
    """1/(1 + (brief_size/limit)²), where the limit is 0.2·peak_size·relative_rate, and the last is rate/length.

    On a quadratic, an error of one step gives a gradient of about peak_size·relative_rate. So a decay that this
    multiplies ends within a fraction of a step of the minimum. A classifier's gradient fades far below that.
    """
    limit = _FADED * relative_rate * peak_size
    return jnp.where(limit > 0, 1 / (1 + quotient(brief_size, limit) ** 2), 0)


def saturation_decay(stretch: Numbers, alignment: Numbers, growth: Numbers) -> Numbers:
    """24·(stretch − 0.7)·alignment + 1.3·stretch·log₂ growth, where no factor counts below 0. `growth` is size/scale.

    The first term shrinks the matrices whose length sets the model's confidence. The second keeps the others from
    growing to make up for that.
    """
    confidence = jnp.maximum(stretch - _STEADY, 0) * jnp.maximum(alignment, 0)
    return _SATURATION * confidence + _INFLATION * jnp.maximum(stretch, 0) * jnp.log2(jnp.maximum(growth, 1))

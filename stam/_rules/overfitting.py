"""The signs that a model is learning its data by heart, and the decay that answers each, as pure functions.

No optimizer sees held-out data. But a classifier that has separated its examples can lower its loss only by longer
weights, and whitening would follow that for ever. Like those of `decay`, these decays are in units of 1/length.
"""

import jax.numpy as jnp

from stam._arrays.arithmetic import quotient
from stam._rules.momentum import moving_average
from stam._rules.rate import Numbers, evenness

BRIEF_DECAY = 0.9
"""For the gradient's size and power, where these rules read them."""
_DECAY = 0.98
_STEADY = 0.7  # a stretch that a fit to numbers seldom reaches
_FADED = 0.004  # of the gradient's peak
_SATURATION, _INFLATION = 24.0, 1.3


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


def fading(brief_size: Numbers, peak_size: Numbers, log_rate: Numbers) -> Numbers:
    """1/(1 + (brief_size/limit)²), where the limit is 0.004·min(ρ, 1)² of the peak. It is 1 if the gradient has faded.

    An exact fit to numbers has a small gradient too, but only once its rate is low. A classifier's fades at full speed.
    """
    limit = _FADED * jnp.exp(2 * jnp.minimum(log_rate, 0)) * peak_size
    return jnp.where(limit > 0, 1 / (1 + quotient(brief_size, limit) ** 2), 0)


def saturation_decay(stretch: Numbers, alignment: Numbers, fading: Numbers) -> Numbers:
    """24·(stretch − 0.7)·alignment·fading, or 0 if either of the first two is too low.

    It ends as soon as the gradient returns, so the model stays confident but not certain.
    """
    return _SATURATION * jnp.maximum(stretch - _STEADY, 0) * jnp.maximum(alignment, 0) * fading


def inflation_decay(stretch: Numbers, scale: Numbers, size: Numbers) -> Numbers:
    """1.3·stretch·log₂(size/scale), or 0 if either is negative.

    It is for a fresh head on a trained body, which is free to grow and so is what learns a small data set by heart.
    Other matrices get it as their gradient fades, or they would grow to make up for those that saturation shrinks.
    """
    return _INFLATION * jnp.maximum(stretch, 0) * jnp.log2(jnp.maximum(size / scale, 1))

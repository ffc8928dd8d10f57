"""How the rate of a stream answers a jump of its target, as pure functions.

Whitening gives steps of one size whatever the error. So the rate could be low enough for a quiet spell or high enough
for a jump, but not both. These rules read the size of the gradient, which whitening has removed.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from stam._arrays.arithmetic import quotient
from stam._rules.momentum import moving_average, warm_decay
from stam._rules.rate import Numbers

_DECAY = 0.6
_STEEPEST_RISE = 4.0
_ALARM = 2.0


def next_latest_size(latest_size: Numbers, size: Numbers, magnitude: Numbers, count: Float[Array, ""]) -> Numbers:
    """The root mean square of the last few gradients. `magnitude` is their usual size.

    Each counts as at most 4 times the larger of those two. So one odd batch adds little, and a jump shows within a few.
    """
    counted = jnp.minimum(size, _STEEPEST_RISE * jnp.maximum(latest_size, magnitude))
    return jnp.sqrt(moving_average(latest_size**2, counted**2, warm_decay(_DECAY, count)))


def urgency(latest_size: Numbers, power: Numbers) -> Numbers:
    """max(latest_size/√power, 1), which multiplies the rate. It is soon over, since the power catches up."""
    return jnp.maximum(quotient(latest_size, jnp.sqrt(power)), 1)


def alarm_drive(agreement: Numbers, latest_size: Numbers, magnitude: Numbers) -> Numbers:
    """agreement·log max(latest_size/(2·magnitude), 1), which is added to log ρ.

    Large gradients that agree mean that the target has moved. If they turn back, it was the rate that was too high.
    """
    return agreement * jnp.log(jnp.maximum(quotient(latest_size, _ALARM * magnitude), 1))

"""The step size of `stam_auto`, relative to the weights' own size, as pure functions on scalars.

Rates are kept as logarithms, relative to the prior `reach`/√horizon.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from stam._precision import quotient
from stam._rules import moving_average, warm_decay


class AutoRule(NamedTuple):
    """The constants of `stam_auto`, for ablations. The defaults are those of the full mode."""

    reach: float = 3.0
    """How far a tensor may have to travel, in units of its own size."""
    start: float = -3.0
    """The logarithm of the first rate, relative to the prior."""
    search_gain: float = 0.2
    """How much one step can change the logarithm of the greedy rate."""
    boldness: float = 1.0
    """The floor lies this many times as far above the first rate as the highest greedy rate does, in logarithms."""
    settled: float = 0.5
    """The weights have stopped going anywhere if gradients persist less than this share of what noise would."""
    settle_gain: float = 25.0
    """How fast the floor sinks once the weights have stopped going anywhere."""
    surprise: float = 3.0
    """A step may promise this multiple of the usual decrease, plus whatever the loss has risen by."""


# Without bases the steepest directions swing sooner, which makes the greedy rate, and persistence, read low.
LIGHT_RULE = AutoRule(reach=2.0, boldness=2.5, settled=0.35)

_AGREEMENT_DECAY, _NEGLIGIBLE_AGREEMENT = 0.95, 0.01
# Agreement must exceed this share of its usual size to count, or noise alone would raise the rate.
_DOUBT, _DOUBT_IN_A_STREAM = 0.25, 0.1
_LARGEST_STEP, _LARGEST_STRAIGHT_STEP, _LARGEST_RATE = 0.05, 0.3, 0.5
_SLACK, _LOWEST = 2.0, 1e-12
_WINDOWS = 20
_SETTLED_GROWTH = 0.7


class RateState(NamedTuple):
    """Its layout is a stored format: see docs/checkpoints.md."""

    greedy: Any
    peak: Any
    cut: Any
    agreement_square: Any
    trend: Any
    trend_noise: Any


class Clock(NamedTuple):
    step: Array
    """Steps taken, this one included."""
    total_steps: Any

    @property
    def horizon(self) -> Array:
        """The length of the run or, for a stream, some multiple of what has passed."""
        return 1000 + 16 * self.step if self.total_steps is None else jnp.zeros_like(self.step) + self.total_steps

    @property
    def progress(self) -> Any:
        return 0.0 if self.total_steps is None else jnp.minimum(self.step, self.horizon) / self.horizon

    @property
    def decay(self) -> Any:
        """Falls linearly to 1/T at step T, and stays there."""
        return 1.0 if self.total_steps is None else 1 - self.progress + 1 / self.horizon


class Evidence(NamedTuple):
    """What one step shows. Gradients here are whitened."""

    agreement: Array
    """The cosine between the gradient and the momentum before it."""
    speed: Array
    """The momentum's root mean square."""
    sampled_gradient: Array
    smooth_power: Array
    """The squared norm that independent noise would need, to give the sampled momentum its size."""
    fill: Array
    """The largest ratio of a tensor's size to its scale: below 1 only while all weights are near zero."""


def first_rate_state(rule: AutoRule, blank_trend: Array, dtype: Any) -> RateState:
    start, zero = (lambda: jnp.full((), rule.start, dtype)), (lambda: jnp.zeros((), dtype))
    return RateState(start(), start(), zero(), zero(), blank_trend, zero())


def search_rate(state: RateState, evidence: Evidence, clock: Clock, rule: AutoRule) -> tuple[Array, RateState]:
    """The relative rate before its decay: the greedy rate, but no less than a floor that the greedy one has earned.

    The greedy rate rises while each gradient agrees with the momentum, and falls when it opposes it. That finds
    distant weights and follows a stream, but is too timid for a long run. So the floor keeps the highest greedy
    rate so far, up to the prior.
    """
    prior = rule.reach / jnp.sqrt(clock.horizon)
    state = _settle(state, evidence, clock, rule)
    earned = rule.start + rule.boldness * (state.peak - rule.start)
    floor = jnp.minimum(jnp.log(jnp.maximum(evidence.fill, _LOWEST)), earned) + state.cut

    square = moving_average(state.agreement_square, evidence.agreement**2, warm_decay(_AGREEMENT_DECAY, clock.step))
    doubt = _DOUBT_IN_A_STREAM if clock.total_steps is None else _DOUBT
    drive = evidence.agreement / jnp.sqrt(square + _NEGLIGIBLE_AGREEMENT**2) - doubt
    # Agreement near ±1 is free of noise, and only then is it safe to hurry. A stream has no decay to calm it after.
    clarity = 0.0 if clock.total_steps is None else evidence.agreement**3 * jnp.abs(evidence.agreement)
    drive, step = drive + 2 * clarity, _LARGEST_STEP + _LARGEST_STRAIGHT_STEP * jnp.maximum(clarity, 0)
    largest = step / jnp.maximum(evidence.speed, step / _LARGEST_RATE)
    greedy = jnp.minimum(jnp.maximum(state.greedy + rule.search_gain * drive, floor - _SLACK), jnp.log(largest / prior))
    state = state._replace(greedy=greedy, peak=jnp.maximum(state.peak, greedy), agreement_square=square)
    return prior * jnp.exp(jnp.maximum(greedy, floor)), state


def _settle(state: RateState, evidence: Evidence, clock: Clock, rule: AutoRule) -> RateState:
    """Lower the floor while gradients cancel each other more than independent noise would.

    They do so when the weights only jitter about a minimum, where a lower rate is all gain.
    """
    weight = jnp.minimum(_WINDOWS / clock.horizon, 0.5)
    trend = moving_average(state.trend, evidence.sampled_gradient, 1 - weight)
    power = jnp.vdot(evidence.sampled_gradient, evidence.sampled_gradient).real
    if clock.total_steps is not None:  # a swing too fast to reach the momentum is left for the decay to end
        power = jnp.minimum(power, 2 * evidence.smooth_power)
    noise = (1 - weight) ** 2 * state.trend_noise + weight**2 * power
    persistence = jnp.where(noise > 0, quotient(jnp.vdot(trend, trend).real, noise), 1)
    # Once they have settled, and the end is near, less evidence will do.
    settled = rule.settled * (1 + _SETTLED_GROWTH * clock.progress * jnp.minimum(-state.cut, 1))
    change = rule.settle_gain / jnp.maximum(clock.horizon, 100) * jnp.log(jnp.maximum(persistence, 0.05) / settled)
    cut = jnp.where(clock.step * weight > 1, jnp.clip(state.cut + change, math.log(_LOWEST), 0), 0)
    return state._replace(cut=cut, trend=trend, trend_noise=noise)

"""The rate of `stam_auto`, as pure functions of a few numbers for each tensor.

A tensor's rate is its prior, times a multiple ρ that follows the evidence, times the schedule. The evidence comes
from whitened gradients, so the scale of the loss never enters.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from stam._arrays.arithmetic import quotient
from stam._rules.momentum import moving_average

Numbers = Float[Array, "*tensors"]
Flags = Bool[Array, "*tensors"]


class AutoRule(NamedTuple):
    """The constants of `stam_auto`'s rate and decay, for ablations. docs/stam-auto.md has the equations."""

    reach: float = 2.6
    """The prior: how far noise alone would carry a tensor over the run, in units of its scale."""
    trained_reach: float = 0.17
    """The share of `reach` that weights get if they have been trained before."""
    settle_gain: float = 3.6
    """How far the logarithm of the rate follows the gradients' persistence within one window."""
    search_gain: float = 0.5
    """How far one gradient that is free of noise changes the logarithm of the rate."""
    largest_step: float = 0.15
    """The highest rate in a long run, as a share of a scalar's size. Wider tensors get less."""
    hold: float = 0.7
    """The decay that cancels the growth of weights through noise."""
    fitted_decay: float = 0.25
    """The strength of the decay of matrices that show signs of overfitting."""
    surprise: float = 3.0
    """Given the loss, a step may promise this multiple of the usual decrease, plus whatever the loss has risen by."""
    length_gain: float = 1.0
    """How fast a tensor's length follows the gradient along it, as a multiple of the rate of one element."""
    lift_gain: float = 0.25
    """How far a rate that has fallen behind the other tensors' is lifted within one window."""
    averaging_gain: float = 8.0
    """How far the momentum takes over the direction while the gradient swings, and gives way while it drifts."""


RECENT_DECAY = 0.85
STRICTNESS = 1 / 3
"""The usual power of ρ in `settle_drive`. A higher one makes a GAN drop modes, and stalls a long way under noise."""
LOWEST, HIGHEST = -25.0, 9.0
"""The bounds of log ρ."""
_COOL_DOWN = 0.5
_FIRST_HORIZON, _HORIZON_PER_STEP, _FIRST_WARM_UP = 100, 25, 300
_NOISE, _SHORT_WINDOW = 0.3, 100  # a clarity that a single noisy number seldom exceeds within so many steps
_FITTED = 0.3  # an evenness below which the data counts as fitted
_STRONGEST_LIFT = 3.0
_SWING_DECAY = 0.95
_CLARITY_OF_NOISE = (1 - RECENT_DECAY) / (1 + RECENT_DECAY)
_MOST_CHATTER, _CHATTER_POWER = 0.99, 1.25
_RELIEF = 0.8
_BRAKE, _WOBBLE, _USUAL_GROWTH = 2.0, 1.15, 8.0


class Clock(NamedTuple):
    step: Float[Array, ""]
    """Steps taken, this one included."""
    total_steps: ArrayLike | None

    @property
    def is_stream(self) -> bool:
        return self.total_steps is None

    @property
    def horizon(self) -> Float[Array, ""]:
        """The length of the run or, for a stream, some multiple of what has passed."""
        if self.is_stream:
            return _FIRST_HORIZON + _HORIZON_PER_STEP * self.step
        return jnp.asarray(self.total_steps, self.step.dtype)

    def warm_up(self, fan: Numbers) -> Numbers:
        """A straight line from 0 to 1 over 1.5% of the run, or up to 10% for a wide tensor, which whitens later."""
        share = jnp.clip(fan / 4000, 0.015, 0.1)
        return jnp.minimum(self.step / (share * (_FIRST_WARM_UP if self.is_stream else self.horizon)), 1)

    def cool_down(self, is_fine_tune: Bool[Array, ""]) -> Float[Array, ""]:
        """1, and then a straight line to almost 0 at the last step, where it stays. A stream has none.

        It takes half of the run, or all of a fine-tune, whose late steps are those that learn its data by heart.
        """
        if self.is_stream:
            return jnp.ones_like(self.step)
        length = jnp.where(is_fine_tune, self.horizon, _COOL_DOWN * self.horizon)
        return jnp.minimum(jnp.maximum(self.horizon - self.step + 1, 1) / length, 1)

    @property
    def window(self) -> Float[Array, ""]:
        """The steps that persistence is measured over. It stays under half of the past, to forget the first descent.

        A stream's is short. Over a long one, the moves that follow a wandering target cancel, and look like jitter.
        """
        return jnp.maximum(10, jnp.minimum(self.step / 2, _SHORT_WINDOW if self.is_stream else self.horizon / 6))


def prior_rate(reach: Numbers, fan: Numbers, scale: Numbers, size: Numbers, horizon: Float[Array, ""]) -> Numbers:
    """reach·√(scale·max(scale, size))/(⁴√fan·√horizon). The root keeps the size from feeding on itself."""
    return reach * fan**-0.25 * scale * jnp.sqrt(jnp.maximum(size / scale, 1) / horizon)


def highest_rate(largest_step: float, fan: Numbers, size: Numbers, horizon: Float[Array, ""]) -> Numbers:
    """(largest_step + 4/√horizon)·size/⁴√fan. A short run cannot afford small steps."""
    return (largest_step + 4 / jnp.sqrt(horizon)) * fan**-0.25 * size


def clarity(recent_square: Numbers, recent_power: Numbers, step: Float[Array, ""]) -> Numbers:
    """The share of the recent gradients that is signal: |their mean|² over their mean |·|², in [0, 1]."""
    return jnp.minimum(quotient(recent_square, recent_power * (1 - RECENT_DECAY ** (step - 1))), 1)


def search_drive(agreement: Numbers, clarity: Numbers, window: Float[Array, ""]) -> Numbers:
    """Up while a clear signal goes on, and down when it turns back. `agreement` is the cosine with the recent mean.

    A clarity counts from 1 − 0.7·¹²√min(100/window, 1). In a long window, noise has many chances to look clear, and a
    few false alarms would outweigh the settling.
    """
    room = (1 - _NOISE) * jnp.minimum(_SHORT_WINDOW / window, 1) ** (1 / 12)
    return agreement * jnp.maximum(1 - (1 - clarity) / room, 0)


def next_chatter(chatter: Numbers, clarity: Numbers, is_moving: Flags) -> Numbers:
    """An average of 1 − clarity/(that of noise). Noise gives 0, and gradients that cancel within a few steps near 1."""
    return moving_average(chatter, jnp.where(is_moving, 1 - clarity / _CLARITY_OF_NOISE, 0), _SWING_DECAY)


def beyond_chatter(persistence: Numbers, chatter: Numbers) -> Numbers:
    """persistence/(1 − chatter)^1.25, for a chatter between 0 and 0.99.

    Weights that bounce off a kink, as under an L1 penalty, have large gradients that add up to nothing. That is no
    noise to hold a slow drift against, and the cool-down will end it. A stream has none, so it does without this.
    """
    return persistence / (1 - jnp.clip(chatter, 0, _MOST_CHATTER)) ** _CHATTER_POWER


def stream_strictness(stretch: Numbers, growth: Numbers, is_scalar: Flags) -> Numbers:
    """(1 − 0.8·max(stretch, 0))·log₂ growth, where that logarithm is cut to 0…1. It is 0 if all tensors are scalars.

    A stream's prior fades with its age while its target keeps moving, so a ρ above 1 is free there. But no cool-down
    will end a runaway, so weights that have grown must earn it, unless every batch asks for longer ones.
    """
    return jnp.where(is_scalar.all(), 0, (1 - _RELIEF * jnp.maximum(stretch, 0)) * jnp.log2(jnp.clip(growth, 1, 2)))


def settle_drive(
    persistence: Numbers, log_rate: Numbers, strictness: ArrayLike, is_trained: Flags, is_scalar: Flags
) -> Numbers:
    """⁴√persistence − √((1 + ρᵏ)/2). Below ρ = 1, k is ⅓. Above, it is `strictness`, or 2 for trained weights.

    Persistence is 1 for independent noise, more if the weights are going somewhere, and less if they only jitter
    about a minimum. So noise draws the rate to its prior, and a rate above the prior must keep earning its place.
    That is harder for trained weights, which have more to lose: learning a small data set by heart persists too.
    A scalar beside larger tensors earns none here: as a bias, it would drag their weights along a valley.
    """
    is_above = log_rate > 0
    power = jnp.where(is_above, jnp.where(is_trained, 2, strictness), STRICTNESS)
    drive = persistence**0.25 - jnp.sqrt((1 + jnp.exp(power * log_rate)) / 2)
    return jnp.where(is_above & is_scalar & ~is_scalar.all(), jnp.minimum(drive, 0), drive)


def braked(log_rate: Numbers, gradient_growth: Numbers, growth: Numbers, is_stream: bool) -> Numbers:
    """log ρ less 2·log(gradient_growth/1.15)·log(growth/8), if both are positive, but not below 1, or 2 on a stream.

    `gradient_growth` is the gradient's brief size over its usual one, which noise alone moves a little, and `growth` is
    size/scale. On the way to a distant minimum, the gradient shrinks. If it grows with the weights, they are chasing a
    target that their own jitter pushes away, as in Q-learning. That is exponential, so this acts in full at every step.
    """
    rise, excess = jnp.maximum(gradient_growth / _WOBBLE, 1), jnp.maximum(growth / _USUAL_GROWTH, 1)
    brake = _BRAKE * jnp.log(rise) * jnp.log(excess)
    return jnp.maximum(log_rate - brake, jnp.minimum(log_rate, 2 if is_stream else 1))


def lift_drive(promise: Numbers, log_rate: Numbers) -> Numbers:
    """log(mean promise/promise), but no more than −log ρ or 3, and no less than 0.

    `promise` is the decrease that a tensor's step promises. Its gradients also cancel when it is the others that
    jitter, so settling alone would freeze a tensor that does no harm.
    """
    shortfall = -jnp.log(jnp.where(promise > 0, quotient(promise, promise.mean(where=promise > 0)), 1))
    return jnp.clip(jnp.minimum(shortfall, -log_rate), 0, _STRONGEST_LIFT)


def next_log_rate(log_rate: Numbers, search: Numbers, settle: Numbers, trust: Numbers, highest: Numbers) -> Numbers:
    """Follow both drives, up to `highest`. A fall counts in full, and a rise by the share `trust`."""
    change = sum(jnp.minimum(drive, trust * drive) for drive in (search, settle))
    return jnp.minimum(jnp.clip(log_rate + change, LOWEST, HIGHEST), highest)


def next_swing(swing: Numbers, agreement: Numbers) -> Numbers:
    """An average of how far each gradient opposes the recent ones. Noise gives 0."""
    return moving_average(swing, -agreement, _SWING_DECAY)


def momentum_share(averaging_gain: float, swing: Numbers, is_network: Bool[Array, ""]) -> Numbers:
    """sigmoid(averaging_gain·swing), but at least ½ outside a network. The latest gradient has the rest.

    In a narrow valley, the latest gradient throws the weights from wall to wall, and the rate would have to fall. The
    momentum averages that away, and keeps the way along the valley. Where the gradient only drifts, the momentum's lag
    would make a game such as a GAN spiral outwards. A few numbers show that too faintly to act on.
    """
    return jax.nn.sigmoid(averaging_gain * jnp.where(is_network, swing, jnp.maximum(swing, 0)))


def trust_in_a_rise(schedule: Numbers, evenness: Numbers) -> Numbers:
    """Low where a rise would undo the schedule, and once the data is fitted, when gradients are mostly rounding."""
    return schedule * jnp.minimum(evenness / _FITTED, 1) ** 2


def evenness(magnitude: Numbers, power: Numbers) -> Numbers:
    """The gradients' mean size, squared, over their mean square. It falls from 1 when a few batches carry them all."""
    return jnp.where(power > 0, jnp.minimum(quotient(magnitude**2, power), 1), 1)

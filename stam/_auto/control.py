"""From one step's whitened gradients to each tensor's rate and decay."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array

from stam._arrays.arithmetic import quotient, squared_magnitude
from stam._auto.batches import Batches
from stam._auto.first_look import FirstLook, first_look, inspect_weights
from stam._auto.pool import Pool
from stam._auto.state import AutoState
from stam._auto.whitening import B2, Whitened
from stam._rules import decay, jumps, overfitting, spectrum
from stam._rules import rate as rules
from stam._rules.momentum import moving_average, warm_decay
from stam._rules.prior import is_mostly, without_masks
from stam._rules.rate import RECENT_DECAY, AutoRule, Clock


class _Evidence(NamedTuple):
    """What the rules read, with an entry for each tensor."""

    agreement: Array
    clarity: Array
    persistence: Array
    evenness: Array
    promise: Array
    growth: Array


def _mean_square(sample: Array) -> Array:
    return squared_magnitude(sample).mean(-1)


def control(
    pool: Batches,
    state: AutoState,
    weights: list[Array],
    whitened: Whitened,
    clock: Clock,
    ceiling: ArrayLike,
    rule: AutoRule,
) -> tuple[AutoState, Array]:
    """The state with its new `rate`, `restraint` and `momentum_share`, and the leeway of each tensor's clipping.

    `state` already holds this step's whitening.
    """
    weights = jax.lax.stop_gradient(weights)
    sample = pool.sample(weights)
    sampled_weights = without_masks(sample, whitened.gradient_sample)
    size = jnp.sqrt(_mean_square(sampled_weights))
    state = _measured(pool, state, weights, size, (sampled_weights != sample).any(-1), whitened, clock, rule)
    evidence, state = _observe(state, whitened, sampled_weights, size, clock.window)

    prior = rules.prior_rate(rule.reach * state.reach_share, state.fan, state.scale, size, clock.horizon)
    highest = rules.highest_rate(rule.largest_step, state.fan, jnp.maximum(size, state.least_size), clock.horizon)
    elements = pool.each(lambda layout: layout.size)
    is_fine_tune = is_mostly(state.reach_share < 1, jnp.where(state.power > 0, elements, 0))
    warm_up, cool_down = clock.warm_up(state.fan), clock.cool_down(is_fine_tune)
    trust = rules.trust_in_a_rise(warm_up * cool_down, evidence.evenness)
    log_rate = _next_log_rate(state, evidence, elements == 1, trust, jnp.log(highest / prior), clock, rule)
    rate = prior * jnp.exp(log_rate) * warm_up
    if clock.is_stream:
        rate = jnp.minimum(rate * jumps.urgency(state.latest_size, state.power), highest)
    rate = jnp.minimum(rate, ceiling) * cool_down
    # Without a matrix that is trained, the vectors are quantities that must end where the loss puts them.
    is_network = (pool.flags(lambda layout: layout.is_matrix) & (state.power > 0)).any()
    share = rules.momentum_share(rule.averaging_gain, state.swing, is_network)
    new = state._replace(log_rate=log_rate, rate=rate, momentum_share=share)
    new = new._replace(restraint=_restraint(pool, new, size, evidence, is_network, clock, rule))
    return new, jax.lax.stop_gradient(spectrum.leeway(evidence.growth, log_rate, whitened.active))


def _next_log_rate(
    state: AutoState, evidence: _Evidence, is_scalar: Array, trust: Array, highest: Array, clock: Clock, rule: AutoRule
) -> Array:
    log_rate = rules.braked(
        state.log_rate, quotient(state.brief_size, state.magnitude), evidence.growth, clock.is_stream
    )
    if clock.is_stream:
        log_rate += jumps.alarm_drive(evidence.agreement, state.latest_size, state.magnitude)
        persistence = evidence.persistence
        strictness = rules.stream_strictness(state.stretch, evidence.growth, is_scalar)
    else:
        persistence = rules.beyond_chatter(evidence.persistence, state.chatter)
        strictness = rules.STRICTNESS
    is_trained = state.reach_share < 1
    search = rule.search_gain * rules.search_drive(evidence.agreement, evidence.clarity, clock.window)
    settle = rule.settle_gain * rules.settle_drive(persistence, state.log_rate, strictness, is_trained, is_scalar)
    lift = rule.lift_gain * rules.lift_drive(evidence.promise, state.log_rate)
    return rules.next_log_rate(log_rate, search, (settle + lift) / clock.window, trust, highest)


def _restraint(
    pool: Pool, state: AutoState, size: Array, evidence: _Evidence, is_network: Array, clock: Clock, rule: AutoRule
) -> Array:
    elements, is_matrix = pool.each(lambda layout: layout.size), pool.flags(lambda layout: layout.is_matrix)
    length, evenness = jnp.maximum(size, state.scale), evidence.evenness
    fading = overfitting.fading(state.brief_size, state.peak_size, state.rate / length)
    saturation = fading * overfitting.saturation_decay(state.stretch, state.alignment, evidence.growth)
    fitted = overfitting.uneven_decay(state.brief_size, state.brief_power) + saturation
    earned = jnp.where(is_matrix, state.log_rate, 0)  # a gain that the loss is blind to earns a high rate for ever
    holding = decay.holding_decay(state.rate, earned, evenness, state.scale, size, clock.step)
    return decay.total_decay(
        jnp.where(elements > 1, rule.length_gain * decay.length_decay(state.pull, evenness, elements, length), 0),
        jnp.where(is_network, rule.hold * holding, 0),
        rule.fitted_decay * fitted / length,
        is_matrix,
        state.rate,
    )


def _observe(
    state: AutoState, whitened: Whitened, sampled_weights: Array, size: Array, window: Array
) -> tuple[_Evidence, AutoState]:
    observed = state.observed.astype(window.dtype)
    # With the decay, so that weights which it holds still do not seem to be going anywhere.
    decayed = jax.lax.stop_gradient(state.restraint + state.weight_decay)[:, None] * sampled_weights
    gradient = whitened.gain[:, None] * whitened.sample + jnp.where(whitened.gradient_sample != 0, decayed, 0)
    power, recent_square = _mean_square(gradient), _mean_square(state.recent)
    agreement = quotient((gradient * state.recent.conj()).real.mean(-1), jnp.sqrt(power * recent_square))
    clarity = rules.clarity(recent_square, state.recent_power, observed)
    along_weights = (whitened.gradient_sample * sampled_weights.conj()).real.mean(-1)
    usual_slope = moving_average(state.usual_slope, jnp.abs(along_weights), warm_decay(B2, observed))
    gradient_size, brief = jnp.sqrt(whitened.mean_square), warm_decay(overfitting.BRIEF_DECAY, observed)
    magnitude = moving_average(state.magnitude, gradient_size, warm_decay(B2, observed))
    latest_size = jumps.next_latest_size(state.latest_size, gradient_size, magnitude, observed)
    brief_size = moving_average(state.brief_size, gradient_size, brief)
    new = state._replace(
        magnitude=magnitude,
        latest_size=latest_size,
        brief_size=brief_size,
        brief_power=moving_average(state.brief_power, whitened.mean_square, brief),
        peak_size=overfitting.next_peak_size(state.peak_size, brief_size, latest_size, observed),
        recent=moving_average(state.recent, gradient, RECENT_DECAY),
        recent_power=moving_average(state.recent_power, power, RECENT_DECAY),
        swing=rules.next_swing(state.swing, agreement),
        chatter=rules.next_chatter(state.chatter, clarity, power > 0),
        trend=moving_average(state.trend, gradient, 1 - 1 / window),
        trend_noise=(1 - 1 / window) ** 2 * state.trend_noise + power / window**2,
        usual_slope=usual_slope,
        pull=decay.next_pull(state.pull, along_weights, usual_slope),
        stretch=overfitting.next_stretch(state.stretch, along_weights),
        alignment=overfitting.next_alignment(state.alignment, along_weights, gradient_size, size),
    )
    evidence = _Evidence(
        agreement=agreement,
        clarity=clarity,
        persistence=jnp.where(new.trend_noise > 0, quotient(_mean_square(new.trend), new.trend_noise), 1),
        evenness=rules.evenness(magnitude, state.power),
        promise=state.rate * whitened.gain * jnp.abs(whitened.overlap),
        growth=size / state.scale,
    )
    return jax.lax.stop_gradient(evidence), new


def _measured(
    pool: Batches,
    state: AutoState,
    weights: list[Array],
    size: Array,
    has_mask: Array,
    whitened: Whitened,
    clock: Clock,
    rule: AutoRule,
) -> AutoState:
    """Weights are read at the first step and not by `init`, since people load a checkpoint in between."""
    is_first = state.count == 0
    trained = inspect_weights(pool, weights, is_first)
    look = first_look(pool, size, has_mask, whitened, trained, clock.horizon, rule)
    look = look._replace(log_rate=jnp.where(is_first, look.log_rate, state.log_rate))  # an upgraded state has its own
    known = FirstLook(*(getattr(state, name) for name in FirstLook._fields))
    return state._replace(**optax.tree.where(state.scale > 0, known, look)._asdict())

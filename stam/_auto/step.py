"""One update of `stam_auto`: whiten, choose the rates, average, and guard against a bad step."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from stam._arrays import xla
from stam._arrays.arithmetic import square_ceiling
from stam._arrays.dtypes import widen
from stam._auto.batches import Batches
from stam._auto.clipped import ClippedMatrices
from stam._auto.control import control
from stam._auto.direction import Mixture, averaged, clipped
from stam._auto.state import AutoState
from stam._auto.whitening import B2, ScaleByWhiteningState, Whitened, whiten
from stam._rules.decay import LARGEST_CHANGE
from stam._rules.loss_models import stability_index, step_scale
from stam._rules.momentum import moving_average, nesterov_mean, warm_decay
from stam._rules.rate import AutoRule, Clock
from stam._shared.loss import count_skipped

_LOSS_DECAY = 0.9
_RETREAT = 1.0  # how far the logarithm of each rate falls when a step is taken back


class Setting(NamedTuple):
    """The arguments of `stam_auto`, as they stand at one step."""

    total_steps: ArrayLike | None
    ceiling: ArrayLike
    weight_decay: Array
    """For each tensor."""
    b1: ArrayLike
    rule: AutoRule


def take_step(
    pool: Batches, gradients: list[Array], weights: list[Array], old: AutoState, loss: Array | None, setting: Setting
) -> tuple[list[Array], AutoState]:
    """Trees are lists of their trainable leaves here, `mu` and `whitened` too."""
    factors = ScaleByWhiteningState(*(getattr(old, name) for name in ScaleByWhiteningState._fields))
    whitened, factors = whiten(pool, gradients, factors, B2, old.whitened, loss)
    is_good = whitened.is_finite
    new, leeway = _advanced(pool, old._replace(**factors._asdict()), weights, whitened, setting)
    failed, reverts = _after_failure(old)

    # A skipped step leaves the momentum as it is, and `whiten` has kept the latest gradient.
    gains, beta = jnp.where(is_good, new.gain, old.gain), xla.once(jnp.where(is_good, new.beta1, 1))
    mixture, matrices = Mixture(*_direction_factors(new, new.beta1_product), gains), ClippedMatrices(pool)
    average = averaged(pool, old.mu, whitened, gradients, matrices.guesses(old.guesses), mixture, beta)
    momenta, latest, slopes = average.momenta, whitened.leaves, average.slopes
    if average.sketches:
        latest, guesses, slopes = clipped(matrices, latest, average, mixture.of_whitened, leeway, is_good)
        new = new._replace(guesses=guesses)
    if loss is not None:
        new = _truncated(new, jax.lax.stop_gradient(slopes), loss, setting.rule.surprise)
    state = _chosen(is_good, new, failed)

    # To take a step back is to repeat it at the opposite rate, allowing for what its decay took.
    kept = jnp.maximum(1 - state.rate * (state.restraint + state.weight_decay), 1 - LARGEST_CHANGE)
    rate = jnp.where(is_good, state.rate, jnp.where(reverts, -state.rate / kept, 0))
    product = jnp.where(state.count > 0, state.beta1_product, 0)
    shares = *_direction_factors(state, product), state.restraint + state.weight_decay, state.weight_decay
    factors_by_leaf = pool.split_as_leaves(-rate[None] * jnp.stack(shares))
    good = xla.once(is_good.astype(pool.dtype))
    steps = [_step(*leaf, good) for leaf in zip(momenta, latest, gradients, weights, factors_by_leaf, strict=True)]
    return steps, state._replace(mu=momenta, whitened=latest, roots=factors.roots)


def _chosen(is_good: Array, new: AutoState, failed: AutoState) -> AutoState:
    """One or the other, without the large fields: choosing between those would store both."""
    small: list[PyTree] = [state._replace(mu=None, whitened=None, roots=()) for state in (new, failed)]
    return cast(AutoState, optax.tree.where(is_good, optax.tree.cast_like(*small), small[1]))


def _advanced(
    pool: Batches, state: AutoState, weights: list[Array], whitened: Whitened, setting: Setting
) -> tuple[AutoState, Array]:
    count = jnp.asarray(optax.safe_increment(state.count))
    clock = Clock(count.astype(pool.dtype), setting.total_steps)
    # After a step was taken back, the momentum still points out of the domain.
    beta = jnp.where(state.failures > 1, 0, jnp.asarray(setting.b1, pool.dtype))
    new, leeway = control(pool, state, weights, whitened, clock, setting.ceiling, setting.rule)
    new = new._replace(
        count=count,
        failures=jnp.zeros_like(count),
        beta1=beta,
        beta1_product=state.beta1_product * beta,
        gain=whitened.gain,
        weight_decay=setting.weight_decay,
        step_scale=jnp.ones_like(state.step_scale),
    )
    return new, leeway


def _direction_factors(state: AutoState, product: Array) -> tuple[Array, Array]:
    """The direction is this multiple of the momentum, plus this one of the whitened gradient before its gain."""
    share, zero = state.momentum_share, jnp.zeros_like(state.gain)
    product = jnp.broadcast_to(product, zero.shape)
    return nesterov_mean(zero + 1, zero, share, product), nesterov_mean(zero, state.gain, share, product)


@jax.jit
@xla.inlining
def _step(momentum: Array, whitened: Array, gradient: Array, weights: Array, factors: Array, good: Array) -> Array:
    of_momentum, of_whitened, of_live, of_still = jnp.unstack(factors)
    # The rule's own decay spares an element without a gradient. To undo a step, only its whitened gradient is left.
    is_live = (jnp.abs(gradient) * good > 0) | (jnp.abs(widen(whitened)) * (1 - good) > 0)
    decay = jnp.where(is_live, of_live, of_still) * jnp.where(jnp.isfinite(weights), weights, 0)  # a mask may be −∞
    return of_momentum * widen(momentum) + of_whitened * widen(whitened) + decay


def _after_failure(old: AutoState) -> tuple[AutoState, Array]:
    """One failure may be the batch's fault. A second in a row is the weights', so the step to them is taken back."""
    reverts = (old.failures == 1) & (old.count > 0) & (old.rate > 0).any()
    failed = old._replace(
        skipped_steps=optax.safe_increment(old.skipped_steps),
        reverted_steps=count_skipped(old.reverted_steps, reverts),
        failures=optax.safe_increment(old.failures),
        log_rate=jnp.where(reverts, old.log_rate - _RETREAT, old.log_rate),
        recent=jnp.where(reverts, 0, old.recent),  # or the search would raise the rate again at once
        step_scale=jnp.zeros_like(old.step_scale),
        stability_index=jnp.zeros_like(old.stability_index),
    )
    return failed, reverts


def _truncated(state: AutoState, slopes: Array, loss: Array, surprise: ArrayLike) -> AutoState:
    """The poster's truncated model, told that the loss can fall by what it has risen, plus a few usual decreases.

    Only differences of the loss are used, so its sign and offset do not matter, and no value of it stalls training.
    """
    decrease, usual = (jax.lax.stop_gradient(state.rate * own).sum() for own in (slopes, state.mean_slope))
    unbounded = square_ceiling(loss.dtype)
    room = jnp.where(usual > 0, jnp.minimum(surprise * usual, unbounded), unbounded)
    scale = step_scale("truncated", decrease, room + jnp.clip(loss - state.mean_loss, 0, unbounded))
    decay = jnp.where(usual > 0, warm_decay(_LOSS_DECAY, state.observed.astype(loss.dtype)), 0)
    # One spike must not raise the limit for the steps that follow it.
    counted = jnp.abs(slopes) * step_scale("truncated", jnp.abs(decrease) / 10, room)
    return state._replace(
        rate=scale * state.rate,
        step_scale=scale,
        stability_index=stability_index("truncated", decrease, scale),
        mean_loss=moving_average(state.mean_loss, loss, decay),
        mean_slope=moving_average(state.mean_slope, counted, decay),
    )

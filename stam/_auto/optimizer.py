"""`stam_auto`: its arguments, its first state, and the way from a tree to the leaves that a step works on."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, PyTree

from stam._arrays import arguments
from stam._arrays.dtypes import is_trainable, mixing_dtypes, widen, working_dtype
from stam._arrays.leaves import with_gradients
from stam._arrays.options import mask_per_leaf
from stam._arrays.stacking import Axes, stacked_axes_per_leaf
from stam._auto.batches import Batches
from stam._auto.clipped import ClippedMatrices
from stam._auto.pool import Pool
from stam._auto.state import AutoState
from stam._auto.step import Setting, take_step
from stam._auto.whitening import LONGEST_SIDE, first_whitening
from stam._auto.whole import Init, Update, on_whole_tensors
from stam._rules.rate import AutoRule
from stam._shared.loss import checked_loss
from stam._shared.momentum import zero_momentum
from stam._shared.rate import current
from stam._shared.recipe import with_recipe

_B1 = 0.8


@with_recipe
def stam_auto(
    learning_rate: optax.ScalarOrSchedule | int | None = None,
    *,
    total_steps: ArrayLike | None = None,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    mask: PyTree = None,
    light: bool = False,
    b1: ArrayLike | None = None,
    mu_dtype: DTypeLike | None = None,
    stacked_axes: PyTree = None,
    axis_name: PyTree = None,
    rule: AutoRule | None = None,
) -> optax.GradientTransformationExtraArgs:
    """An optimizer that needs no tuning. Call `update(grads, state, params)`, with `value=loss` if you have it.

    It whitens the gradient (`scale_by_whitening`), averages it (`nesterov_mean`), clips its largest singular values,
    and gives each tensor a rate of its own, which follows how long its gradients persist. It skips a batch that is not
    finite, and takes back a step that leaves the loss's domain. Given the loss, of any sign and offset, it also
    shortens a step that promises far more than usual, by the truncated model of `model_based`.
    docs/stam-auto.md has the rule.

    Args:
        learning_rate: A ceiling on each tensor's rate, as a float or a schedule. Too high a value does no harm.
        total_steps: The length of the run. The rate falls linearly to almost zero over its second half, or over all of
            a fine-tune. Leave it out for a stream with no end.
        weight_decay: Decoupled decay, a number or a schedule. As in AdamW, it is multiplied by the rate.
        mask: Which leaves `weight_decay` applies to, as for `stam`.
        light: Whiten only by rows and columns, which is several times faster and needs less memory.
        b1: The momentum's β₁, in [0, 1): by default 0.8.
        mu_dtype: The dtype that the momentum is stored in, as for `stam`.
        stacked_axes: Axes that index separate tensors, as for `stam`.
        axis_name: Under `shard_map` with split parameters, their `PartitionSpec`s, or a prefix of that tree.
            A name or a tuple of names stands for the spec with those entries.
        rule: Other constants for the rate and the decay, for ablations.

    Example:
        >>> import jax, jax.numpy as jnp, optax, stam
        >>> optimizer, params = stam.stam_auto(total_steps=300), jnp.zeros(2)
        >>> def step(carry, _):
        ...     params, state = carry
        ...     grads = jax.grad(lambda x: jnp.sum((x - jnp.array([50.0, -3.0])) ** 2))(params)
        ...     updates, state = optimizer.update(grads, state, params)
        ...     return (optax.apply_updates(params, updates), state), None
        >>> (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), length=300)
        >>> print(params.round(1))
        [50. -3.]
    """
    _refuse_a_length(learning_rate, total_steps)
    ceiling = arguments.ceiling("learning_rate", math.inf if learning_rate is None else learning_rate)
    length = None if total_steps is None else arguments.period("total_steps", total_steps)
    decay = arguments.non_negative_or_schedule("weight_decay", weight_decay)
    beta = arguments.decay("b1", _B1 if b1 is None else b1)
    light, rule = arguments.switch("light", light), _checked_rule(AutoRule() if rule is None else rule)

    def init(params: PyTree) -> PyTree:
        return _first_state(params, stacked_axes_per_leaf(stacked_axes, params), light, beta, mu_dtype)

    def update(updates: PyTree, state: PyTree, params: PyTree, value: Array | None) -> tuple[PyTree, PyTree]:
        pool = Batches(state.whitened, stacked_axes_per_leaf(stacked_axes, state.mu), state.roots)
        if not pool.arrays:
            return pool.as_updates([], updates, params), state

        gradients = list(map(widen, pool.gradients(updates)))
        # A leaf with no gradient is passed over, so it has no weights here either.
        weights = [0 * g if w is None else widen(w) for g, w in zip(gradients, pool.take(params), strict=True)]
        highest, decayed = (
            jnp.asarray(current(name, own, state.count), pool.dtype)
            for name, own in (("learning_rate", ceiling), ("weight_decay", decay))
        )
        setting = Setting(
            length, highest, jnp.where(pool.repeat(mask_per_leaf(mask, state.mu)), decayed, 0), beta, rule
        )
        listed = state._replace(mu=pool.take(state.mu), whitened=pool.arrays)
        with mixing_dtypes((updates, state.mu)):
            steps, new = take_step(pool, gradients, weights, listed, jax.lax.stop_gradient(value), setting)
        return pool.as_updates(steps, updates, params), new._replace(
            mu=pool.put(new.mu, state.mu), whitened=pool.put(new.whitened, state.whitened)
        )

    return _checked_and_compiled(*on_whole_tensors(init, update, axis_name))


def _refuse_a_length(learning_rate: object, total_steps: ArrayLike | None) -> None:
    if total_steps is None and isinstance(learning_rate, int | np.integer) and learning_rate > 1:
        raise ValueError(
            f"The first argument of stam_auto is a ceiling on the rate, but {learning_rate} looks like the length of "
            f"a run: write stam_auto(total_steps={learning_rate}). For a ceiling, write {learning_rate}.0."
        )


def _checked_rule(rule: object) -> AutoRule:
    if not isinstance(rule, AutoRule):
        raise TypeError(f"rule must be a stam.AutoRule, got {rule!r}.")
    never_zero = ("reach", "trained_reach", "largest_step", "surprise")
    checks = {name: arguments.positive if name in never_zero else arguments.non_negative for name in rule._fields}
    return AutoRule._make(check(f"rule.{name}", getattr(rule, name)) for name, check in checks.items())


def _first_state(
    params: PyTree, stacked: tuple[Axes, ...], light: bool, b1: ArrayLike, mu_dtype: DTypeLike | None
) -> AutoState:
    def latest(leaf: ArrayLike | jax.ShapeDtypeStruct) -> Array:
        dtype = working_dtype(leaf) if is_trainable(leaf) else jnp.result_type(leaf)
        return jnp.zeros_like(leaf, jnp.bfloat16 if light and dtype == jnp.float32 else dtype)

    pool = Pool(params, stacked)
    whitening = first_whitening(pool, 0 if light else LONGEST_SIDE)
    special = whitening._asdict() | {
        "guesses": ClippedMatrices(Batches(params, stacked, whitening.roots)).first_guesses(),
        "mu": zero_momentum(params, mu_dtype),
        "whitened": jax.tree.map(latest, params),
        "beta1": jnp.full((), b1, pool.dtype).copy(),
        "beta1_product": jnp.ones((), pool.dtype),
        "step_scale": jnp.ones((), pool.dtype),
        "stacks": {str(place): jnp.zeros(own.stack, bool) for place, own in enumerate(pool.layouts) if own.stacked},
        "extra": {},
    }
    special |= {name: jnp.zeros((), jnp.int32) for name in ("count", "skipped_steps", "reverted_steps", "failures")}
    special |= {name: jnp.zeros((), pool.dtype) for name in ("stability_index", "mean_loss")}
    special |= {name: jnp.zeros((pool.count, pool.sample_size), pool.sample_dtype) for name in ("recent", "trend")}
    per_tensor = {name: jnp.zeros(pool.count, pool.dtype) for name in AutoState._fields if name not in special}
    return AutoState._make((special | per_tensor)[name] for name in AutoState._fields)


def _checked_and_compiled(init: Init, step: Update) -> optax.GradientTransformationExtraArgs:
    # Compiled as a whole, so that a caller without `jit` pays one dispatch rather than dozens per leaf.
    compiled = eqx.filter_jit(step)

    def update(
        updates: PyTree, state: PyTree, params: PyTree = None, *, value: object = None, **_: object
    ) -> tuple[PyTree, PyTree]:
        if params is None:
            raise ValueError(
                "stam_auto sizes its steps by the weights, so it needs params, got None: "
                "call update(grads, state, params)."
            )
        state = arguments.own_state(state, AutoState)
        loss = None if value is None else checked_loss(value, state.mean_loss)
        return compiled(updates, state, with_gradients(params, updates), loss)

    return optax.GradientTransformationExtraArgs(init, update)

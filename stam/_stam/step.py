"""From the rule of STAM or STAMLite to an Optax transform: the direction alone, or with AdamW's decay and rate."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, PyTree

from stam._arrays import arguments
from stam._arrays.arguments import Number
from stam._arrays.devices import Names, axis_name_per_leaf, named_axes
from stam._arrays.dtypes import mixing_dtypes, real_dtype, widen
from stam._arrays.leaves import with_gradients
from stam._arrays.options import mask_per_leaf
from stam._arrays.stacking import Axes, stacked_axes_per_leaf
from stam._arrays.tensors import Tensors
from stam._shared.momentum import zero_momentum
from stam._shared.rate import StepSizeState, counted, current, first_rate, recorded


class Moments(NamedTuple):
    """The hyperparameters that both rules have."""

    b1: Number
    b2: Number
    eps: Number
    eps_root: Number
    adapt_strength: Number
    nesterov: bool


def checked_moments(
    b1: ArrayLike, b2: ArrayLike, eps: ArrayLike, eps_root: ArrayLike, adapt_strength: ArrayLike, nesterov: bool
) -> Moments:
    return Moments(
        arguments.decay("b1", b1),
        arguments.decay("b2", b2),
        arguments.non_negative("eps", eps),
        arguments.non_negative("eps_root", eps_root),
        arguments.fraction("adapt_strength", adapt_strength),
        arguments.switch("nesterov", nesterov),
    )


@runtime_checkable
class Rule(Protocol):
    """A tree of hyperparameters. Its state has the momentum as `mu`."""

    def own_state(self, state: object) -> PyTree: ...

    def first_state(self, tensors: Tensors, params: PyTree, mu: PyTree) -> PyTree: ...

    def step(self, tensors: Tensors, gradients: list[Array], state: PyTree) -> tuple[list[Array], PyTree]: ...


class Options(NamedTuple):
    """The arguments that say what the leaves are, as the user gave them."""

    mu_dtype: DTypeLike | None
    stacked_axes: PyTree
    axis_name: PyTree


class _Layout(NamedTuple):
    """The options for each trainable leaf. What was not given stays `None`, which saves a caller without `jit` time."""

    stacked: tuple[Axes, ...] | None
    split_over: tuple[Names, ...] | None
    decayed: tuple[bool, ...] | None

    @classmethod
    def of(cls, tree: PyTree, options: Options, mask: PyTree = None) -> "_Layout":
        return cls(
            None if options.stacked_axes is None else stacked_axes_per_leaf(options.stacked_axes, tree),
            None if options.axis_name is None else tuple(map(named_axes, axis_name_per_leaf(options.axis_name, tree))),
            None if mask is None else mask_per_leaf(mask, tree),
        )

    def tensors(self, tree: PyTree) -> Tensors:
        return Tensors(tree, self.stacked or stacked_axes_per_leaf(None, tree), self.split_over or ())


def direction_of(rule: Rule, options: Options) -> optax.GradientTransformationExtraArgs:
    step = _compiled(rule)

    def init(params: PyTree) -> PyTree:
        return rule.first_state(
            _Layout.of(params, options).tensors(params), params, zero_momentum(params, options.mu_dtype)
        )

    def update(updates: PyTree, state: PyTree, params: PyTree = None, **_: object) -> tuple[PyTree, PyTree]:
        layout = _Layout.of(rule.own_state(state).mu, options)
        directions, (state,) = step(layout, updates, (state,), with_gradients(params, updates), None, None)
        return directions, state

    return optax.GradientTransformationExtraArgs(init, update)


def descent_by(
    rule: Rule,
    options: Options,
    learning_rate: optax.ScalarOrSchedule | int,
    weight_decay: optax.ScalarOrSchedule | int,
    mask: PyTree,
) -> optax.GradientTransformationExtraArgs:
    """θ ← θ − α·(direction + weight_decay·θ), with a state of three parts like `optax.adamw`'s."""
    rates = arguments.non_negative_or_schedule("learning_rate", learning_rate)
    decays = arguments.non_negative_or_schedule("weight_decay", weight_decay)
    step, has_decay = _compiled(rule), not arguments.is_zero(decays)

    def init(params: PyTree) -> PyTree:
        decay_state = optax.add_decayed_weights(decays, mask).init(params)
        return direction_of(rule, options).init(params), decay_state, first_rate(rates, params)

    def update(updates: PyTree, state: PyTree, params: PyTree = None, **_: object) -> tuple[PyTree, PyTree]:
        if not isinstance(state, tuple | list) or len(state) != 3:
            raise TypeError(
                "state must be the three parts from this optimizer's init: call update(grads, state, params)."
            )
        if has_decay and params is None:
            raise ValueError(
                f"weight_decay={weight_decay} needs params, got None: "
                "call update(grads, state, params), or set weight_decay=0."
            )
        # The user's functions run out here, where a caller without `jit` may branch on values.
        layout = _Layout.of(rule.own_state(state[0]).mu, options, mask)
        rate = current("learning_rate", rates, arguments.own_state(state[2], StepSizeState).schedule)
        decay = current("weight_decay", decays, state[1]) if has_decay else None
        return step(layout, updates, tuple(state), with_gradients(params, updates), rate, decay)

    return optax.GradientTransformationExtraArgs(init, update)


def _compiled(rule: Rule) -> Callable[..., tuple[PyTree, PyTree]]:
    """The program depends on the rule's Python numbers alone, so it outlives an optimizer that is built anew."""
    return functools.partial(_step, *eqx.partition(rule, eqx.is_array))


# One program, so that a caller without `jit` makes one dispatch and one pass over memory too.
@jax.jit(static_argnums=(1, 2))
def _step(
    arrays: Rule,
    numbers: Rule,
    layout: _Layout,
    updates: PyTree,
    state: PyTree,
    params: PyTree,
    rate: Array | None,
    decay: Array | None,
) -> tuple[PyTree, PyTree]:
    rule: Rule = eqx.combine(arrays, numbers)
    tensors = layout.tensors(state[0].mu)
    with mixing_dtypes((updates, state[0].mu)):
        steps, moments = rule.step(tensors, tensors.gradients(updates), state[0])
        if decay is not None:
            leaves = zip(steps, tensors.take(params), layout.decayed or [True] * len(steps), strict=True)
            steps = [
                step + _times(decay, widen(weights)) if decayed and weights is not None else step
                for step, weights, decayed in leaves
            ]
        if rate is not None:
            steps = [_times(-rate, step) for step in steps]
    rest = () if rate is None else (counted(state[1]), recorded(state[2], rate))
    return tensors.as_updates(steps, updates, params), (optax.tree.cast_like(moments, state[0]), *rest)


def _times(factor: Array, leaf: Array) -> Array:
    return jnp.asarray(factor, real_dtype(leaf)) * leaf

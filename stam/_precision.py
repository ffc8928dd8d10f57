"""Which dtype a computation runs in, and arithmetic that stays finite in it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Inexact, PyTree


def is_trainable(leaf: Any) -> bool:
    """False for the leaves that optimizers pass over: `None`, empty, integer and `float0` ones."""
    return leaf is not None and jnp.issubdtype(jnp.result_type(leaf), jnp.inexact) and np.size(leaf) > 0


def working_dtype(tree: PyTree) -> np.dtype:
    """The narrowest dtype, from float32 up, that holds every trainable leaf."""
    dtypes = {jnp.result_type(leaf) for leaf in jax.tree.leaves(tree) if is_trainable(leaf)}
    return jnp.result_type(jnp.float32, *dtypes)


def real_dtype(tree: PyTree) -> np.dtype:
    """The real counterpart of `working_dtype`."""
    return jnp.finfo(working_dtype(tree)).dtype


def widen(leaf: Any) -> Array:
    """A leaf in its working dtype; zeros for one that is passed over."""
    if is_trainable(leaf):
        return jnp.asarray(leaf, working_dtype(leaf))
    return jnp.zeros(np.shape(leaf), jnp.float32)


def widen_apart(leaf: Any, count: int) -> list[Array]:
    """`widen`, once for each of `count` sums: XLA stores a conversion in full if anything else uses it."""
    copies = [leaf] * count
    return list(
        map(widen, copies if jnp.result_type(leaf) == working_dtype(leaf) else jax.lax.optimization_barrier(copies))
    )


def inexact_gradient(gradient: Any, like: Any) -> Any:
    """An integer gradient of a trainable leaf is a number like any other."""
    if is_trainable(like) and jnp.issubdtype(jnp.result_type(gradient), jnp.integer):
        return jnp.asarray(gradient, working_dtype(like))
    return gradient


def narrow(update: Any, like: Any) -> Any:
    """An update in the dtype of the leaf `like`; zeros if that leaf is passed over."""
    dtype = jnp.result_type(like)
    if is_trainable(like):
        return update.astype(dtype)
    return like if dtype == jax.dtypes.float0 else jnp.zeros_like(like)


def square_ceiling(dtype: np.dtype) -> float:
    """Where squares saturate. The margin lets averages of them be bias-corrected without overflow."""
    return float(jnp.finfo(dtype).max) / 4


def squared_magnitude(x: Inexact[Array, "*shape"]) -> Float[Array, "*shape"]:
    return (x * x.conj()).real if jnp.iscomplexobj(x) else x * x


def saturate(x: Inexact[Array, "*shape"], limit: float | Float[Array, "..."]) -> Inexact[Array, "*shape"]:
    """Clip finite values to ±limit. NaN and ±∞ pass, so that they show in the update."""
    if jnp.iscomplexobj(x):
        return jax.lax.complex(saturate(x.real, limit), saturate(x.imag, limit))
    return jnp.where(jnp.isinf(x), x, jnp.clip(x, -limit, limit))


def root(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """√x, with a finite derivative at zero."""
    return jnp.sqrt(jnp.maximum(x, jnp.finfo(x.dtype).tiny))


def quotient(numerator: Array, denominator: Array) -> Array:
    """Zero where the denominator is. A tiny floor would not do: XLA merges two divisions, and their floors vanish."""
    return jnp.where(denominator == 0, 0, numerator / jnp.where(denominator == 0, 1, denominator))


def map_gradients(function: Any, gradients: PyTree, *rest: PyTree) -> PyTree:
    """`jax.tree.map` that keeps a `None` gradient, whatever the other trees hold in its place."""
    return jax.tree.map(
        lambda gradient, *others: None if gradient is None else function(gradient, *others),
        gradients,
        *rest,
        is_leaf=lambda leaf: leaf is None,
    )


def with_gradients(params: PyTree, gradients: PyTree) -> PyTree:
    """Only the parameters that have a gradient. The rest may be things that `jit` refuses, such as functions."""
    return map_gradients(lambda _, param: param, gradients, params)


def rounded_once(inner: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Give `inner` parameters of float32 or wider, and round its update once, to their own dtype.

    Without parameters, the gradients stand in for them. Leaves that are passed over get a zero update, whatever
    `inner` made of them.
    """
    inner = optax.with_extra_args_support(inner)

    def update(updates: PyTree, state: PyTree, params: PyTree = None, **extra_args: Any) -> tuple[PyTree, PyTree]:
        like = updates if params is None else params
        wide_params = map_gradients(lambda _, p: widen(p), updates, like)
        steps, state = inner.update(map_gradients(inexact_gradient, updates, like), state, wide_params, **extra_args)
        return map_gradients(narrow, steps, like), state

    return optax.GradientTransformationExtraArgs(inner.init, update)


def in_working_precision(inner: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """`rounded_once`, with the gradients widened too."""
    inner = optax.with_extra_args_support(inner)

    def update(updates: PyTree, state: PyTree, params: PyTree = None, **extra_args: Any) -> tuple[PyTree, PyTree]:
        return inner.update(map_gradients(widen, updates), state, params, **extra_args)

    return rounded_once(optax.GradientTransformationExtraArgs(inner.init, update))

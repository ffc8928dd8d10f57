"""Which dtype a leaf is computed in, and the way there and back."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree


def is_trainable(leaf: ArrayLike | jax.ShapeDtypeStruct | None) -> bool:
    """False for the leaves that optimizers pass over: `None`, empty, integer and `float0` ones."""
    return (
        leaf is not None and jnp.issubdtype(jnp.result_type(leaf), jnp.inexact) and 0 not in getattr(leaf, "shape", ())
    )


def working_dtype(tree: PyTree) -> np.dtype:
    """The narrowest dtype, from float32 up, that holds every trainable leaf."""
    dtypes = {jnp.result_type(leaf) for leaf in jax.tree.leaves(tree) if is_trainable(leaf)}
    return np.result_type(np.float32, *(dtype for dtype in dtypes if dtype.itemsize > 4))


def real_dtype(tree: PyTree) -> np.dtype:
    """The real counterpart of `working_dtype`."""
    return jnp.finfo(working_dtype(tree)).dtype


def widen(leaf: ArrayLike) -> Array:
    """A leaf in its working dtype; zeros for one that is passed over."""
    if is_trainable(leaf):
        return jnp.asarray(leaf, working_dtype(leaf))
    return jnp.zeros(np.shape(leaf), jnp.float32)


def inexact_gradient(gradient: ArrayLike, like: ArrayLike) -> ArrayLike:
    """An integer gradient of a trainable leaf is a number like any other."""
    if is_trainable(like) and jnp.issubdtype(jnp.result_type(gradient), jnp.integer):
        return jnp.asarray(gradient, working_dtype(like))
    return gradient


def narrow(value: ArrayLike, like: ArrayLike) -> ArrayLike:
    """A value in the dtype of the leaf `like`; zeros if that leaf is passed over."""
    dtype = jnp.result_type(like)
    if not is_trainable(like):
        return like if dtype == jax.dtypes.float0 else jnp.zeros_like(like)
    # A complex `mu_dtype` makes a real leaf's step complex too, with no imaginary part.
    return jnp.asarray(value if jnp.iscomplexobj(like) else jnp.real(value), dtype)


def mixing_dtypes(tree: PyTree) -> contextlib.AbstractContextManager[object]:
    """Lifts JAX's strict promotion for a tree that must mix dtypes, as real factors on complex leaves do."""
    dtypes = {working_dtype(leaf) for leaf in jax.tree.leaves(tree) if is_trainable(leaf)}
    is_mixed = len(dtypes) > 1 or any(dtype.kind == "c" for dtype in dtypes)
    return jax.numpy_dtype_promotion("standard") if is_mixed else contextlib.nullcontext()

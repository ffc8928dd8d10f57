"""Checks of arguments. Concrete values are validated; traced ones are never branched on."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from stam._arrays.dtypes import real_dtype

Number = int | float | Array
"""A checked hyperparameter. A Python number stays one, so that it keeps all its digits."""


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)  # pyright: ignore[reportAttributeAccessIssue]


def _checked(name: str, value: object, allowed: str, holds: Callable[[np.ndarray], np.ndarray]) -> Number:
    # A vector would broadcast silently against the vector of per-tensor statistics.
    if not isinstance(value, int | float | np.number | np.ndarray | jax.Array) or np.size(value) != 1:
        raise TypeError(f"{name} must be {allowed}, got {value!r}.")
    if not is_traced(value) and not np.all(holds(np.real(np.asarray(value)).astype(np.float64))):
        raise ValueError(f"{name} must be {allowed}, got {value}.{_rounding_hint(value)}")
    if isinstance(value, int | float):
        return value
    # `optax.inject_hyperparams` casts to the parameters' dtype, which may be half precision or complex.
    dtype = real_dtype(value) if jnp.issubdtype(value.dtype, jnp.inexact) else value.dtype
    return jnp.real(value).astype(dtype).reshape(())


def _rounding_hint(value: object) -> str:
    if (dtype := getattr(value, "dtype", None)) not in (jnp.bfloat16, jnp.float16):
        return ""
    return f" It was rounded to {dtype}: give optax.inject_hyperparams hyperparam_dtype=jnp.float32."


def decay(name: str, value: object) -> Number:
    return _checked(name, value, "a number in [0, 1)", lambda x: (x >= 0) & (x < 1))


def fraction(name: str, value: object) -> Number:
    return _checked(name, value, "a number in [0, 1]", lambda x: (x >= 0) & (x <= 1))


def finite(name: str, value: object) -> Number:
    return _checked(name, value, "a finite number", np.isfinite)


def non_negative(name: str, value: object) -> Number:
    return _checked(name, value, "a finite number >= 0", lambda x: (x >= 0) & np.isfinite(x))


def positive(name: str, value: object) -> Number:
    return _checked(name, value, "a finite number > 0", lambda x: (x > 0) & np.isfinite(x))


def period(name: str, value: object) -> Number:
    return _checked(name, value, "a whole number >= 1", lambda x: (x >= 1) & np.isfinite(x) & (x == np.floor(x)))


def non_negative_or_schedule(name: str, value: object) -> Number | optax.Schedule:
    return cast(optax.Schedule, value) if callable(value) else non_negative(name, value)


def ceiling(name: str, value: object) -> Number | optax.Schedule:
    return cast(optax.Schedule, value) if callable(value) else _checked(name, value, "a number >= 0", lambda x: x >= 0)


def static_size(name: str, value: object) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(
            f"{name} must be an int >= 0, got {value!r}. Under optax.inject_hyperparams, list it in static_args."
        )
    return value


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def own_state[State](state: object, kind: type[State]) -> State:
    if not isinstance(state, kind):
        raise TypeError(
            f"state must hold a {kind.__name__}, got a {type(state).__name__}: use the state from this optimizer's "
            "init, or a saved one through stam.upgrade_state. docs/checkpoints.md also shows how to convert AdamW's."
        )
    return state


def is_zero(value: Number | optax.Schedule) -> bool:
    """Whether a hyperparameter is known to be zero without tracing."""
    return not callable(value) and not is_traced(value) and not np.asarray(value).any()

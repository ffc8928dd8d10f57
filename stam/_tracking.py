"""Momentum whose β₁ follows the correlation of its successive residuals."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from stam import _arguments
from stam._momentum import fold_in, gradients_and_momenta, zero_momentum
from stam._precision import in_working_precision, real_dtype
from stam._rules import cosine, residual, running_product_correction, tracking_beta, update_momentum
from stam._sampling import sample
from stam._stacking import Axes, stacked_axes_per_tensor
from stam._tensors import Tensors


class ScaleByTrackingState(NamedTuple):
    """State of `scale_by_tracking`. Its layout is a stored format: see docs/checkpoints.md."""

    mu: PyTree
    residual: Any
    beta1: Any
    beta1_product: Any


class BetaRange(NamedTuple):
    lowest: Any
    highest: Any


def checked_range(b1_min: Any, b1: Any) -> BetaRange:
    b1 = _arguments.decay("b1", b1)
    return BetaRange(jnp.minimum(_arguments.decay("b1_min", b1_min), b1), b1)


def scale_by_tracking(
    b1: ArrayLike = 0.8, b1_min: ArrayLike = 0.2, mu_dtype: Any = None, *, stacked_axes: Any = None
) -> optax.GradientTransformationExtraArgs:
    """Nesterov momentum with one β₁ for the whole tree, which falls while the momentum lags and rises in noise.

    With r = g − m/(1 − B) on a fixed sample of the elements, and B = 1 at the start::

        β ← clip(β − 0.1·cos(r, previous r), b1_min, b1)
        m ← β·m + (1 − β)·g        B ← B·β

    The result is β·m/(1 − B) + (1 − β)·g, which is exactly g for a constant gradient.

    Args:
        b1: The first and largest β, in [0, 1).
        b1_min: The smallest β, in [0, 1). At `b1` or above, β is fixed.
        mu_dtype: The dtype that m is stored in; by default the parameters'.
        stacked_axes: As for `stam`.

    Example:
        >>> import jax.numpy as jnp, optax, stam
        >>> optimizer = optax.chain(stam.scale_by_tracking(), optax.scale_by_learning_rate(0.5))
        >>> gradient = jnp.array([2.0, -4.0])
        >>> print(optimizer.update(gradient, optimizer.init(gradient))[0].round(3))
        [-1.  2.]
    """
    betas = checked_range(b1_min, b1)

    def init(params: PyTree) -> ScaleByTrackingState:
        stacked, dtype = stacked_axes_per_tensor(stacked_axes, params), real_dtype(params)
        sampled = jax.eval_shape(lambda leaves: sample(leaves, stacked), _shapes(Tensors(params, stacked).take(params)))
        return ScaleByTrackingState(
            mu=zero_momentum(params, mu_dtype),
            residual=jnp.zeros(sampled.shape, sampled.dtype),
            beta1=jnp.full((), betas.highest, dtype).copy(),
            beta1_product=jnp.ones((), dtype),
        )

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, ScaleByTrackingState]:
        state = _arguments.own_state(state, ScaleByTrackingState)
        stacked = stacked_axes_per_tensor(stacked_axes, state.mu)
        tensors = Tensors(state.mu, stacked)
        directions, state = track(gradients_and_momenta(tensors, updates, state.mu)[0], state, betas, stacked)
        return tensors.put(directions, updates), state

    return in_working_precision(optax.GradientTransformation(init, update))


def _shapes(leaves: list[Any]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves]


def unbiased(momentum: Array, product: Array) -> Array:
    """The corrected momentum, which is zero before the first step."""
    return running_product_correction(momentum, jnp.where(product < 1, product, 0))


@eqx.filter_jit
def track(
    gradients: list[Array], state: ScaleByTrackingState, betas: BetaRange, stacked: tuple[Axes, ...]
) -> tuple[list[Array], ScaleByTrackingState]:
    tensors = Tensors(state.mu, stacked)
    seen = sample(gradients, stacked)
    expected = unbiased(sample(tensors.take(state.mu), stacked), state.beta1_product)
    latest = jnp.nan_to_num(residual(seen, expected))
    # The first residual is the whole gradient, and says nothing of the momentum.
    latest = jax.lax.stop_gradient(jnp.where(state.beta1_product < 1, latest, 0))
    beta = tracking_beta(state.beta1, cosine(latest, state.residual), *betas).astype(state.beta1.dtype)
    product = state.beta1_product * beta

    directions, momenta = [], []
    for stored, gradient in zip(tensors.take(state.mu), gradients, strict=True):
        own_beta, own_product = beta.astype(real_dtype(gradient)), product.astype(real_dtype(gradient))
        momentum, kept = fold_in(stored, gradient, own_beta)
        directions.append(update_momentum(running_product_correction(momentum, own_product), gradient, own_beta))
        momenta.append(kept)
    new_state = ScaleByTrackingState(tensors.put(momenta, state.mu), latest, beta, product)
    return directions, optax.tree.cast_like(new_state, state)

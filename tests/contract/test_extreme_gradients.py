"""Numbers: gradients that are zero, huge, infinite or NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from contract.harness import feed, is_finite, noise, parameters, respond
from contract.registry import every_optimizer, optimizers_with


def _without_decay(make):
    return make(weight_decay=0.0) if make.takes("weight_decay") else make()


@every_optimizer
def test_zero_gradients_give_a_zero_step_and_a_finite_meta_gradient(make):
    optimizer = _without_decay(make)

    def total(gradients):
        updates, state = feed(optimizer, jnp.zeros(4), gradients)
        return updates.sum(), (updates, state)

    slopes, (updates, state) = jax.jit(jax.grad(total, has_aux=True))(jnp.zeros((3, 4)))
    assert not updates.any()
    assert is_finite(state)
    assert is_finite(slopes)


@every_optimizer
def test_a_spike_whose_square_overflows(make):
    optimizer, calm, spike_at = _without_decay(make), 1 + noise(120_000, 4) / 4, 100
    spiked = calm.copy()
    spiked[spike_at, 0] = 1e21

    def recovery(updates):
        """The step from which the spiked element is back, for good, at half of its former pace or more."""
        pace = -np.asarray(updates)[:, 0]
        return np.flatnonzero(~(pace >= pace[spike_at // 2 : spike_at].min() / 2)).max(initial=0)

    updates, state = feed(optimizer, jnp.zeros(4), spiked)
    with jax.enable_x64():  # where nothing overflows, so the rule is exact
        exact = np.asarray(feed(optimizer, jnp.zeros(4), spiked.astype(np.float64))[0])
    assert is_finite((updates, state))
    assert np.abs(updates).max() <= 2 * np.abs(exact).max()
    assert recovery(updates) <= max(recovery(exact), spike_at + 1) < len(calm) - 1


@optimizers_with(matrices=False)  # `stam_auto` skips it
def test_a_nan_or_infinite_gradient_shows_in_the_update(make):
    optimizer, params = make(), parameters()
    advance = jax.jit(lambda grads: respond(optimizer, grads, optimizer.init(params), params)[0])
    for poison in (np.nan, np.inf, -np.inf):
        grads = optax.tree.ones_like(params)
        grads["w"] = grads["w"].at[2, 3].set(poison)
        assert not np.isfinite(advance(grads)["w"][2, 3]), poison

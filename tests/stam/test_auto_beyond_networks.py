"""Losses that are not those of a network: targets that move with the weights, kinks, and a start that explodes."""

import jax
import jax.numpy as jnp
import jax.random as jr
import optax
import pytest
from training import adam, auto, train

import stam

pytestmark = pytest.mark.lenient


@pytest.mark.parametrize("make", [auto, lambda _: stam.stam_auto()], ids=["with a length", "without"])
def test_a_table_of_q_values_does_not_chase_its_own_jitter(make):
    successors, rewards = jr.randint(jr.key(1), (40, 4, 3), 0, 40), jr.uniform(jr.key(2), (40, 4))
    truth = jax.lax.fori_loop(0, 300, lambda _, q: rewards + 0.95 * q.max(1)[successors].mean(-1), 0 * rewards)

    def loss(q, key, _):
        state, action, outcome = jr.randint(key, (3, 64), 0, jnp.array(successors.shape)[:, None])
        target = rewards[state, action] + 0.95 * q[successors[state, action, outcome]].max(1)
        return jnp.mean((q[state, action] - jax.lax.stop_gradient(target)) ** 2)

    found, losses = train(loss, 0 * rewards, 2000, make)
    assert jnp.abs(found - truth).max() < 0.02 * truth.mean()
    assert losses.max() < 10 * truth.mean() ** 2


def test_a_lasso_finds_its_few_coefficients():
    x, truth = jr.normal(jr.key(1), (100, 300)), jnp.zeros(300).at[:10].set(3 * jr.normal(jr.key(2), (10,)))

    def loss(weights, *_):
        return jnp.mean((x @ (weights - truth)) ** 2) / 2 + 0.05 * jnp.abs(weights).sum()

    found, losses = train(loss, jnp.zeros(300), 1000)
    assert losses[-1] < 1.01 * train(loss, jnp.zeros(300), 1000, adam(0.3))[1][-1]
    assert jnp.abs(found[10:]).max() < 0.02


@pytest.mark.parametrize(
    ("make", "most"), [(auto, 1), (lambda _: stam.stam_auto(), 10)], ids=["with a length", "without"]
)
def test_a_bias_does_not_run_away_with_the_weights_of_features_far_from_zero(make, most):
    means, deviations = jnp.array([[50, 120, 27, 200, 1.7], [12, 15, 4, 40, 0.1]])
    truth = jnp.array([0.7, -0.5, 0.9, 0.3, -0.6])

    def loss(params, key, _):
        scores = jr.normal(key, (128, 5))
        labels = jr.bernoulli(jr.fold_in(key, 1_000), jax.nn.sigmoid(scores @ truth - 1))
        return optax.sigmoid_binary_cross_entropy((means + deviations * scores) @ params[0] + params[1], labels).mean()

    _, losses = train(loss, (jnp.zeros(5), jnp.zeros(())), 1500, make)
    assert losses[-30:].mean() < most * losses[0]


def test_a_controller_that_starts_unstable_is_not_taken_to_overfit():
    plant, inputs = 1.15 * jnp.eye(4) + 0.05 * jr.normal(jr.key(1), (4, 4)), 0.2 * jr.normal(jr.key(2), (4, 4))

    def loss(gain, *_):
        def advance(x, _):
            return x @ plant + x @ gain @ inputs, jnp.sum(x**2) + 0.1 * jnp.sum((x @ gain) ** 2)

        return jax.lax.scan(advance, jnp.eye(4), length=30)[1].sum()

    def least_cost(cost, _):  # Riccati's recursion
        pushed = inputs @ cost @ plant.T
        spared = pushed.T @ jnp.linalg.solve(0.1 * jnp.eye(4) + inputs @ cost @ inputs.T, pushed)
        return jnp.eye(4) + plant @ cost @ plant.T - spared, None

    least = jnp.trace(jax.lax.scan(least_cost, jnp.zeros((4, 4)), length=30)[0])
    assert train(loss, jnp.zeros((4, 4)), 600)[1][-1] < 1.1 * least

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


@pytest.mark.parametrize("shape", [(), (30,)])
def test_noise_five_times_the_signal_does_not_brake_the_way_to_a_distant_minimum(shape):
    def loss(weights, key, _):
        return jnp.sum(jnp.hypot(1, weights - 100) + 5 * weights * jr.normal(key, shape))

    assert jnp.abs(train(loss, jnp.zeros(shape), 1000)[0] - 100).mean() < 5


def test_a_lasso_finds_its_few_coefficients():
    x, truth = jr.normal(jr.key(1), (100, 300)), jnp.zeros(300).at[:10].set(6 * jr.normal(jr.key(2), (10,)))

    def loss(weights, *_):
        return jnp.mean((x @ (weights - truth)) ** 2) / 2 + 0.05 * jnp.abs(weights).sum()

    found, losses = train(loss, jnp.zeros(300), 1000)
    assert losses[-1] < loss(truth)
    assert jnp.abs(found[10:]).max() < 0.02


def test_a_bias_does_not_run_away_with_the_weights_of_features_far_from_zero():
    means, deviations = jnp.array([[50, 120, 27, 200, 1.7], [12, 15, 4, 40, 0.1]])

    def last_loss(truth):
        def loss(params, key, _):
            scores = jr.normal(key, (128, 5))
            labels = jr.bernoulli(jr.fold_in(key, 1_000), jax.nn.sigmoid(scores @ truth - 1))
            logits = (means + deviations * scores) @ params[0] + params[1]
            return optax.sigmoid_binary_cross_entropy(logits, labels).mean()

        return train(loss, (jnp.zeros(5), jnp.zeros(())), 1500)[1][-30:].mean()

    truths = jnp.stack([0.7 * jr.normal(jr.key(seed), (5,)) for seed in range(8)])
    assert jax.vmap(last_loss)(truths).max() < jnp.log(2)  # the loss at the start


def test_a_controller_that_starts_unstable_is_not_taken_to_overfit():
    plant, inputs = 1.3 * jnp.eye(4) + 0.05 * jr.normal(jr.key(1), (4, 4)), 0.1 * jr.normal(jr.key(2), (4, 4))

    def loss(gain, *_):
        def advance(x, _):
            return x @ plant + x @ gain @ inputs, jnp.sum(x**2) + 0.1 * jnp.sum((x @ gain) ** 2)

        return jax.lax.scan(advance, jnp.eye(4), length=30)[1].sum()

    ours, *theirs = (train(loss, jnp.zeros((4, 4)), 600, make)[1][-1] for make in (auto, *map(adam, (0.1, 0.3, 1.0))))
    assert ours < jnp.nanmin(jnp.array(theirs))

"""BlackJAX: mean-field variational inference, on a Gaussian whose scales differ a hundredfold."""

import blackjax
import jax
import jax.numpy as jnp

import stam

STEPS, MEASURE = 500, "KL divergence, in nats"
means, scales = jnp.linspace(-10, 20, 8), jnp.geomspace(0.03, 3, 8)


def log_density(x):
    return jax.scipy.stats.norm.logpdf(x, means, scales).sum()


def train(optimizer):
    inference = blackjax.meanfield_vi(log_density, optimizer, num_samples=5)
    keys = jax.random.split(jax.random.key(0), STEPS)
    state, _ = jax.lax.scan(lambda state, key: inference.step(key, state), inference.init(jnp.zeros(8)), keys)
    ratio = jnp.exp(state.rho) / scales
    return jnp.sum((ratio**2 + ((state.mu - means) / scales) ** 2 - 1) / 2 - jnp.log(ratio))


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")

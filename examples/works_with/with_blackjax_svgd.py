"""BlackJAX: Stein variational gradient descent moves 50 particles to a correlated Gaussian."""

import blackjax
import jax
import jax.numpy as jnp

import stam

STEPS, MEASURE = 300, "Error of the mean and covariance"
mean, covariance = jnp.array([8.0, -3.0]), jnp.array([[2.0, 1.2], [1.2, 1.0]])


def log_density(x):
    return jax.scipy.stats.multivariate_normal.logpdf(x, mean, covariance)


def train(optimizer):
    svgd = blackjax.svgd(jax.grad(log_density), optimizer)
    state, step = svgd.init(jax.random.normal(jax.random.key(0), (50, 2))), jax.jit(svgd.step)
    for _ in range(STEPS):
        state = step(state)
    return jnp.linalg.norm(state.particles.mean(0) - mean) + jnp.linalg.norm(jnp.cov(state.particles.T) - covariance)


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")

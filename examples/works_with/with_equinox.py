"""Equinox: an MLP learns a wave."""

import equinox as eqx
import jax
import jax.numpy as jnp

import stam

STEPS, MEASURE = 1000, "Held-out squared error"


def error(model, x):
    return jnp.mean((jax.vmap(model)(x) - jnp.sin(3 * x[:, 0]) * x[:, 1]) ** 2)


def train(optimizer):
    model = eqx.nn.MLP(2, "scalar", width_size=32, depth=2, activation=jax.nn.gelu, key=jax.random.key(0))
    state = optimizer.init(eqx.filter(model, eqx.is_inexact_array))

    @eqx.filter_jit
    def step(model, state, key):
        grads = eqx.filter_grad(error)(model, jax.random.uniform(key, (64, 2), minval=-2, maxval=2))
        updates, state = optimizer.update(grads, state, model)
        return eqx.apply_updates(model, updates), state

    for key in jax.random.split(jax.random.key(1), STEPS):
        model, state = step(model, state, key)
    return error(model, jax.random.uniform(jax.random.key(2), (1000, 2), minval=-2, maxval=2))


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")

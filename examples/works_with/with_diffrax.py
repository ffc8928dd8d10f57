"""Diffrax: a neural ODE learns a damped pendulum."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp

import stam

STEPS, MEASURE = 300, "Held-out squared error"
times = jnp.linspace(0, 3, 10)


def solve(field, start):
    term, saved = diffrax.ODETerm(lambda t, y, _: field(y)), diffrax.SaveAt(ts=times)
    return diffrax.diffeqsolve(term, diffrax.Heun(), 0, 3, 0.2, start, saveat=saved, max_steps=16).ys


def pendulum(y):
    return jnp.array([y[1], -jnp.sin(y[0]) - 0.2 * y[1]])


def error(field, key, size=16):
    starts = jax.random.uniform(key, (size, 2), minval=-1.5, maxval=1.5)
    return jnp.mean(jax.vmap(lambda start: solve(field, start) - solve(pendulum, start))(starts) ** 2)


def train(optimizer):
    field = eqx.nn.MLP(2, 2, width_size=32, depth=1, activation=jnp.tanh, key=jax.random.key(0))
    state = optimizer.init(eqx.filter(field, eqx.is_inexact_array))

    @eqx.filter_jit
    def step(field, state, key):
        updates, state = optimizer.update(eqx.filter_grad(error)(field, key), state, field)
        return eqx.apply_updates(field, updates), state

    for key in jax.random.split(jax.random.key(1), STEPS):
        field, state = step(field, state, key)
    return error(field, jax.random.key(2), size=256)


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")

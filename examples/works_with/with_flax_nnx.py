"""Flax NNX: a recurrent network sums the marked entries of a sequence, through `nnx.Optimizer`."""

import jax
import jax.numpy as jnp
from flax import nnx

import stam

STEPS, MEASURE = 400, "Held-out squared error"


class Adder(nnx.Module):
    def __init__(self, rngs):
        self.cell, self.head = nnx.GRUCell(2, 16, rngs=rngs), nnx.Linear(16, 1, rngs=rngs)

    def __call__(self, sequence):
        hidden, _ = jax.lax.scan(self.cell, jnp.zeros((sequence.shape[1], 16)), sequence)
        return self.head(hidden)[:, 0]


def error(model, key, size=32):
    values, chances = jax.random.uniform(key, (2, 12, size))
    marks = jnp.where(chances < 0.25, 1.0, 0.0)
    return jnp.mean((model(jnp.stack([values, marks], -1)) - (values * marks).sum(0)) ** 2)


def train(transform):
    model = Adder(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, transform, wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, key):
        optimizer.update(model, nnx.grad(error)(model, key))

    for key in jax.random.split(jax.random.key(1), STEPS):
        step(model, optimizer, key)
    return error(model, jax.random.key(2), size=1000)


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")

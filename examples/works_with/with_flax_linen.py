"""Flax Linen: a classifier of handwritten digits, through `TrainState`."""

import jax
import optax
from flax import linen as nn
from flax.training.train_state import TrainState
from sklearn.datasets import load_digits

import stam

STEPS, MEASURE = 300, "Held-out cross-entropy"
pixels, labels = jax.device_put(load_digits(return_X_y=True))
order = jax.random.permutation(jax.random.key(0), len(labels))
model = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(10)])


def error(params, rows):
    return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, pixels[rows] / 16), labels[rows]).mean()


def train(optimizer):
    state = TrainState.create(apply_fn=model.apply, params=model.init(jax.random.key(1), pixels[:1]), tx=optimizer)

    @jax.jit
    def step(state, key):
        return state.apply_gradients(grads=jax.grad(error)(state.params, jax.random.choice(key, order[400:], (32,))))

    for key in jax.random.split(jax.random.key(2), STEPS):
        state = step(state, key)
    return error(state.params, order[:400])


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")

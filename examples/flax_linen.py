"""Train a bfloat16 Flax Linen model through `TrainState`, and change the rate on the way."""

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from flax.training.train_state import TrainState

import stam

inputs = jnp.linspace(-3, 3, 64)[:, None]
targets = jnp.sin(inputs)

half = {"param_dtype": jnp.bfloat16}
model = nn.Sequential([nn.Dense(32, **half), nn.tanh, nn.Dense(1, **half)])

# Without `hyperparam_dtype`, Optax would round b2 = 0.999 to the parameters' bfloat16, where it is 1.
optimizer = optax.inject_hyperparams(stam.stam, hyperparam_dtype=jnp.float32)(learning_rate=3e-2)
state = TrainState.create(apply_fn=model.apply, params=model.init(jax.random.key(0), inputs), tx=optimizer)


@jax.jit
def step(state):
    loss, grads = jax.value_and_grad(lambda p: jnp.mean((state.apply_fn(p, inputs) - targets) ** 2))(state.params)
    return state.apply_gradients(grads=grads), loss


for _ in range(2):
    for _ in range(150):
        state, loss = step(state)
    print(f"loss {loss:.4f} at step size {stam.diagnostics(state.opt_state).step_size:.3f}")
    state.opt_state.hyperparams["learning_rate"] /= 3
assert loss < 0.02

"""Train an Equinox MLP, with no decay on the biases, and log each tensor's β₁."""

import equinox as eqx
import jax
import jax.numpy as jnp

import stam

inputs = jnp.linspace(-3, 3, 64)[:, None]
targets = jnp.sin(inputs)

model = eqx.nn.MLP(1, 1, width_size=32, depth=1, key=jax.random.key(0))
params = eqx.filter(model, eqx.is_inexact_array)
optimizer = stam.stam(2e-2, weight_decay=1e-2, mask=jax.tree.map(lambda leaf: leaf.ndim > 1, params))
state = optimizer.init(params)


@eqx.filter_jit
def step(model, state):
    loss, grads = eqx.filter_value_and_grad(lambda m: jnp.mean((jax.vmap(m)(inputs) - targets) ** 2))(model)
    updates, state = optimizer.update(grads, state, eqx.filter(model, eqx.is_inexact_array))
    return eqx.apply_updates(model, updates), state, loss


for _ in range(300):
    model, state, loss = step(model, state)

print(f"loss {loss:.4f}")
for path, beta1 in jax.tree.leaves_with_path(stam.diagnostics(state).beta1):
    print(f"beta1{jax.tree_util.keystr(path)} {beta1:.3f}")
assert loss < 0.02

"""Train a model whose hidden layer is split over devices. The optimizer needs to be told nothing."""

import jax
import jax.numpy as jnp
import optax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import stam

jax.config.update("jax_num_cpu_devices", 4)  # virtual devices, so that this runs on any computer
mesh = jax.make_mesh((jax.device_count(),), ("model",), axis_types=(AxisType.Auto,))
width = 16 * mesh.size

keys = jax.random.split(jax.random.key(0), 3)
inputs = jax.random.normal(keys[0], (64, 4))
targets = jnp.sin(inputs)

params = {
    "up": jax.random.normal(keys[1], (4, width)) / 2,
    "down": jax.random.normal(keys[2], (width, 4)) / 8,
}
shardings = {"up": NamedSharding(mesh, P(None, "model")), "down": NamedSharding(mesh, P("model", None))}
params = jax.device_put(params, shardings)

optimizer = stam.stam(1e-2)
state = optimizer.init(params)  # each buffer takes its parameter's sharding


@jax.jit(donate_argnums=(0, 1))
def step(params, state):
    def loss_of(params):
        return jnp.mean((jnp.tanh(inputs @ params["up"]) @ params["down"] - targets) ** 2)

    loss, grads = jax.value_and_grad(loss_of)(params)
    updates, state = optimizer.update(grads, state, params)
    return optax.apply_updates(params, updates), state, loss


for _ in range(200):
    params, state, loss = jax.block_until_ready(step(params, state))

momentum = optax.tree.get(state, "mu")["up"]
print(f"loss {loss:.4f}; each device holds {momentum.addressable_data(0).shape} of {momentum.shape}")
assert loss < 0.02
assert momentum.sharding.is_equivalent_to(shardings["up"], ndim=2)

"""Train a Flax NNX model whose layers are stacked for `scan`, with statistics for each layer."""

import jax
import jax.numpy as jnp
from flax import nnx

import stam

WIDTH, DEPTH = 8, 3


class Residual(nnx.Module):
    def __init__(self, key):
        self.layers = nnx.vmap(lambda key: nnx.Linear(WIDTH, WIDTH, rngs=nnx.Rngs(key)))(jax.random.split(key, DEPTH))

    def __call__(self, x):
        @nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        def apply(x, layer):
            return x + jnp.tanh(layer(x))

        return apply(x, self.layers)


inputs = jax.random.normal(jax.random.key(0), (64, WIDTH))
targets = inputs + jnp.sin(inputs[:, ::-1])

model = Residual(jax.random.key(1))
optimizer = nnx.Optimizer(model, stam.stam(2e-2, stacked_axes=0), wrt=nnx.Param)


@nnx.jit
def step(model, optimizer):
    loss, grads = nnx.value_and_grad(lambda model: jnp.mean((model(inputs) - targets) ** 2))(model)
    optimizer.update(model, grads)
    return loss


for _ in range(200):
    loss = step(model, optimizer)

beta1 = nnx.to_pure_dict(stam.diagnostics(optimizer.opt_state).beta1)
print(f"loss {loss:.4f}; beta1 of the {DEPTH} kernels {beta1['layers']['kernel']}")
assert loss < 0.05

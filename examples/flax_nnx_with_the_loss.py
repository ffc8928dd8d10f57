"""Train a Flax NNX model with an optimizer that reads the loss."""

import jax
import jax.numpy as jnp
from flax import nnx

import stam

inputs = jax.random.normal(jax.random.key(0), (64, 3))
targets = inputs @ jnp.array([[1.0], [-2.0], [0.5]])

model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
optimizer = nnx.Optimizer(model, stam.sps(100.0), wrt=nnx.Param)


@nnx.jit
def step(model, optimizer):
    graph, params, rest = nnx.split(model, nnx.Param, ...)

    def batch_loss(params):
        return jnp.mean((nnx.merge(graph, params, rest, copy=True)(inputs) - targets) ** 2)

    loss, grads = jax.value_and_grad(batch_loss)(params)
    optimizer.update(model, grads, value=loss, value_fn=batch_loss)  # only spp uses value_fn
    return loss


losses = [step(model, optimizer) for _ in range(30)]
report = stam.diagnostics(optimizer.opt_state)
print(f"loss {losses[0]:.3g} -> {losses[-1]:.3g}, last step size {report.step_size:.3g}")
assert losses[-1] < 1e-3

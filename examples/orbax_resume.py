"""Save a run with Orbax, restore it, and arrive at the same bits as the run that never stopped."""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp

import stam

inputs = jax.random.normal(jax.random.key(0), (64, 4))
targets = inputs @ jnp.arange(4.0) + 1
optimizer = stam.stam_lite(optax.cosine_decay_schedule(0.1, 100))


def loss(params):
    return jnp.mean((inputs @ params["w"] + params["b"] - targets) ** 2)


def start():
    params = {"w": jnp.zeros(4), "b": jnp.zeros(())}
    return {"params": params, "state": optimizer.init(params)}


@jax.jit
def train(run, steps):
    def step(_, run):
        updates, state = optimizer.update(jax.grad(loss)(run["params"]), run["state"], run["params"])
        return {"params": optax.apply_updates(run["params"], updates), "state": state}

    return jax.lax.fori_loop(0, steps, step, run)


with tempfile.TemporaryDirectory() as folder, ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(Path(folder, "step-42"), train(start(), 42))
    checkpointer.wait_until_finished()
    restored = checkpointer.restore(Path(folder, "step-42"), target=start())

resumed, unbroken = train(restored, 58), train(start(), 100)
print(f"loss {loss(resumed['params']):.6f} resumed, {loss(unbroken['params']):.6f} unbroken")
assert jax.tree.all(jax.tree.map(jnp.array_equal, resumed, unbroken))

"""A training loop for the tests of how well `stam_auto` does."""

import jax
import jax.numpy as jnp
import jax.random as jr
import optax

import stam

OPTIMISED = {"xla_backend_optimization_level": 2}  # for runs that take longer than compiling them


def auto(steps):
    return stam.stam_auto(total_steps=steps)


def adam(rate):
    return lambda steps: optax.adam(optax.warmup_cosine_decay_schedule(0, rate, steps // 20, steps))


def train(loss, params, steps, make=auto):
    """The last parameters, and every step's loss. `loss` takes the parameters, a key and the step."""
    optimizer = make(steps)

    def step(carry, count):
        params, state = carry
        value, grads = jax.value_and_grad(loss)(params, jr.fold_in(jr.key(0), count), count)
        updates, state = optimizer.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), value

    def run(params):
        return jax.lax.scan(step, (params, optimizer.init(params)), jnp.arange(steps))

    (params, _), losses = jax.jit(run, compiler_options=OPTIMISED if steps >= 5000 else None)(params)
    return params, losses

"""Drop-in: Equinox, Flax NNX and Flax Linen."""

import equinox as eqx
import jax
import jax.numpy as jnp
from flax import linen, nnx
from flax.training.train_state import TrainState

from contract.harness import STEPS, noise, reading_the_loss
from contract.registry import every_optimizer

INPUTS = noise(16, 3)
TARGETS = INPUTS @ noise(3, 2, seed=1) + 1


def error(predictions):
    return jnp.mean((predictions - TARGETS) ** 2)


@every_optimizer
def test_equinox_with_its_none_leaves(make):
    params, static = eqx.partition(eqx.nn.MLP(3, 2, 8, 1, key=jax.random.key(0)), eqx.is_array)
    optimizer = make()

    def loss(params):
        return error(jax.vmap(eqx.combine(params, static))(INPUTS))

    def step(carry, _):
        params, state = carry
        value, grads = eqx.filter_value_and_grad(loss)(params)
        updates, state = optimizer.update(grads, state, params, value=value, value_fn=loss)
        return (eqx.apply_updates(params, updates), state), value

    _, losses = jax.lax.scan(step, (params, optimizer.init(params)), length=STEPS)
    assert losses[-1] < losses[0] / 2


@every_optimizer
def test_flax_nnx(make):
    model = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    optimizer, graph = nnx.Optimizer(model, make(), wrt=nnx.Param), nnx.graphdef(model)

    def loss(params):
        return error(nnx.merge(graph, params)(INPUTS))

    @nnx.jit
    def step(model, optimizer):
        value, grads = nnx.value_and_grad(lambda model: error(model(INPUTS)))(model)
        optimizer.update(model, grads, value=value, value_fn=loss)
        return value

    losses = [step(model, optimizer) for _ in range(STEPS)]
    assert losses[-1] < losses[0] / 2


@every_optimizer
def test_flax_linen_train_state(make):
    model = linen.Dense(2)

    def loss(params):
        return error(model.apply(params, INPUTS))

    def step(state, _):
        value, grads = jax.value_and_grad(loss)(state.params)
        return state.apply_gradients(grads=grads), value

    params = model.init(jax.random.key(0), INPUTS)
    state = TrainState.create(apply_fn=model.apply, params=params, tx=reading_the_loss(make(), loss))
    _, losses = jax.lax.scan(step, state, length=STEPS)
    assert losses[-1] < losses[0] / 2

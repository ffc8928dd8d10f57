"""Devices: under `shard_map`, statistics cover the whole tensor."""

import jax
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from contract.harness import (
    STEPS,
    assert_close,
    assert_same_path,
    device_mesh,
    gradient,
    loss,
    parameters,
    plain_run,
    train,
)
from contract.registry import optimizers_with

SPECS = {"b": P(), "w": P("x", "y")}
ROWS = {"b": None, "w": 0}


def _mesh():
    return device_mesh((2, 2), ("x", "y"), AxisType.Explicit)


def _train_shards(optimizer, specs=SPECS, check_vma=True):
    mesh = _mesh()

    def whole_loss(shards):
        return sum(jax.lax.psum(loss(shards[name]), tuple(filter(None, specs[name]))) for name in specs)

    def body(_, carry):
        shards, state = carry
        value = whole_loss(shards)
        grads = {name: gradient(shard) for name, shard in shards.items()}
        updates, state = optimizer.update(grads, state, shards, value=value, value_fn=whole_loss)
        return optax.apply_updates(shards, updates), state

    with jax.set_mesh(mesh):
        params = {name: jax.device_put(leaf, NamedSharding(mesh, specs[name])) for name, leaf in parameters().items()}
        carry = (params, optimizer.init(params))
        layout = jax.tree.map(lambda leaf: jax.typeof(leaf).sharding.spec, carry)
        run = jax.shard_map(
            lambda *carry: jax.lax.fori_loop(0, STEPS, body, carry),
            in_specs=layout,
            out_specs=layout,
            check_vma=check_vma,
        )
        return jax.device_get(jax.jit(run)(*carry))


@optimizers_with(matrices=False)
def test_axes_that_jax_tracks_need_no_argument(make):
    assert_close(_train_shards(make()), plain_run(make))


@optimizers_with(matrices=True)
def test_a_split_that_jax_shows_is_refused_until_it_is_described(make):
    with pytest.raises(ValueError, match=r"along \['x', 'y'\]: give the parameters' PartitionSpecs as axis_name"):
        _train_shards(make())
    with pytest.raises(ValueError, match=r"factors of shapes .* PartitionSpecs as axis_name"):
        _train_shards(make(axis_name={"b": None, "w": "x"}), {"b": P(), "w": P(None, "x")})


@optimizers_with(matrices=True)
@pytest.mark.parametrize(("check_vma", "stacked_axes"), [(True, None), (False, ROWS)])
def test_described_splits(make, check_vma, stacked_axes):
    params, _ = _train_shards(make(axis_name=SPECS, stacked_axes=stacked_axes), check_vma=check_vma)
    assert_same_path(make, params, train(make(stacked_axes=stacked_axes), parameters())[0])


@optimizers_with("axis_name", matrices=False)
@pytest.mark.parametrize("check_vma", [True, False])
def test_named_axes(make, check_vma):
    # Untracked, a replicated leaf must be named as such wherever shards are summed rather than averaged.
    names = ("x", "y") if check_vma or make.takes("stacked_axes") else {"b": None, "w": ("x", "y")}
    assert_close(_train_shards(make(axis_name=names), check_vma=check_vma), plain_run(make))


@optimizers_with("stacked_axes", "axis_name", matrices=False)
def test_layers_over_one_axis_and_their_elements_over_another(make):
    expected = train(make(stacked_axes=ROWS), parameters())
    assert_close(_train_shards(make(stacked_axes=ROWS)), expected)
    assert_close(_train_shards(make(stacked_axes=ROWS, axis_name="y"), check_vma=False), expected)


@optimizers_with("stacked_axes", "axis_name", matrices=False)
def test_an_axis_that_splits_one_leaf_into_layers_and_another_into_parts(make):
    specs = {"b": P("x"), "w": P("x", "y")}
    expected = train(make(stacked_axes=ROWS), parameters())
    assert_close(_train_shards(make(stacked_axes=ROWS), specs), expected)
    optimizer = make(stacked_axes=ROWS, axis_name={"b": "x", "w": "y"})
    assert_close(_train_shards(optimizer, specs, check_vma=False), expected)


@optimizers_with("stacked_axes", matrices=False)
def test_stacked_state_cannot_be_made_from_shards(make):
    init = jax.shard_map(make(stacked_axes=ROWS).init, mesh=_mesh(), in_specs=(SPECS,), out_specs=P())
    params = jax.device_put(parameters(), {name: NamedSharding(_mesh(), spec) for name, spec in SPECS.items()})
    with pytest.raises(ValueError, match="call init outside shard_map"):
        jax.eval_shape(init, params)

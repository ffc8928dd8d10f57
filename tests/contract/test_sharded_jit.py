"""Devices: `jit` over sharded parameters, with automatic and explicit mesh axes."""

import math
import re

import jax
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from contract.harness import STEPS, assert_close, assert_same_path, device_mesh, parameters, plain_run, step, train
from contract.registry import every_optimizer, optimizers_with

SPECS = {"b": P(), "w": P("x", "y")}
either_axis_type = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)


def _shardings(axis_type):
    mesh = device_mesh((2, 2), ("x", "y"), axis_type)
    return mesh, {name: NamedSharding(mesh, spec) for name, spec in SPECS.items()}


def _collectives(compiled):
    """Each exchange between devices in a compiled program: its kind, and the size of its largest array."""
    kinds = "all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute|collective-broadcast"
    return [
        (
            kind,
            max(math.prod(map(int, re.findall(r"\d+", dims))) for dims in re.findall(r"\[(.*?)\]", result)),
        )
        for result, kind in re.findall(rf"= (.*?) ({kinds})(?:-start)?\(", compiled.as_text())
    ]


def _assert_buffers_are_sharded(state, params):
    for leaf in jax.tree.leaves(state):
        if leaf.shape == params["w"].shape:
            assert leaf.sharding.is_equivalent_to(params["w"].sharding, leaf.ndim)


def _sharded_run(optimizer, axis_type):
    mesh, shardings = _shardings(axis_type)
    params = jax.device_put(parameters(), shardings)
    with jax.set_mesh(mesh):
        state = optimizer.init(params)
        _assert_buffers_are_sharded(state, params)
        advance = jax.jit(lambda *carry: step(optimizer, *carry))
        compiled = advance.lower(params, state).compile()
        for _ in range(STEPS):
            params, state = jax.block_until_ready(advance(params, state))
    assert params["w"].sharding.is_equivalent_to(shardings["w"], 2)
    _assert_buffers_are_sharded(state, params)
    return params, _collectives(compiled)


@optimizers_with(matrices=True)
@either_axis_type
def test_matrices_equal_one_device_and_leave_the_buffers_sharded(make, axis_type):
    assert_same_path(make, _sharded_run(make(), axis_type)[0], plain_run(make)[0])


@optimizers_with(matrices=False)
@either_axis_type
def test_equals_one_device_and_only_scalars_cross_devices(make, axis_type):
    params, collectives = _sharded_run(make(), axis_type)
    assert_close(params, plain_run(make)[0])
    assert {kind for kind, _ in collectives} == {"all-reduce"}
    assert max(size for _, size in collectives) <= len(SPECS)


@optimizers_with("stacked_axes", matrices=False)
@either_axis_type
def test_sharded_stacked_axes_exchange_one_scalar_per_layer(make, axis_type):
    optimizer = make(stacked_axes={"b": None, "w": 0})
    params, collectives = _sharded_run(optimizer, axis_type)
    assert_close(params, train(optimizer, parameters())[0])
    assert set(collectives) == {("all-reduce", len(params["w"]) // 2)}


@every_optimizer
def test_tree_map_params_places_the_state(make):
    optimizer, (mesh, shardings) = make(), _shardings(AxisType.Auto)
    params, state = plain_run(make)
    placed = optax.tree_map_params(
        optimizer,
        jax.device_put,
        state,
        shardings,
        transform_non_params=lambda leaf: jax.device_put(leaf, NamedSharding(mesh, P())),
    )
    assert all(len(leaf.devices()) == mesh.size for leaf in jax.tree.leaves(placed))
    _assert_buffers_are_sharded(placed, jax.device_put(params, shardings))

"""What XLA plans for one update of a large transformer that is sharded over many devices. Nothing is run."""

import math
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled
from jaxtyping import PyTree

import stam
from stam_bench.running.timing import tree_bytes

DEVICES = 16
MODELS = {"350M": (1024, 24), "7B": (4096, 34)}
"""The width and depth of each."""
_WORDS = 49_152
_COLLECTIVE = re.compile(r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\(")


def device_rows(models: dict[str, tuple[int, int]], devices: int) -> list[dict[str, str]]:
    """In a new process, since the number of devices is fixed when JAX starts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_rows, models, devices).result()


def _rows(models: dict[str, tuple[int, int]], devices: int) -> list[dict[str, str]]:
    jax.config.update("jax_num_cpu_devices", devices)
    optimizers = {"optax.adamw": optax.adamw(1e-3), "stam_auto": stam.stam_auto(total_steps=10_000)}
    rows = []
    for model, (width, depth) in models.items():
        matrices = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
        shapes = [(_WORDS, width), *[*matrices, (width,), (width,)] * depth]
        share = 4 * sum(map(math.prod, shapes)) / devices
        for name, optimizer in optimizers.items():
            (alone, _), (spread, state_bytes) = (_compiled(optimizer, shapes, count) for count in (1, devices))
            memory = spread.memory_analysis()
            rows.append(
                {
                    "Model": model,
                    "Optimizer": name,
                    "State": f"{state_bytes / share:.2f}×",
                    "Temporaries": f"{memory.temp_size_in_bytes / share:.2f}×" if memory else "",
                    "Arithmetic": f"{_flops(spread) / _flops(alone):.1%}",
                    "Received": f"{_received_bytes(spread) / share:.2f}×",
                }
            )
    return rows


def _compiled(
    optimizer: optax.GradientTransformation, shapes: list[tuple[int, ...]], count: int
) -> tuple[Compiled, int]:
    """The step, with matrices split by rows, and the bytes of state on one device."""
    mesh = Mesh(np.array(jax.devices()[:count]), ("rows",))

    def placed(leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        spec = PartitionSpec("rows") if leaf.ndim > 1 and leaf.shape[0] % count == 0 else PartitionSpec()
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    def step(params: PyTree, state: PyTree, grads: PyTree) -> PyTree:
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    params = [placed(jax.ShapeDtypeStruct(shape, np.float32)) for shape in shapes]
    state = jax.tree.map(placed, jax.eval_shape(optimizer.init, params))
    layout = jax.tree.map(lambda leaf: leaf.sharding, (params, state))
    compiled = jax.jit(step, donate_argnums=(0, 1), out_shardings=layout).lower(params, state, params).compile()
    shards = [
        jax.ShapeDtypeStruct(leaf.sharding.shard_shape(leaf.shape), leaf.dtype) for leaf in jax.tree.leaves(state)
    ]
    return compiled, tree_bytes(shards)


def _flops(compiled: Compiled) -> float:
    return float((compiled.cost_analysis() or {})["flops"])


def _received_bytes(compiled: Compiled) -> int:
    """The results of all exchanges, at four bytes a number."""
    results = _COLLECTIVE.findall(compiled.as_text() or "")
    shapes = (dims for result in results for dims in re.findall(r"\[([\d,]*)\]", result))
    return 4 * sum(math.prod(map(int, filter(None, dims.split(",")))) for dims in shapes)

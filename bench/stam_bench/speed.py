"""`stam-bench speed`: step times beside Optax's and the author's, as ratios measured side by side."""

import importlib
import importlib.util
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import optax

import stam
from stam_bench.timing import Stepper, tree_bytes

Shapes = list[tuple[int, ...]]


def _transformer(size: int) -> Shapes:
    depth = 4
    width = 8 * math.ceil(math.sqrt(size / (12 * depth + 8)) / 8)
    matrices = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    block = [shape for matrix in matrices for shape in (matrix, matrix[1:])] + [(width,)] * 4
    return [(8 * width, width), *block * depth]


def _convolutional(size: int) -> Shapes:
    base = 4 * math.ceil(math.sqrt(size / (9 * 4 * 85)) / 4)
    return [shape for c in (base, 2 * base, 4 * base, 8 * base) for shape in [(3, 3, c, c), (c,), (c,)] * 4]


def _table(size: int) -> Shapes:
    return [(math.ceil(size / 384), 384)]


def _many_leaves(size: int) -> Shapes:
    side = math.ceil(math.sqrt(size / 200))
    return [(side, side), (side,)] * 200


TREES: dict[str, Callable[[int], Shapes]] = {
    "transformer": _transformer,
    "convolutional": _convolutional,
    "table": _table,
    "many-leaves": _many_leaves,
}
_AUTHORS = {"stam": "stam-optimizer stam", "stam_lite": "stam-optimizer stam_lite"}
_PEERS = _AUTHORS | {"sps": "optax.polyak_sgd", "ngn": "optax.polyak_sgd"}


def has_authors_package() -> bool:
    return importlib.util.find_spec("stam_optimizer") is not None


def _optimizers() -> dict[str, optax.GradientTransformation]:
    optimizers: dict[str, optax.GradientTransformation] = {
        "optax.adamw": optax.adamw(1e-3),
        "stam": stam.stam(1e-3),
        "stam_lite": stam.stam_lite(1e-3),
    }
    if has_authors_package():
        package = importlib.import_module("stam_optimizer")
        optimizers |= {name: getattr(package, ours)(1e-3, weight_decay=1e-4) for ours, name in _AUTHORS.items()}
    return optimizers | {
        "optax.polyak_sgd": optax.polyak_sgd(1e-3),
        "sps": stam.sps(1e-3),
        "ngn": stam.ngn(1e-3),
    }


def time_tree(shapes: Shapes, rounds: int) -> list[dict[str, str]]:
    """A row per optimizer, measured in a new process.

    Memory left over from an earlier tree would spare temporaries their page faults, and so make a
    result depend on what ran before it.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_time_in_turns, shapes, rounds).result()


def _time_in_turns(shapes: Shapes, rounds: int) -> list[dict[str, str]]:
    """The optimizers take turns, so that a change in the machine's load reaches them all alike."""
    random = np.random.default_rng(0)
    params, grads = (jax.device_put([random.standard_normal(shape, np.float32) for shape in shapes]) for _ in range(2))
    steppers = {name: Stepper(optimizer, params, grads) for name, optimizer in _optimizers().items()}
    samples: dict[str, list[float]] = {name: [] for name in steppers}
    for _ in range(rounds):
        for name, stepper in steppers.items():
            stepper.seconds()  # untimed, so that no step pays for the one before it
            samples[name].append(stepper.seconds())
    seconds, size = {name: float(np.median(times)) for name, times in samples.items()}, tree_bytes(params)
    return [
        {
            "Optimizer": name,
            "Step, ms": f"{seconds[name] * 1e3:.2f}",
            "÷ AdamW": f"{seconds[name] / seconds['optax.adamw']:.2f}",
            "Speed-up on peer": f"{seconds[_PEERS[name]] / seconds[name]:.2f}×" if _PEERS.get(name) in seconds else "",
            "State": f"{stepper.state_bytes / size:.2f}×",
            "Temporaries": f"{stepper.temporary_bytes / size:.3f}×",
            "Compile, s": f"{stepper.compile_seconds:.1f}",
        }
        for name, stepper in steppers.items()
    ]

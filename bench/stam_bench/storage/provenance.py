"""What is recorded beside results, so that they can be traced and never mix: the task, the machine, the versions."""

import dataclasses
import functools
import hashlib
import inspect
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PyTree

import stam

type Json = bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None


@functools.singledispatch
def describe(value: PyTree) -> PyTree:
    """A task as JSON data. Arrays stand as their shape and digest, so other data counts as other settings."""
    if isinstance(value, type):
        return value.__name__
    if dataclasses.is_dataclass(value):
        fields = {field.name: describe(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"kind": type(value).__name__} | fields
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(np.ravel(value).view(np.uint8).data).hexdigest()
        return f"{value.dtype}{list(value.shape)} sha256:{digest}"
    if isinstance(value, tuple):
        return [describe(item) for item in value]
    return value


def describe_factory(build: Callable[..., object]) -> dict[str, Json]:
    """The numbers and switches that an optimizer is built with, unless a run's setting overrides them."""
    parameters = inspect.signature(build).parameters.values()
    return {p.name: p.default for p in parameters if isinstance(p.default, int | float | str)}


def digests(tree: PyTree) -> str:
    """One digest of all the arrays in a tree."""
    arrays = (jax.random.key_data(leaf) if is_typed_key(leaf) else leaf for leaf in jax.tree.leaves(tree))
    return hashlib.sha256("".join(describe(np.asarray(array)) for array in arrays).encode()).hexdigest()


def is_typed_key(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def fingerprint(function: Callable[..., object], *arguments: PyTree) -> str:
    """A digest of what a function compiles to, the values that it closes over included."""
    return hashlib.sha256(jax.jit(function).lower(*arguments).as_text().encode()).hexdigest()


def revision(line: str) -> str:
    """A short digest of the library's source, and of the line that calls it."""
    sources = (path.read_text("utf-8") for path in sorted(Path(stam.__file__).parent.rglob("*.py")))
    return hashlib.sha256("".join([line, *sources]).encode()).hexdigest()[:6]


def numerics() -> dict[str, Json]:
    """The JAX options that change what a seed draws, or the precision of a run."""
    options = (
        "jax_enable_x64",
        "jax_default_prng_impl",
        "jax_threefry_partitionable",
        "jax_default_matmul_precision",
    )
    return {option: getattr(jax.config, option) for option in options}


def environment() -> dict[str, Json]:
    packages = ("stam-jax", "jax", "jaxlib", "optax", "equinox", "numpy")
    return {
        "versions": {"python": platform.python_version()} | {name: metadata.version(name) for name in packages},
        "machine": {
            "system": platform.system(),
            "architecture": platform.machine(),
            "cores": os.cpu_count(),
            "device": jax.devices()[0].device_kind,
        },
    }

"""Checkpoints of format 1 still resume. The files are stored data: never write them again."""

from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from contract.harness import assert_close, loop, parameters, train

import stam

FOLDER = Path(__file__).parent / "checkpoints"
SAVED_AT = 7  # between two of STAMLite's refreshes, so that the held β matters


def optimizer_and_params(name):
    """A run that uses every part of the format: schedules, a mask, and pooled, stacked and integer leaves."""
    rate = optax.linear_schedule(0.1, 0.01, 20)
    options = {
        "weight_decay": optax.constant_schedule(0.1),
        "mask": {"b": False, "index": False, "scale": True, "w": True},
        "stacked_axes": {"b": None, "index": None, "scale": None, "w": 0},
    }
    if name == "model_based":
        optimizer = stam.model_based(stam.stam(rate, **options))
    elif name == "stam_auto":
        optimizer = stam.stam_auto(rate, total_steps=40, **options | {"stacked_axes": None})
    else:
        optimizer = getattr(stam, name)(rate, **options if name.startswith("stam") else {})
    return optimizer, parameters() | {"index": np.arange(2, dtype=np.int32), "scale": np.float32(2)}


def by_path(tree):
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def layout(arrays):
    return [(path, array.shape, array.dtype) for path, array in arrays.items()]


@pytest.mark.parametrize("name", ["stam", "stam_lite", "model_based", "sps", "ngn", "spp", "stam_auto"])
def test_a_saved_run_resumes_on_the_path_of_an_unbroken_one(name):
    optimizer, params = optimizer_and_params(name)
    unbroken = train(optimizer, params, SAVED_AT + 8)
    saved = dict(np.load(FOLDER / f"{name}-format-1.npz"))
    assert layout(saved) == layout(by_path(unbroken))

    params, state = jax.tree.unflatten(jax.tree.structure(unbroken), saved.values())
    resumed = loop(optimizer, params, state, 8)
    if name == "stam_auto":  # the signs of its eigenvectors are the linear algebra library's choice
        assert_close(resumed[0], unbroken[0], atol=3e-3)
    else:
        assert_close(resumed, unbroken)

"""What the library costs in memory and in imports."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import optax
import pytest

import stam

# Ten million parameters each. Only shapes are compiled, so nothing is allocated.
TREES = {
    "transformer": [(8192, 512)] + 2 * [(512, 1536), (512, 512), (512, 2048), (2048, 512), (2048,), (512,)],
    "convolutional": 4 * [(3, 3, 512, 512), (512,)] + [(512, 1000)],
    "table": [(40_000, 256)],
}


def _abstract(shapes, dtype=jnp.float32):
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def _bytes(tree):
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize(("factory", "buffers"), [(stam.stam, 2), (stam.stam_lite, 1)])
def test_the_state_is_a_whole_number_of_buffers(factory, buffers):
    params = _abstract(TREES["transformer"])
    assert _bytes(jax.eval_shape(factory(1e-3).init, params)) / _bytes(params) == pytest.approx(buffers, 1e-4)


def _temporaries(optimizer, params):
    """Of a donated step, as a share of the parameters."""

    @jax.jit(donate_argnums=(0, 1))
    def step(params, state, grads):
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    compiled = step.lower(params, jax.eval_shape(optimizer.init, params), params).compile()
    return compiled.memory_analysis().temp_size_in_bytes / _bytes(params)


@pytest.mark.parametrize("factory", [stam.stam, stam.stam_lite])
@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_donated_step_needs_almost_no_temporaries(factory, tree, dtype):
    assert _temporaries(factory(1e-3), _abstract(TREES[tree], dtype)) < 0.05


def test_the_light_mode_makes_no_copy_of_a_table():
    assert _temporaries(stam.stam_auto(light=True), _abstract(TREES["table"])) < 0.05


@pytest.mark.parametrize("factory", [stam.stam, stam.stam_lite])
def test_without_jit_a_changing_rate_compiles_nothing(factory, caplog):
    params = {"w": jnp.ones((3, 2))}

    def step(rate):
        optimizer = factory(lambda count: rate if count < 5 else 0.0, weight_decay=rate, mask={"w": jnp.array(True)})
        return optimizer.update(params, optimizer.init(params), params)[0]["w"]

    step(0.1)
    with jax.log_compiles():
        update = step(0.5)
    assert "Compiling" not in caplog.text
    assert jnp.allclose(update, -0.5 * (1 + 0.5), rtol=1e-4)


def test_the_import_loads_no_plotting_data_or_command_line_library():
    program = "import sys, stam; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    heavy = {
        "matplotlib",
        "jinja2",
        "pandas",
        "polars",
        "sklearn",
        "pooch",
        "requests",
        "typer",
        "click",
        "rich",
    }
    assert "stam" in loaded
    assert not loaded & (heavy | {"stam_bench", "stam_models", "stam_tasks"})

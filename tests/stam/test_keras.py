"""`stam.keras.Optimizer`, against Keras itself."""

import subprocess
import sys

import keras
import numpy as np
import optax
import pytest
from contract.harness import assert_close, noise

import stam

pytestmark = pytest.mark.lenient
X = noise(64, 4)
Y = np.sin(X @ noise(4, 1, seed=1))


def compiled(transform, dtype=None, **options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "tanh", dtype=dtype), keras.layers.Dense(1, dtype="float32")]
    model = keras.Sequential([keras.Input((4,)), *layers])
    optimizer = transform if isinstance(transform, keras.Optimizer) else stam.keras.Optimizer(transform, **options)
    model.compile(keras.optimizers.LossScaleOptimizer(optimizer) if dtype == "mixed_float16" else optimizer, "mse")
    return model


def fit(model, epochs=3, batch_size=16):
    return model.fit(X, Y, batch_size, epochs, shuffle=False, verbose=0).history["loss"]


def test_it_takes_the_steps_of_keras_own_adamw():
    ours = compiled(stam.stam(0.02, eps=1e-12, weight_decay=0.1, adapt_strength=0.0), global_clipnorm=0.5)
    theirs = compiled(keras.optimizers.AdamW(0.02, 0.1, epsilon=1e-12, global_clipnorm=0.5))
    assert_close(fit(ours), fit(theirs))
    assert_close(ours.get_weights(), theirs.get_weights())


def test_accumulated_gradients_make_one_step():
    whole, parts = compiled(stam.stam(0.02)), compiled(stam.stam(0.02), gradient_accumulation_steps=4)
    fit(whole, batch_size=64), fit(parts)
    assert_close(parts.get_weights(), whole.get_weights())


@pytest.mark.parametrize(
    ("transform", "dtype"),
    [
        (stam.stam_auto(total_steps=24), "mixed_float16"),
        (stam.stam_lite(keras.optimizers.schedules.CosineDecay(0.03, 24), mu_dtype=np.float32), "mixed_bfloat16"),
        (stam.stam(0.03), "bfloat16"),
    ],
    ids=["stam_auto", "stam_lite", "stam"],
)
def test_a_run_in_half_precision_resumes_from_a_saved_model(transform, dtype, tmp_path):
    model = compiled(transform, dtype)
    first = fit(model)[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    resumed = fit(loaded)
    assert resumed == fit(model) and resumed[-1] < 0.7 * first


def test_a_transform_that_is_code_is_asked_for_on_loading(tmp_path):
    transform = optax.chain(optax.clip(1.0), stam.stam(optax.cosine_decay_schedule(0.03, 24)))
    model = compiled(transform)
    fit(model)
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"Give it again.*custom_objects"):
        keras.saving.load_model(tmp_path / "model.keras")
    assert fit(keras.saving.load_model(tmp_path / "model.keras", {"transform": transform})) == fit(model)
    names = stam.diagnostics(model.optimizer.state).scalars()
    assert {f"beta1/{weight.path}" for weight in model.weights} < set(names)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="does not show the loss"):
        fit(compiled(stam.sps(1.0)))
    with pytest.raises(ValueError, match="Give weight_decay to the transform"):
        stam.keras.Optimizer(stam.stam_auto(), weight_decay=0.1)


def test_keras_is_imported_only_when_it_is_asked_for():
    program = "import sys, stam; assert 'keras' not in sys.modules; print(stam.keras.Optimizer.__name__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["Optimizer"]

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stam_models import CNN, MLP, ResNet20, Transformer

KEY = jax.random.key(0)


def test_mlp_is_relu_layers_on_flattened_examples():
    model, x = MLP(6, 5, 2, key=KEY), np.linspace(-1, 1, 18, dtype=np.float32).reshape(3, 2, 3)
    first, second = (np.asarray(layer.weight) for layer in model.layers)
    np.testing.assert_allclose(model(jnp.asarray(x)), np.maximum(x.reshape(3, 6) @ first, 0) @ second, atol=1e-6)


def test_cnn_equals_convolution_then_relu_then_pool():
    model = eqx.tree_at(lambda m: m.biases, CNN(8, 1, 3, key=KEY), (jnp.linspace(-1, 1, 32), jnp.linspace(1, -1, 64)))
    x = expected = jax.random.normal(KEY, (2, 8, 8, 1))
    for convolution, bias in zip(model.convolutions, model.biases, strict=True):
        active = jax.nn.relu(convolution(expected) + bias)
        expected = jax.lax.reduce_window(active, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    np.testing.assert_allclose(model(x), model.head(expected.reshape(2, -1)), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"depth": 2, "heads": 4, "normalise": True}])
def test_transformer_sees_the_past_and_not_the_future(options):
    model = jax.jit(Transformer(7, 6, 8, key=KEY, **options).__call__)
    before, after = model(jnp.array([[0, 1, 2, 3, 4, 5]])), model(jnp.array([[0, 1, 2, 6, 4, 5]]))
    assert (np.abs(before - after).max(axis=-1)[0] > 1e-6).tolist() == [False] * 3 + [True] * 3


def test_transformer_refuses_heads_that_do_not_divide_its_width():
    with pytest.raises(ValueError, match="width=8 and heads=3"):
        Transformer(7, 6, 8, heads=3, key=KEY)


def test_resnet20_has_the_standard_size():
    model = jax.eval_shape(lambda: ResNet20(key=KEY))
    assert sum(leaf.size for leaf in jax.tree.leaves(model)) == 269_722
    assert jax.eval_shape(lambda m: m(jnp.zeros((2, 32, 32, 3))), model).shape == (2, 10)

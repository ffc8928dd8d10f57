"""The optimizers against the equations, transcribed in plain float64 NumPy for one tensor."""

import itertools

import jax
import numpy as np
import pytest
from contract.harness import assert_close, feed, noise

import stam

SHARED = {"b1": 0.9, "eps": 1e-8, "eps_root": 0.0, "nesterov": False, "adapt_strength": 0.2}
UNUSUAL = {"b1": 0.95, "b2": 0.9, "eps": 1e-2, "eps_root": 1e-3, "nesterov": True, "adapt_strength": 0.9}


def corrected(m, g, beta, product, nesterov):
    if nesterov:
        return beta * m / (1 - product * beta) + (1 - beta) * g / (1 - product)
    return m / (1 - product)


def stam_directions(
    gradients, b1, eps, eps_root, nesterov, adapt_strength, b2=0.999, tau_decay=0.99, variance_decay=None
):
    m = v = variance = tau = 0.0
    product, decay = 1.0, b2 if variance_decay is None else variance_decay
    for t, g in enumerate(gradients, start=1):
        r = g - m
        variance = decay * variance + (1 - decay) * np.mean(r**2)
        tau = tau_decay * tau + (1 - tau_decay) * np.mean(np.abs(r))
        z = variance / (tau**2 + 1e-8)
        beta = b1 * (1 - adapt_strength * z / (1 + z))
        m, product = beta * m + (1 - beta) * g, product * beta
        v = b2 * v + (1 - b2) * g**2
        yield corrected(m, g, beta, product, nesterov) / (np.sqrt(v / (1 - b2**t) + eps_root) + eps)


def lite_directions(gradients, b1, eps, eps_root, nesterov, adapt_strength, b2=0.99, refresh_every=5):
    m = a = q = 0.0
    product = 1.0
    for t, g in enumerate(gradients, start=1):
        a = b2 * a + (1 - b2) * np.mean(g)
        q = b2 * q + (1 - b2) * np.mean(g**2)
        a_hat, q_hat = a / (1 - b2**t), q / (1 - b2**t)
        if (t - 1) % refresh_every == 0:
            z = max(q_hat - a_hat**2, 0) / (q_hat + 1e-8)
            beta = b1 * (1 - adapt_strength * z / (1 + z))
        m, product = beta * m + (1 - beta) * g, product * beta
        yield corrected(m, g, beta, product, nesterov) / (np.sqrt(q_hat + eps_root) + eps)


def drifting_gradients(dtype):
    """Swinging means and jumping noise, so β moves; one tensor is small enough for Eq. 5's ε to matter."""
    swing, level = np.sin(np.arange(60) / 4), np.repeat([1, 10, 0.1], 20)
    shapes, sizes = {"matrix": (3, 5), "scalar": (), "small": (7,)}, [1, 1, 1e-4]
    return {
        name: (size * (3 * swing + level * noise(*shape, 60, seed=seed)).T).astype(dtype)
        for (name, shape), size, seed in zip(shapes.items(), sizes, itertools.count())
    }


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize(
    ("factory", "transcription", "options"),
    [
        (stam.stam, stam_directions, {}),
        (stam.stam, stam_directions, UNUSUAL | {"tau_decay": 0.8}),
        (stam.stam, stam_directions, {"variance_decay": 0.5}),
        (stam.stam_lite, lite_directions, {}),
        (stam.stam_lite, lite_directions, UNUSUAL | {"refresh_every": 3}),
    ],
)
def test_updates_follow_the_equations(factory, transcription, options, dtype, tolerance):
    gradients = drifting_gradients(dtype)
    params = jax.tree.map(lambda history: np.full_like(history[0], 2), gradients)
    with jax.enable_x64(dtype == np.float64):
        updates = jax.device_get(feed(factory(0.5, **options), params, gradients)[0])
    expected = {
        name: -0.5 * (np.array(list(transcription(history.astype(np.float64), **SHARED | options))) + 1e-4 * 2)
        for name, history in gradients.items()
    }
    assert_close(updates, expected, rtol=tolerance, atol=tolerance / 10)

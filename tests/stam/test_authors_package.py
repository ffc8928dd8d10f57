"""Against `stam-optimizer`, where its extra rules sleep: β ≥ 0.5, λ ≤ 0.5, z ≤ 100 and no NaN."""

import optax
import pytest
import stam_optimizer
from contract.harness import assert_close, feed, noise, parameters

import stam

pytestmark = pytest.mark.lenient
UNUSUAL = {"eps": 1e-8, "weight_decay": 0.1, "adapt_strength": 0.4}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (stam.stam(0.1, weight_decay=0.01), stam_optimizer.stam(0.1)),
        (
            stam.stam(0.1, b1=0.95, b2=0.99, tau_decay=0.9, **UNUSUAL),
            stam_optimizer.stam(0.1, b1_base=0.95, b2=0.99, tau_decay=0.9, **UNUSUAL),
        ),
        (stam.stam_lite(0.1, weight_decay=0.01), stam_optimizer.stam_lite(0.1)),
        (
            stam.stam_lite(0.1, b1=0.95, b2=0.9, refresh_every=3, **UNUSUAL),
            stam_optimizer.stam_lite(0.1, b1_base=0.95, moment_decay=0.9, beta1_update_interval=3, **UNUSUAL),
        ),
    ],
    ids=["stam", "stam, unusual", "lite", "lite, unusual"],
)
def test_the_updates_are_the_same(ours, theirs):
    params = parameters()
    gradients = {name: leaf + noise(200, *leaf.shape) for name, leaf in params.items()}
    expected, _ = feed(optax.with_extra_args_support(theirs), params, gradients)
    assert_close(feed(ours, params, gradients)[0], expected, atol=1e-6)

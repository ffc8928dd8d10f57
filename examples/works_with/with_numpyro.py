"""NumPyro: stochastic variational inference for a regression with an effect for each group."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal

import stam

STEPS, MEASURE = 1000, "Negative ELBO, in nats"
random = np.random.default_rng(0)
x, group = random.normal(size=(300, 3)), random.integers(10, size=300)
y = x @ [3.0, -0.5, 12.0] + 2 * random.normal(size=10)[group] + 0.5 * random.normal(size=300)


def model():
    slopes = numpyro.sample("slopes", dist.Normal(0, 10).expand([3]).to_event())
    effects = numpyro.sample(
        "effects", dist.Normal(0, numpyro.sample("spread", dist.HalfNormal(5))).expand([10]).to_event()
    )
    noise = numpyro.sample("noise", dist.HalfNormal(5))
    numpyro.sample("y", dist.Normal(x @ slopes + effects[group], noise).to_event(), obs=y)


def train(optimizer):
    guide = AutoNormal(model)
    result = SVI(model, guide, optimizer, Trace_ELBO()).run(jax.random.key(0), STEPS, progress_bar=False)
    return Trace_ELBO(num_particles=1000).loss(jax.random.key(1), result.params, model, guide)


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")

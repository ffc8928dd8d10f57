"""GPJax: the hyperparameters of a Gaussian process, by its marginal likelihood."""

import gpjax as gpx
import jax
import jax.numpy as jnp

import stam

STEPS, MEASURE = 100, "Negative log likelihood, in nats"


def objective(posterior, data):
    return -gpx.objectives.conjugate_mll(posterior, data)


def train(optimizer):
    with jax.enable_x64():
        x = jnp.linspace(0, 4, 80)[:, None]
        data = gpx.Dataset(X=x, y=20 + 5 * jnp.sin(4 * x) + 0.2 * jax.random.normal(jax.random.key(0), x.shape))
        prior = gpx.gps.Prior(mean_function=gpx.mean_functions.Constant(), kernel=gpx.kernels.RBF())
        posterior = prior * gpx.likelihoods.Gaussian()
        _, losses = gpx.fit(
            model=posterior, objective=objective, train_data=data, optim=optimizer, num_iters=STEPS, verbose=False
        )
        return float(losses[-1])


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")

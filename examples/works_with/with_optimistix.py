"""Optimistix: the minimum of Rosenbrock's function in ten dimensions."""

import jax.numpy as jnp
import optimistix as optx

import stam

STEPS, MEASURE = 2000, "The function's value"


def rosenbrock(x, _):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def train(optimizer):
    solver = optx.OptaxMinimiser(optimizer, rtol=1e-8, atol=1e-8)
    solution = optx.minimise(rosenbrock, solver, jnp.zeros(10), max_steps=STEPS, throw=False)
    return rosenbrock(solution.value, None)


if __name__ == "__main__":
    print(f"{MEASURE}: {train(stam.stam_auto(total_steps=STEPS)):.4g}")

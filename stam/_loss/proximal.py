"""The proximal step argmin f(x + d) + ‖d‖²/(2α), by Optax's L-BFGS.

The solver sees ψ(d) = α·f(x + d) + ‖d‖²/2, which is unchanged when the loss is multiplied by what the step
size is divided by. Its unknown is the step rather than the point, so a short step keeps all its digits.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from stam._arrays.arithmetic import root
from stam._loss.unknowns import Vector
from stam._rules.loss_models import proximal_index

# Iterations that may pass without a smaller ψ or a smaller gradient, before rounding is taken to have won.
_PATIENCE = 3
_LINE_SEARCH_STEPS = 30
_LINEAR_SOLVE_STEPS = 1000
# How many units in the last place a computed loss is taken to be off by.
_LOSS_ROUNDING = 8


class ProximalStep(NamedTuple):
    step: Vector
    stability_index: Array
    residual: Array
    """‖∇ψ(d)‖/‖∇ψ(0)‖: 0 for an exact solve, 1 if no better point than x was found."""
    failed: Array


def proximal_step(
    loss_after: Callable[[Vector], Array],
    origin: Vector,
    step_size: Array,
    tolerance: Array,
    max_steps: Array,
) -> ProximalStep:
    """Solve for d from a zero `origin`, given d ↦ f(x + d). It stays zero unless it lowers ψ, so δ ≥ 0."""
    value, gradient = _value_and_gradient(loss_after, origin)
    # Dividing ψ by its largest slope keeps the solver's inner products from overflowing.
    unit = jax.lax.stop_gradient(jnp.maximum(1, step_size * _largest(gradient)))

    def objective(step: Vector) -> Array:
        return step_size / unit * loss_after(step) + _squared_norm(step) / (2 * unit)

    def slope(step: Vector) -> Vector:
        return _value_and_gradient(objective, step)[1]

    def solve(_: Callable[[Vector], Vector], start: Vector) -> Vector:
        return _minimise(objective, start, tolerance / unit, max_steps)

    # Derivatives come from the optimality condition, since a loop of unknown length has no reverse mode.
    step = jax.lax.custom_root(slope, origin, solve, _solve_linear)

    new_value, new_gradient = _value_and_gradient(loss_after, step)
    decrease = _loss_decrease(value, new_value, -_inner(optax.tree.add(gradient, new_gradient), step) / 2)
    index = proximal_index(decrease, _squared_norm(step), step_size)
    before = _squared_norm(optax.tree.scale(step_size / unit, gradient))
    after = _squared_norm(
        optax.tree.add(optax.tree.scale(step_size / unit, new_gradient), optax.tree.scale(1 / unit, step))
    )
    failed = (before != 0) & ~((index > 0) & jnp.isfinite(index + after))
    residual = jnp.where(after > 0, root(after / jnp.where(before > 0, before, 1)), 0)
    return ProximalStep(
        optax.tree.where(failed, origin, step),
        jnp.where(failed, 0, index),
        jnp.where(failed, 1, residual),
        failed,
    )


class _Search(NamedTuple):
    step: Vector
    value: Array
    gradient: Vector
    solver: optax.OptState
    iterations: Array
    idle: Array
    least_value: Array
    least_slope: Array


def _minimise(objective: Callable[[Vector], Array], start: Vector, tolerance: Array, max_steps: Array) -> Vector:
    # Where ψ is flat to within `noise`, the line search goes by slopes, which stay accurate far longer.
    noise = float(jnp.finfo(tolerance.dtype).eps) ** 0.5
    solver = optax.lbfgs(
        linesearch=optax.scale_by_zoom_linesearch(
            _LINE_SEARCH_STEPS, approx_dec_rtol=noise, initial_guess_strategy="one"
        )
    )

    def unfinished(search: _Search) -> Array:
        # For a convex loss, ‖∇ψ(d)‖ bounds the distance from d to the solution.
        far = jnp.sqrt(_squared_norm(search.gradient)) > tolerance * jnp.sqrt(_squared_norm(search.step))
        return far & (search.iterations < max_steps) & (search.idle < _PATIENCE)

    def advance(search: _Search) -> _Search:
        move, state = solver.update(
            search.gradient,
            search.solver,
            search.step,
            value=search.value,
            grad=optax.tree.conj(search.gradient),
            value_fn=objective,
        )
        value, gradient = optax.tree.get(state, "value"), optax.tree.conj(optax.tree.get(state, "grad"))
        slope = _squared_norm(gradient)
        accepted = (value <= search.least_value + noise * jnp.abs(search.least_value)) & jnp.isfinite(slope)
        progress = (value < search.least_value) | (slope < search.least_slope)
        advanced = _Search(
            optax.tree.where(accepted, optax.tree.add(search.step, move), search.step),
            value,
            gradient,
            state,
            search.iterations + 1,
            jnp.where(accepted, jnp.where(progress, 0, search.idle + 1), _PATIENCE),
            jnp.minimum(value, search.least_value),
            jnp.minimum(slope, search.least_slope),
        )
        return optax.tree.cast_like(advanced, search)

    value, gradient = _value_and_gradient(objective, start)
    zero = jnp.zeros((), jnp.int32)
    search = _Search(start, value, gradient, solver.init(start), zero, zero, value, _squared_norm(gradient))
    return jax.lax.while_loop(unfinished, advance, search).step


def _loss_decrease(before: Array, after: Array, trapezoid: Array) -> Array:
    """f(x) − f(y). Where the trapezoid rule agrees to within rounding, it has the digits that cancel here."""
    rounding = _LOSS_ROUNDING * jnp.finfo(before.dtype).eps * jnp.abs(before)
    return jnp.where(jnp.abs(before - after - trapezoid) <= rounding, trapezoid, before - after)


def _solve_linear(hessian: Callable[[Vector], Vector], target: Vector) -> Vector:
    return jax.lax.custom_linear_solve(hessian, target, _conjugate_gradients, _conjugate_gradients)


_Iterate = tuple[Vector, Vector, Vector, Array, Array]
"""The solution, the remainder, the direction, the squared error and the count."""


def _conjugate_gradients(operator: Callable[[Vector], Vector], target: Vector) -> Vector:
    """JAX's own fails on explicitly sharded leaves, and on real leaves beside complex ones."""
    start = _squared_norm(target)

    def unfinished(carry: _Iterate) -> Array:
        *_, error, count = carry
        return (error > start * jnp.finfo(start.dtype).eps ** 1.5) & (count < _LINEAR_SOLVE_STEPS)

    def advance(carry: _Iterate) -> _Iterate:
        solution, remainder, direction, error, count = carry
        image = operator(direction)
        length = error / _inner(direction, image)
        solution = optax.tree.add_scale(solution, length, direction)
        remainder = optax.tree.add_scale(remainder, -length, image)
        new_error = _squared_norm(remainder)
        direction = optax.tree.add_scale(remainder, new_error / error, direction)
        return solution, remainder, direction, new_error, count + 1

    carry = optax.tree.zeros_like(target), target, target, start, jnp.zeros((), jnp.int32)
    return jax.lax.while_loop(unfinished, advance, carry)[0]


def _value_and_gradient(function: Callable[[Vector], Array], at: Vector) -> tuple[Array, Vector]:
    """The gradient is the direction of steepest ascent: for complex leaves, the conjugate of JAX's."""
    value, gradient = jax.value_and_grad(function)(at)
    return value, optax.tree.conj(gradient)


def _inner(left: Vector, right: Vector) -> Array:
    return jnp.sum(jnp.stack([jnp.sum((a.conj() * b).real) for a, b in zip(left, right, strict=True)]))


def _squared_norm(vector: Vector) -> Array:
    return _inner(vector, vector)


def _largest(vector: Vector) -> Array:
    return jnp.max(jnp.stack([jnp.max(jnp.abs(leaf)) for leaf in vector]))

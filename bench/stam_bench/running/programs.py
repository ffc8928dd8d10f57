"""A training step, as compiled programs.

The gradient is compiled once per task, and the update once per optimizer and model shape, so that their compile times
add rather than multiply. A long run of a tiny model can have the same step compiled into one loop.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.stages import Wrapped
from jaxtyping import Array, PyTree

import stam
from stam_bench.optimizers.contestant import Contestant
from stam_bench.running.lanes import Lanes
from stam_bench.running.timing import tree_bytes
from stam_tasks.task import Task

Trace = dict[str, Array]
Length = tuple[tuple[str, int | None], ...]


class Skeleton(NamedTuple):
    """A tree without its arrays, in a form that can key a cache whatever containers it holds."""

    structure: PyTree
    leaves: tuple[object, ...]

    @classmethod
    def of(cls, tree: PyTree) -> Skeleton:
        leaves, structure = jax.tree.flatten(eqx.filter(tree, eqx.is_array, inverse=True))
        return cls(structure, tuple(leaves))

    def with_arrays(self, arrays: PyTree) -> PyTree:
        return eqx.combine(arrays, self.structure.unflatten(self.leaves))


class Parts(NamedTuple):
    """A model, cut by who changes what."""

    trained: tuple[PyTree, ...]
    """Each player's leaves."""
    held: PyTree
    """Frozen leaves and running state, or `None` if there are none."""

    @classmethod
    def of(cls, task: Task, model: PyTree) -> Parts:
        masks = [task.trained_by(model, player) for player in range(task.players)]
        held = functools.reduce(lambda rest, mask: eqx.filter(rest, mask, inverse=True), masks, model)
        return cls(tuple(eqx.filter(model, mask) for mask in masks), held if jax.tree.leaves(held) else None)

    @property
    def model(self) -> PyTree:
        return eqx.combine(*self.trained, *([] if self.held is None else [self.held]))

    def with_player(self, player: int, params: PyTree) -> Parts:
        return self._replace(trained=(*self.trained[:player], params, *self.trained[player + 1 :]))


class Given(NamedTuple):
    """What stays the same through a run."""

    arrays: Task
    data: PyTree
    setting: dict[str, Array]


class Carry(NamedTuple):
    parts: Parts
    states: tuple[PyTree, ...]
    """Each player's optimizer state."""


class TaskPrograms(NamedTuple):
    gradients: tuple[Wrapped, ...]
    evaluate: Wrapped


class OptimizerPrograms(NamedTuple):
    init: Wrapped
    update: Wrapped
    evaluated: Wrapped | None
    calls_loss: bool


class Programs(NamedTuple):
    task: TaskPrograms
    optimizer: OptimizerPrograms

    def first(self, given: Given, parts: Parts) -> Carry:
        return Carry(parts, tuple(self.optimizer.init(given.setting, params) for params in parts.trained))

    def step(self, given: Given, carry: Carry, step: Array | np.int32) -> tuple[Carry, Trace]:
        """Each player's turn. The trace is that of the last."""
        parts, states, trace = carry.parts, [], {}
        for player, state in enumerate(carry.states):
            loss, grads, moved = self.task.gradients[player](given.arrays, step, parts, given.data)
            context = self._context(given, step, parts, player)
            params, state, trace = self.optimizer.update(
                parts.trained[player], state, grads, loss, given.setting, *context
            )
            parts = parts.with_player(player, params)
            parts = parts if moved is None else parts._replace(held=eqx.combine(moved, parts.held))
            states.append(state)
        return Carry(parts, tuple(states)), trace

    def scored(self, carry: Carry) -> Parts:
        if self.optimizer.evaluated is None:
            return carry.parts
        return carry.parts._replace(
            trained=tuple(map(self.optimizer.evaluated, carry.states, carry.parts.trained, strict=True))
        )

    def compile_ahead(self, given: Given, carry: Carry) -> int:
        """Compile a step, and return the bytes that it needs at most: weights, state, gradients and temporaries."""
        temporaries, step, parts = [], np.int32(0), carry.parts
        for player, (params, state) in enumerate(zip(parts.trained, carry.states, strict=True)):
            gradient = self.task.gradients[player].lower(given.arrays, step, parts, given.data)
            loss, grads, _ = gradient.out_info
            context = self._context(given, step, parts, player)
            update = self.optimizer.update.lower(params, state, grads, loss, given.setting, *context)
            analyses = (lowered.compile().memory_analysis() for lowered in (gradient, update))
            temporaries += [analysis.temp_size_in_bytes for analysis in analyses if analysis]
        return tree_bytes(carry) + tree_bytes(parts.trained) + max(temporaries, default=0)

    def _context(self, given: Given, step: Array | np.int32, parts: Parts, player: int) -> tuple[PyTree, PyTree]:
        """What an optimizer needs to evaluate the loss for itself, shared by the lanes and then each lane's own."""
        if not self.optimizer.calls_loss:
            return None, None
        return (given.arrays, step), (given.data, parts.with_player(player, None))


@functools.lru_cache(maxsize=8)
def in_one_loop(programs: Programs) -> Callable[[Given, Carry, np.ndarray], tuple[Carry, Trace]]:
    return jax.jit(lambda given, carry, steps: jax.lax.scan(functools.partial(programs.step, given), carry, steps))


@functools.lru_cache(maxsize=32)
def task_programs(skeleton: Skeleton, players: int, lanes: Lanes) -> TaskPrograms:
    """Compiled for a task without its arrays, which are arguments rather than constants."""

    def gradient(player: int, arrays: Task, step: Array, parts: Parts, data: PyTree) -> tuple[Array, PyTree, PyTree]:
        task = skeleton.with_arrays(arrays)

        def objective(params: PyTree) -> tuple[Array, PyTree]:
            loss, model = task.objective(parts.with_player(player, params).model, task.batch(data, step), player)
            # Only running state comes back: returning a frozen leaf would copy it at every step.
            held = Parts.of(task, model).held
            return loss, jax.tree.map(lambda old, new: None if new is old else new, parts.held, held)

        (loss, moved), grads = jax.value_and_grad(objective, has_aux=True)(parts.trained[player])
        return loss, task.disturb(grads, data, step), moved if jax.tree.leaves(moved) else None

    def evaluate(arrays: Task, part: Array, parts: Parts, data: PyTree) -> dict[str, Array]:
        return skeleton.with_arrays(arrays).evaluate(parts.model, data, part)

    def compiled(program: Callable[..., PyTree]) -> Wrapped:
        return jax.jit(lanes.map(program, (None, None, 0, 0)))

    return TaskPrograms(tuple(compiled(functools.partial(gradient, p)) for p in range(players)), compiled(evaluate))


@functools.lru_cache(maxsize=32)
def optimizer_programs(
    contestant: Contestant, lanes: Lanes, length: Length, skeleton: Skeleton | None
) -> OptimizerPrograms:
    """`skeleton` is given only for an optimizer that evaluates the loss, since it ties the update to one task."""
    build = functools.partial(contestant.build, **dict(length))

    def init(setting: dict[str, Array], params: PyTree) -> PyTree:
        return build(**setting).init(params)

    def update(
        params: PyTree, state: PyTree, grads: PyTree, loss: Array, setting: Trace, shared: PyTree, own: PyTree
    ) -> tuple[PyTree, PyTree, Trace]:
        extra: dict[str, PyTree] = {"value": loss}
        if skeleton is not None:
            (arrays, step), (data, others) = shared, own
            task, player = skeleton.with_arrays(arrays), [part is None for part in others.trained].index(True)
            batch = task.batch(data, step)
            extra["grad"] = grads
            extra["value_fn"] = lambda tried: task.objective(others.with_player(player, tried).model, batch, player)[0]
        updates, state = optax.with_extra_args_support(build(**setting)).update(grads, state, params, **extra)
        return optax.apply_updates(params, updates), state, {"loss": loss} | _trace(state)

    return OptimizerPrograms(
        jax.jit(lanes.map(init, (0, 0))),
        jax.jit(lanes.map(update, (0, 0, 0, 0, 0, None, 0)), donate_argnums=(0, 1)),
        contestant.evaluated and jax.jit(lanes.map(contestant.evaluated, (0, 0))),
        skeleton is not None,
    )


def _trace(state: PyTree) -> Trace:
    report = stam.diagnostics(state)
    betas = jax.tree.leaves(report.beta1)
    index = report.stability_index
    values = {
        "beta1": jnp.mean(jnp.stack([beta.mean() for beta in betas])) if betas else None,
        "stability_index": None if index is None else index.ravel()[0],  # the outermost, if a user's has its own
        "solver_residual": report.solver_residual,
    }
    return {name: value for name, value in values.items() if value is not None}

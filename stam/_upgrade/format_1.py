"""The layout in which release 0.1.0 saved the states that have changed since, and what carries over from it."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from stam._arrays.arithmetic import squared_magnitude
from stam._arrays.dtypes import is_trainable, widen
from stam._arrays.stacking import Axes
from stam._auto.pool import Pool
from stam._auto.state import AutoState
from stam._auto.whitening import ScaleByWhiteningState

ADVICE = "make like by init, with the parameters and arguments of the saved run. In Flax NNX, like is opt_state."

# The names on each path, in the order of the leaves. One order serves every level.
_FIELDS = (
    *("model", "inner", "whitening", "momentum", "mu", "beta1", "beta1_product", "decay", "search", "rate"),
    *("step_scale", "stability_index", "skipped_steps", "count", "since_refresh", "factors", "variance", "basis"),
    *("covariance", "greedy", "peak", "cut", "agreement_square", "trend", "trend_noise", "mean_loss", "mean_decrease"),
)
_MOMENTUM = ("model", "inner", "momentum", "mu")
# From `greedy` to `mean_decrease`: the rank of each leaf, and whether it is an integer.
_TAIL = [(0, False)] * 4 + [(1, False)] + [(0, False)] * 4 + [(0, True)] * 2 + [(0, False)] * 2
_MEMORY = 5  # how many gradients the carried sizes count as
_LEAST_MOMENTUM = 0.1  # at full steps; pure noise leaves a third
_CAUTION = 9.0  # a whitened power that cuts steps to a third, until the new blocks have learnt


def paths_in_order(paths: Sequence[tuple[str, ...]], momentum: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """The paths of a saved state, which dictionaries have sorted by name, with `momentum` those within `mu`."""

    def place(path: tuple[str, ...]) -> list[int]:
        return [int(name) if name.isdigit() else _FIELDS.index(name) if name in _FIELDS else -1 for name in path]

    others = sorted((path for path in paths if path[: len(_MOMENTUM)] != _MOMENTUM), key=place)
    before = [path for path in others if place(path) < place(_MOMENTUM)]
    return before + [_MOMENTUM + path for path in momentum] + others[len(before) :]


def _kind(leaf: PyTree) -> tuple[int, bool]:
    return np.ndim(leaf), bool(jnp.issubdtype(jnp.result_type(leaf), jnp.integer))


def begins(leaves: Sequence[PyTree]) -> bool:
    """Whether these start with two counts and then a variance. Later formats have more counts."""
    kinds = list(map(_kind, leaves[:3]))
    return len(kinds) == 3 and kinds[:2] == [(0, True)] * 2 and not kinds[2][1]


def lacks_level(leaves: Sequence[PyTree]) -> bool:
    """In format 1, a model of the loss had its count of skipped steps where the level is now."""
    return bool(leaves) and _kind(leaves[0])[1]


def read(leaves: Sequence[PyTree], like: AutoState | ScaleByWhiteningState) -> tuple[PyTree, int]:
    """Today's state for the one that these leaves begin with, and how many of them it took."""
    if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(like)):
        raise TypeError("What format 1 lacks is taken from like, so like must hold arrays: make it by init itself.")
    if isinstance(like, ScaleByWhiteningState):
        return like, _variances(leaves, len(like.roots))[1]
    kinds = list(map(_kind, leaves))
    tail = next((at for at in range(len(kinds)) if kinds[at : at + len(_TAIL)] == _TAIL), 0)
    templates, structure = jax.tree.flatten(like.mu)
    betas = tail - 2 - kinds[tail - 1][1]  # a schedule for the decay has a count of its own
    momenta = leaves[max(betas - len(templates), 0) : betas]
    if not tail or list(map(np.shape, momenta)) != list(map(np.shape, templates)):
        raise ValueError(f"saved holds no stam_auto state of format 1 for these parameters: {ADVICE}")

    greedy, peak, cut, *_, skipped, count, _, _ = leaves[tail : tail + len(_TAIL)]
    # The rate over its prior: the greedy one, or the floor that the highest greedy one had earned.
    log_rate = max(float(greedy), min(float(peak), 0.0) + float(cut))
    if count:
        log_rate += _coasting(momenta)
    carried = {
        "count": count,
        "skipped_steps": skipped,
        "mu": structure.unflatten(momenta),
        "beta1": leaves[betas],
        "beta1_product": leaves[betas + 1],
        "log_rate": np.full(like.log_rate.shape, log_rate),
    }
    if count:
        carried |= _gradient_sizes(leaves, like) | {"observed": min(int(count), _MEMORY)}
    return like._replace(**{name: _like(value, getattr(like, name)) for name, value in carried.items()}), tail + len(
        _TAIL
    )


def _coasting(momenta: Sequence[PyTree]) -> float:
    """The logarithm of how far the steps had fallen below their rate, as they did while a gradient faded.

    Today's whitening would restore their full length, and so throw a model that fits its data off again.
    """
    sizes = (float(squared_magnitude(widen(jnp.asarray(own))).mean()) ** 0.5 for own in momenta if is_trainable(own))
    return float(np.log(np.clip(max(sizes, default=1) / _LEAST_MOMENTUM, 1e-6, 1)))


def _like(value: PyTree, template: PyTree) -> PyTree:
    """In the template's structure too, since Flax NNX boxes each array."""
    templates, structure = jax.tree.flatten(template)
    return structure.unflatten(map(placed, jax.tree.leaves(value), templates, strict=True))


def _variances(leaves: Sequence[PyTree], count: int) -> tuple[list[np.ndarray], int]:
    """The variances of each leaf's longer side, which carry the gradient's scale, and where the factors end.

    Each of the two sides has a variance, and perhaps a basis and a covariance.
    """
    at, variances = 2, []
    for _ in range(2 * count):
        if at >= len(leaves) or not np.ndim(leaves[at]):
            raise ValueError(f"saved holds no whitening of format 1 for these parameters: {ADVICE}")
        shape = np.shape(leaves[at])
        variances.append(np.asarray(leaves[at]))
        at += 3 if list(map(np.shape, leaves[at + 1 : at + 3])) == [(*shape, shape[-1])] * 2 else 1
    return variances[::2], at


def _gradient_sizes(leaves: Sequence[PyTree], like: AutoState) -> dict[str, PyTree]:
    """Without these, a gradient that had become small would count as a usual one, and the next step would be huge."""
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(like.whitened) if is_trainable(leaf)]
    variances, _ = _variances(leaves, len(shapes))
    pool = Pool(like.whitened, [_axes(shape, own.shape[:-1]) for shape, own in zip(shapes, variances, strict=True)])
    if pool.count != like.power.shape[0]:
        raise ValueError(f"saved has {pool.count} tensors, and like has {like.power.shape[0]}: {ADVICE}")
    power = jnp.concatenate([own.mean(-1).ravel() for own in variances])
    # Axes of one length cannot be told apart here. A wrong guess only misplaces some of these first estimates.
    lines = np.resize(pool.on_lines(power), like.line_power.shape)
    cautious = jnp.full_like(power, _CAUTION)
    # The slope is that of a gradient along weights of size 1. Most are smaller, so lengths too move slowly at first.
    sizes = dict.fromkeys(("magnitude", "brief_size", "usual_slope"), jnp.sqrt(power))
    return {"power": power, "brief_power": power, "line_power": lines, "whitened_power": cautious} | sizes


def _axes(shape: tuple[int, ...], stack: tuple[int, ...]) -> Axes:
    choices = itertools.combinations(range(len(shape)), len(stack))
    return next((axes for axes in choices if tuple(shape[axis] for axis in axes) == stack), ())


def placed(leaf: PyTree, template: PyTree) -> jax.Array:
    """In the template's dtype, and on its devices if it has been put on any."""
    leaf = jnp.asarray(leaf, template.dtype)
    return jax.device_put(leaf, template.sharding) if getattr(template, "committed", False) else leaf

"""States that earlier releases saved, read into today's."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from stam._auto.state import AutoState
from stam._auto.whitening import FORMAT, ScaleByWhiteningState
from stam._rules.loss_models import Level
from stam._upgrade import format_1

Path = tuple[str, ...]
_CHANGED = AutoState | ScaleByWhiteningState


def upgrade_state(saved: PyTree, like: PyTree) -> PyTree:
    """A state that any release saved, in today's format. One that needs no change comes back as it was.

    From format 1 of `stam_auto`, the count, the momentum, the rate and the gradients' sizes carry over, and the
    blocks of the whitening start afresh. A float16 momentum takes the dtype that `like` has.
    docs/checkpoints.md shows how to read an Orbax or an Equinox file for it.

    Args:
        saved: The state's list of leaves, or the tree that Orbax restores without a template.
        like: The result of today's `init`, for the same parameters and arguments. It may be wrapped, as by
            `optax.chain`, or lie beside other things that were saved with it.

    Example:
        >>> import jax, jax.numpy as jnp, stam
        >>> like = stam.stam_auto(total_steps=100).init(jnp.ones(3))
        >>> print(stam.upgrade_state(jax.tree.leaves(like), like).format)
        2
    """
    parts, structure = jax.tree.flatten_with_path(like, is_leaf=lambda node: isinstance(node, _CHANGED | Level))
    if isinstance(saved, list) and jax.tree_util.all_leaves(saved):
        leaves = list(saved)
    else:
        by_path = {_names(path): leaf for path, leaf in jax.tree.leaves_with_path(saved)}
        leaves = [leaf for path, part in parts for leaf in _in_order(by_path, _names(path), part)]
        _check_all_used(len(by_path) - len(leaves))
    upgraded = []
    for path, part in parts:
        state, used = _read(leaves, part, jax.tree_util.keystr(path))
        upgraded.append(state)
        leaves = leaves[used:]
    _check_all_used(len(leaves))
    return structure.unflatten(upgraded)


def _names(path: jax.tree_util.KeyPath) -> Path:
    """Orbax restores a named tuple as a dictionary, so the kinds of key are dropped."""
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)


def _in_order(by_path: dict[Path, PyTree], prefix: Path, like: PyTree) -> Iterator[PyTree]:
    if isinstance(like, Level) and (*prefix, "margin") not in by_path:
        paths = []
    elif isinstance(like, _CHANGED) and (*prefix, "format") not in by_path:
        below = [path[len(prefix) :] for path in by_path if path[: len(prefix)] == prefix]
        momentum = jax.tree.leaves_with_path(like.mu if isinstance(like, AutoState) else None)
        paths = format_1.paths_in_order(below, [_names(path) for path, _ in momentum])
    else:
        paths = [_names(path) for path, _ in jax.tree.leaves_with_path(like)]
    for path in paths:
        if prefix + path not in by_path:
            raise ValueError(f"saved has nothing at {'/'.join(prefix + path)}: {format_1.ADVICE}")
        yield by_path[prefix + path]


def _read(leaves: Sequence[PyTree], like: PyTree, where: str) -> tuple[PyTree, int]:
    """The part of the state that these leaves begin with, and how many of them it took."""
    templates, structure = jax.tree.flatten(like)
    if isinstance(like, Level) and format_1.lacks_level(leaves):
        return structure.unflatten(format_1.placed(np.zeros(own.shape), own) for own in templates), 0
    fits = list(map(np.shape, leaves[: len(templates)])) == list(map(np.shape, templates))
    if isinstance(like, _CHANGED):
        if format_1.begins(leaves) and not fits:
            return format_1.read(leaves, like)
        if leaves and np.shape(leaves[0]) == () and leaves[0] > FORMAT:
            raise ValueError(
                f"saved{where} is in format {leaves[0]}, and this release reads up to {FORMAT}: update stam."
            )
    if not fits:
        raise ValueError(f"The shapes in saved do not fit like{where}: {format_1.ADVICE}")
    return structure.unflatten(map(_placed, leaves, templates, strict=False)), len(templates)


def _placed(leaf: PyTree, template: PyTree) -> PyTree:
    if type(template) in (bool, int, float):
        return type(template)(leaf)
    return format_1.placed(leaf, template) if isinstance(template, jax.Array | jax.ShapeDtypeStruct) else leaf


def _check_all_used(left_over: int) -> None:
    if left_over:
        raise ValueError(f"saved has {left_over} more arrays than like has room for: {format_1.ADVICE}")

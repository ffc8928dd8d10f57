"""A user's own model, loss and batches."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import optax
from jaxtyping import PRNGKeyArray, PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """What a sweep trains. Give `data` or `batches`. The functions must work under `jax.jit` and `jax.vmap`.

    Args:
        init: Makes a model from a random key: any tree. Its floating-point arrays are trained.
        loss: The mean loss of a model on a batch, as a scalar. SPS and NGN take it to be at least zero.
        data: A tree of arrays with a row per example. Batches of `batch_size` rows are drawn from it.
        batches: A function from a random key to a batch, or an iterable of batches of one shape, which is
            read once and repeated if it runs out.
        validation: One batch to score on. By default a fifth of `data` or of the iterable is held out, and a
            function gives twenty batches of its own.
        score: What to rank by on the validation data, lower being better. By default the loss.
        steps: The length of each run.
        batch_size: Rows in a batch from `data`.
        optimizers: More contestants by name, each a function from a learning rate to an Optax optimizer.
    """

    init: Callable[[PRNGKeyArray], PyTree]
    loss: Callable[[Any, Any], Any]
    data: PyTree = None
    batches: Callable[[PRNGKeyArray], PyTree] | Iterable[PyTree] | None = None
    validation: PyTree = None
    score: Callable[[Any, Any], Any] | None = None
    steps: int = 500
    batch_size: int = 64
    optimizers: Mapping[str, Callable[[Any], optax.GradientTransformation]] = dataclasses.field(default_factory=dict)

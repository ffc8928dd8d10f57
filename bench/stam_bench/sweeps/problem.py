"""A user's own model, loss and batches."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping

import optax
from jaxtyping import PRNGKeyArray, PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """What a sweep trains. The functions must work under `jax.jit` and `jax.vmap`."""

    init: Callable[[PRNGKeyArray], PyTree]
    """Makes a model from a random key: any tree."""
    loss: Callable[..., PyTree]
    """The mean loss of a model on a batch: `loss(model, batch)`, or `loss(model)` if there is no data. It may return
    `(loss, aux)`. If it has required parameters named `key` or `step`, it gets a fresh key and the step's number."""
    data: PyTree = None
    """A tree of arrays with a row per example. Batches of `batch_size` rows are drawn from it."""
    batches: Callable[[PRNGKeyArray], PyTree] | Iterable[PyTree] | None = None
    """In place of `data`: a function from a random key to a batch, or an iterable of batches of one shape, which is
    read once and repeated if it runs out. With neither, every step is on the whole loss."""
    validation: PyTree = None
    """One batch to score on. By default a fifth of `data` or of the iterable is held out, and a function gives twenty
    batches of its own."""
    score: Callable[..., PyTree] | None = None
    """What to rank by on the validation data, lower being better. It is called as `loss` is, which is the default."""
    baseline: float | None = None
    """The score of a constant prediction, or of whatever else a model must beat to be of use."""
    trainable: PyTree = None
    """Which leaves are trained: a tree of booleans, a prefix of one, or a function from the model to one. By default,
    every floating-point array that `advance` does not replace."""
    advance: Callable[[PyTree, PyTree], PyTree] | None = None
    """From the model and the loss's `aux` to the model with its running state, such as batch statistics, moved on."""
    steps: int = 500
    """The length of each run."""
    batch_size: int = 64
    """Rows in a batch from `data`."""
    optimizers: Mapping[str, Callable[..., optax.GradientTransformation | optax.MultiSteps]] = dataclasses.field(
        default_factory=dict
    )
    """More contestants by name, each a function from a learning rate to an Optax optimizer. A search also varies its
    parameters named `b1`, `b2` and `weight_decay`."""

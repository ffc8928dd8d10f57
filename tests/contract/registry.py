"""The optimizers under contract, and the marks that run a test on each of them."""

import inspect

import pytest

import stam


class Entry:
    """A factory, and arguments with which it makes good progress on `harness.loss` in 30 steps.

    Calling an entry builds the optimizer; keywords override the stored arguments.
    """

    has_matrices = False

    def __init__(self, factory, **arguments):
        self.factory, self.arguments = factory, arguments

    def __call__(self, **overrides):
        return self.factory(**self.arguments | overrides)

    @property
    def rate(self):
        return self.arguments["learning_rate"]

    def takes(self, *names):
        return set(names) <= set(inspect.signature(self.factory).parameters)


class MatrixEntry(Entry):
    """A matrix preconditioner. It may exchange whole tensors, must be told how they are split, and needs `params`."""

    has_matrices = True


def model_based_adamw(learning_rate, *, axis_name=None):
    """Around this library's AdamW: a wrapper cannot keep the rows that `optax.adamw` itself breaks."""
    adamw = stam.stam(learning_rate, weight_decay=0.0, adapt_strength=0.0, axis_name=axis_name)
    return stam.model_based(adamw, axis_name=axis_name)


OPTIMIZERS = {
    "stam": Entry(stam.stam, learning_rate=0.05),
    "stam_lite": Entry(stam.stam_lite, learning_rate=0.05),
    "sps": Entry(stam.sps, learning_rate=0.05),
    "ngn": Entry(stam.ngn, learning_rate=0.05),
    "spp": Entry(stam.spp, learning_rate=0.05),
    "stam_auto": MatrixEntry(stam.stam_auto, learning_rate=0.05, total_steps=100),
    "model_based": Entry(model_based_adamw, learning_rate=0.05),
}


def optimizers_with(*arguments, matrices=None):
    """Run a test, as its parameter `make`, on each entry whose factory has all of these arguments.

    `matrices` keeps only the entries that have them, or only those that do not.
    """
    chosen = {
        name: entry
        for name, entry in OPTIMIZERS.items()
        if entry.takes(*arguments) and matrices in (None, entry.has_matrices)
    }
    return pytest.mark.parametrize("make", chosen.values(), ids=chosen)


every_optimizer = optimizers_with()

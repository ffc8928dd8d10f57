"""Rules for a model to learn. Each draws inputs, and gives their outputs without noise."""

import abc

import equinox as eqx
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator


class Teacher(eqx.Module):
    @abc.abstractmethod
    def __call__(self, truth: Generator, random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """`truth` draws the rule, and `random` the examples."""


def mix(truth: Generator, x: np.ndarray, outputs: int) -> np.ndarray:
    """A random linear map that keeps the size of its inputs."""
    return x @ truth.standard_normal((x.shape[-1], outputs)) / np.sqrt(x.shape[-1])


class Ridges(Teacher):
    """A tanh network of `hidden` units, or a linear map if there are none.

    The student sees the features in units up to `spread` apart, mixed together if `correlated`. Teachers that differ
    only in `head` share their hidden units, and `turn` moves those by a matrix of rank one.
    """

    features: int
    hidden: int
    outputs: int
    spread: float = 1.0
    correlated: bool = False
    head: int = 0
    turn: float = 0.0

    def __call__(self, truth: Generator, random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        causes = random.standard_normal((count, self.features))
        rotation = np.linalg.qr(truth.standard_normal((self.features, self.features)))[0]
        inputs = causes * self.spread ** np.linspace(-0.5, 0.5, self.features)
        x = causes + self.turn * mix(truth, mix(truth, causes, 1), self.features)
        if self.hidden:
            x = np.tanh(1.5 * mix(truth, x, self.hidden) + 0.5 * truth.standard_normal(self.hidden))
        outputs = mix(truth.spawn(self.head + 1)[-1], x, self.outputs)
        return inputs @ rotation if self.correlated else inputs, outputs


class Textures(Teacher):
    """How strongly a few small filters respond to an image, wherever in it."""

    side: int
    channels: int
    filters: int
    outputs: int

    def __call__(self, truth: Generator, random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        images = random.standard_normal((count, self.side, self.side, self.channels))
        patches = sliding_window_view(images, (2, 2), axis=(1, 2)).reshape(count, (self.side - 1) ** 2, -1)
        return images, mix(truth, np.maximum(mix(truth, patches, self.filters), 0).mean(1), self.outputs)


class Echoes(Teacher):
    """At each position, the outputs depend on the token there and on the one `lag` before it."""

    vocabulary: int
    length: int
    lag: int

    def __call__(self, truth: Generator, random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        tokens = random.integers(self.vocabulary, size=(count, self.length))
        present, past = truth.standard_normal((2, self.vocabulary, self.vocabulary))
        return tokens, 0.7 * present[tokens] + past[tokens[:, np.maximum(np.arange(self.length) - self.lag, 0)]]


class Memories(Teacher):
    """A small recurrent network, whose state keeps the share `persistence` of itself at each input."""

    features: int
    length: int
    outputs: int
    persistence: float

    def __call__(self, truth: Generator, random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        inputs, state = random.standard_normal((count, self.length, self.features)), np.zeros((count, 4))
        turn = self.persistence * np.linalg.qr(truth.standard_normal((4, 4)))[0]
        for drive in mix(truth, inputs, 4).swapaxes(0, 1):
            state = np.tanh(state @ turn + 0.5 * drive)
        return inputs, mix(truth, state, self.outputs)


class Ratings(Teacher):
    """Entries of a matrix of low rank. Row and column k are asked for in proportion to 1/k^`skew`."""

    size: int
    rank: int
    skew: float

    def __call__(self, truth: Generator, random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        popularity = np.arange(1, self.size + 1) ** -self.skew
        pairs = random.choice(self.size, (count, 2), p=popularity / popularity.sum())
        users, items = truth.standard_normal((2, self.size, self.rank))
        return pairs, np.sum(users[pairs[:, 0]] * items[pairs[:, 1]], axis=1, keepdims=True)


class Parity(Teacher):
    """The product of `order` of the signs. No smaller set of them says anything about it."""

    bits: int
    order: int

    def __call__(self, truth: Generator, random: Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        signs = random.choice([-1.0, 1.0], (count, self.bits))
        return signs, signs[:, : self.order].prod(1, keepdims=True) * np.array([1.0, -1.0])

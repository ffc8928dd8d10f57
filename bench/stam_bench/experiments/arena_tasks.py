"""The arena's tasks. Each builder takes the number of steps, so that AdamW can also be given twice as many."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stam_bench.experiments.experiment import Inputs
from stam_models import CNN, MLP, ContextMLP, Factorisation, Linear, Transformer
from stam_tasks.data.images import FASHION_MNIST, MNIST, halve_resolution, load_images
from stam_tasks.data.tables import load_digits
from stam_tasks.data.text import CHARACTERS, load_shakespeare
from stam_tasks.drift import PermutedLabels, RotatingInputs
from stam_tasks.examples import Split, Stored
from stam_tasks.language import Text
from stam_tasks.sampling import Epochs
from stam_tasks.supervised import Autoencoding, Rescaled, Supervised
from stam_tasks.task import Architecture, Batch, Task
from stam_tasks.teacher import Likelihood, Normal, Taught, Tracking, ZipfPairs
from stam_tasks.transfer import FineTuning


def _held_out_loss(architecture: Architecture, steps: int, examples: Stored | Taught, batch: int) -> Supervised:
    return Supervised(architecture, steps, examples, Epochs(batch), loss_on_whole_set=True)


def _each_part(examples: Stored, change: Callable[[Batch], Batch]) -> Stored:
    return Stored(Split(*(change(part) for part in examples.split if part)), examples.note)


def _mnist_mlp(steps: int, inputs: Inputs) -> Task:
    examples = load_images(MNIST, inputs.data_dir, 60_000, 5000)
    return _held_out_loss(Architecture(MLP, (784, 64, 10)), steps, examples, 64)


def _transformer(steps: int, inputs: Inputs) -> Task:
    architecture = Architecture(Transformer, (CHARACTERS, 16, 48, 1, 2, True))
    return Text(architecture, steps, load_shakespeare(inputs.data_dir), length=16, batch_size=16)


def _distant_weights(steps: int, inputs: Inputs) -> Task:
    examples = Taught(Architecture(Linear, (32, 1, 100.0)), Normal(32, spread=30.0), 32_768, noise=1.0)
    return _held_out_loss(Architecture(Linear, (32, 1, 0.0)), steps, examples, 16)


def _noisy_regression(steps: int, inputs: Inputs) -> Task:
    examples = Taught(Architecture(Linear, (64, 4, 0.125)), Normal(64, spread=2.0), 16_384, noise=2.0)
    return _held_out_loss(Architecture(Linear, (64, 4, 0.0)), steps, examples, 8)


def _noise_free_fit(steps: int, inputs: Inputs) -> Task:
    examples = Taught(Architecture(MLP, (8, 4, 2)), Normal(8), 65_536, noise=0.0)
    return Rescaled(Architecture(MLP, (8, 32, 2)), steps, examples, Epochs(128), loss_on_whole_set=True, scale=1e4)


def _sparse_tables(steps: int, inputs: Inputs) -> Task:
    examples = Taught(Architecture(Factorisation, (500, 4, 0.7)), ZipfPairs(500), 131_072, noise=0.3, test_size=8192)
    architecture = Architecture(Factorisation, (500, 8, 0.1))
    return Rescaled(architecture, steps, examples, Epochs(64), loss_on_whole_set=True, offset=100.0)


def _likelihood(steps: int, inputs: Inputs) -> Task:
    examples = Taught(Architecture(MLP, (8, 8, 1)), Normal(8), 65_536, noise=0.05)
    return Likelihood(Architecture(MLP, (8, 48, 48, 2)), steps, examples, Epochs(32))


def _fine_tuning(steps: int, inputs: Inputs) -> Task:
    upright = halve_resolution(load_images(MNIST, inputs.data_dir, 24_000, 5000))
    architecture = Architecture(MLP, (196, 64, 10))
    before = _held_out_loss(architecture, 1000, _each_part(upright, lambda part: _rows(part, slice(20_000))), 64)
    shifted = _each_part(upright, lambda part: _rows(Batch(_roll(part.inputs), part.targets), slice(-4000, None)))
    return FineTuning(architecture, steps, shifted, Epochs(32), loss_on_whole_set=True, before=before)


def _rows(part: Batch, rows: slice) -> Batch:
    return Batch(part.inputs[rows], part.targets[rows])


def _roll(images: np.ndarray) -> np.ndarray:
    return np.roll(images, 1, axis=2)


def _permuted_labels(steps: int, inputs: Inputs) -> Task:
    return PermutedLabels(Architecture(MLP, (64, 64, 10)), steps, load_digits(), steps // 6)


def _tracking(steps: int, inputs: Inputs) -> Task:
    return Tracking(Architecture(Linear, (16, 4, 0.0)), steps, Normal(16, spread=10.0), 4, 0.05, 0.1, batch_size=4)


def _fashion_cnn(steps: int, inputs: Inputs) -> Task:
    images = load_images(FASHION_MNIST, inputs.data_dir, 20_000, 2000)
    cropped = _each_part(images, lambda part: Batch(part.inputs[:, 2:-2, 2:-2], part.targets))
    return _held_out_loss(Architecture(CNN, (12, 1, 10)), steps, halve_resolution(cropped), 16)


def _context_mlp(steps: int, inputs: Inputs) -> Task:
    architecture = Architecture(ContextMLP, (CHARACTERS, 6, 12, 96))
    return Text(architecture, steps, load_shakespeare(inputs.data_dir), 6, 128, predicted=1, test_size=8192)


def _deep_tiny_batch(steps: int, inputs: Inputs) -> Task:
    examples = halve_resolution(load_images(FASHION_MNIST, inputs.data_dir, 20_000, 5000))
    return _held_out_loss(Architecture(MLP, (196, 32, 32, 32, 32, 32, 10)), steps, examples, 4)


def _autoencoder(steps: int, inputs: Inputs) -> Task:
    examples = halve_resolution(load_images(MNIST, inputs.data_dir, 30_000, 2000))
    architecture = Architecture(MLP, (196, 96, 16, 96, 196))
    return Autoencoding(architecture, steps, examples, Epochs(64), loss_on_whole_set=True)


def _rotating_inputs(steps: int, inputs: Inputs) -> Task:
    return RotatingInputs(Architecture(MLP, (64, 48, 48, 10)), steps, load_digits(), steps // 4, steps // 8)


class Entry(NamedTuple):
    build: Callable[[int, Inputs], Task]
    steps: int
    stream: bool = False
    set_aside: bool = False
    """Whether it is kept out of the choice of `stam_auto`'s constants."""


TASKS = {
    "mnist-mlp": Entry(_mnist_mlp, 400),
    "transformer": Entry(_transformer, 400),
    "distant-weights": Entry(_distant_weights, 1000),
    "noisy-regression": Entry(_noisy_regression, 1000),
    "noise-free-fit": Entry(_noise_free_fit, 1000),
    "sparse-tables": Entry(_sparse_tables, 1000),
    "likelihood": Entry(_likelihood, 800),
    "fine-tuning": Entry(_fine_tuning, 200),
    "permuted-labels": Entry(_permuted_labels, 1200, stream=True),
    "tracking": Entry(_tracking, 1500, stream=True),
    "fashion-cnn": Entry(_fashion_cnn, 250, set_aside=True),
    "context-mlp": Entry(_context_mlp, 500, set_aside=True),
    "deep-tiny-batch": Entry(_deep_tiny_batch, 1500, set_aside=True),
    "autoencoder": Entry(_autoencoder, 300, set_aside=True),
    "rotating-inputs": Entry(_rotating_inputs, 1000, stream=True, set_aside=True),
}

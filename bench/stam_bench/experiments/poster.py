"""The poster's experiments: loss and stability index against the step size."""

from functools import partial

import numpy as np

from stam_bench.experiments.experiment import Experiment, Inputs, grid
from stam_models import Linear, ResNet20
from stam_tasks.data.images import CIFAR10, halve_resolution, load_images
from stam_tasks.data.tables import DNA, VOWEL, Table, load_table
from stam_tasks.examples import Regression
from stam_tasks.sampling import Epochs
from stam_tasks.supervised import LeastSquares, Supervised
from stam_tasks.task import Architecture
from stam_tasks.toy import Valley

_EXPLICIT = ("sgd", "sgd_warmup", "sps", "ngn")


def _rates(lowest: int, highest: int, count: int) -> dict[str, tuple[float, ...]]:
    return grid([float(f"{rate:.3g}") for rate in np.logspace(lowest, highest, count)], [0.0])


def _toy(inputs: Inputs) -> Valley:
    return Valley(Architecture(Linear, (1, 1, 0.0, False)), steps=1)


def _least_squares(noise: float, inputs: Inputs) -> LeastSquares:
    examples = Regression(50, 10, noise, column_norm=10.0, fixed_seed=0)
    return LeastSquares(Architecture(Linear, (10, 1, 0.0, False)), 100, examples, Epochs(5), loss_on_whole_set=True)


def _softmax(table: Table, inputs: Inputs) -> Supervised:
    return Supervised(
        Architecture(Linear, (table.features, table.classes, 0.0, False)),
        inputs.size(10, 2) * (table.rows // 16),
        load_table(table, inputs.data_dir),
        Epochs(16),
        loss_on_whole_set=True,
    )


def _resnet(reduced: bool, inputs: Inputs) -> Supervised:
    if inputs.quick:
        images, batch, epochs, width = 128, 32, 2, 4
    else:
        images, batch, epochs, width = (2048, 64, 10, 8) if reduced else (50000, 128, 20, 16)
    examples = load_images(CIFAR10, inputs.data_dir, images, 0)
    return Supervised(
        Architecture(ResNet20, (10, width)),
        epochs * (images // batch),
        halve_resolution(examples) if reduced or inputs.quick else examples,
        Epochs(batch),
        loss_on_whole_set=True,
        evaluation_batch=batch if images % batch == 0 else 125,
    )


_experiment = partial(Experiment, optimizers=(*_EXPLICIT, "spp"), grid=_rates(-3, 2, 16), seeds=5, metric="final_loss")
_resnet_experiment = partial(_experiment, data="download, 170 MB", optimizers=_EXPLICIT, grid=_rates(-2, 2, 9), seeds=3)

POSTER = (
    _experiment(
        "toy",
        "One step on one convex sample",
        "synthetic",
        "10 s",
        {"valley": _toy},
        optimizers=("sgd", "sps", "ngn", "spp"),
        grid=_rates(-1, 2, 31),
        seeds=1,
    ),
    _experiment(
        "least-squares",
        "Least squares",
        "synthetic",
        "30 s",
        {f"noise{noise}": partial(_least_squares, float(noise)) for noise in (0, 1)},
        optimizers=(*_EXPLICIT, "spp", "sps_loose"),
    ),
    _experiment("vowel", "Softmax regression on vowel", "download, 63 kB", "30 s", {"vowel": partial(_softmax, VOWEL)}),
    _experiment("dna", "Softmax regression on dna", "download, 501 kB", "2 min", {"dna": partial(_softmax, DNA)}),
    _resnet_experiment(
        "resnet20-reduced",
        "ResNet-20 on CIFAR-10, reduced size",
        cost="30 min",
        variants={"reduced": partial(_resnet, True)},
    ),
    _resnet_experiment("resnet20", "ResNet-20 on CIFAR-10", cost="days", variants={"full": partial(_resnet, False)}),
)

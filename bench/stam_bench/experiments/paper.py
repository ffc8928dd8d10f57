"""The paper's phases 0 to 10, with the budgets and random streams that reproduce its figures."""

from functools import partial

from stam_bench.experiments.experiment import Experiment, Inputs, grid
from stam_bench.optimizers.registry import ALL_TWELVE, CONTROLS, PAPER_SEVEN
from stam_bench.running.lanes import one_lane
from stam_bench.running.probes import Probe, measure
from stam_models import CNN, MLP, Linear, Transformer
from stam_tasks.data.images import CIFAR10, FASHION_MNIST, MNIST, ImageSet, load_images
from stam_tasks.data.tables import load_digits
from stam_tasks.examples import Mixture, Regression
from stam_tasks.language import Counting
from stam_tasks.sampling import Uniform
from stam_tasks.supervised import GradientNoise, Shock, Supervised
from stam_tasks.task import Architecture

_SMALL_MLP = (64, 128, 64, 4)
_EVERYONE = (*ALL_TWELVE, *CONTROLS)
_AFFORDABLE = (*PAPER_SEVEN, "adamw")


def _regression(inputs: Inputs) -> Supervised:
    return Supervised(Architecture(Linear, (32, 1, 0.01), 100), 40, Regression(512, 32, noise=0.05))


def _full_batch(steps: int, inputs: Inputs) -> Supervised:
    return Supervised(Architecture(MLP, _SMALL_MLP, 1000), steps, Mixture(768))


def _small_batch(size: int, inputs: Inputs) -> Supervised:
    return Supervised(Architecture(MLP, _SMALL_MLP, 2000), 25, Mixture(1024), Uniform(size, 3000))


def _digits(inputs: Inputs) -> Supervised:
    return Supervised(Architecture(MLP, (64, 128, 10), 4000), 50, load_digits())


def _noisy(steps: int, inputs: Inputs) -> Supervised:
    return Supervised(
        Architecture(MLP, _SMALL_MLP, 5000),
        steps,
        Mixture(1536),
        Uniform(16, 7000),
        Shock((steps // 2,), 1.25, rotate_classes=4),
        GradientNoise(0.05, 6000),
    )


def _images(images: ImageSet, model: str, sizes: tuple[int, int, int], inputs: Inputs) -> Supervised:
    train, test, steps = (500, 250, 10) if inputs.quick else sizes
    side, _, channels = images.shape
    arguments = (CNN, (side, channels, 10)) if model == "cnn" else (MLP, (side * side * channels, 512, 10))
    return Supervised(
        Architecture(*arguments, 8000),
        steps,
        load_images(images, inputs.data_dir, train, test),
        Uniform(inputs.size(128, 32), 9000),
        evaluation_batch=250,
    )


def _language(inputs: Inputs) -> Counting:
    return Counting(Architecture(Transformer, (64, 32), 10000), inputs.size(500, 20))


def _long_horizon(inputs: Inputs) -> Supervised:
    steps = inputs.size(300, 60)
    return Supervised(
        Architecture(MLP, (128, 512, 256, 128, 8), 13000),
        steps,
        Mixture(4096, 128, 8),
        Uniform(64, 14000),
        Shock((steps // 3, 2 * steps // 3), 0.75),
    )


def _sweep(inputs: Inputs) -> Supervised:
    return Supervised(
        Architecture(MLP, _SMALL_MLP, 15000), 80, Mixture(1536), Uniform(32, 16000), loss_on_whole_set=True
    )


def _probe(rows: int, columns: int, timed_steps: int, inputs: Inputs) -> Probe:
    return Probe(rows, columns, timed_steps)


_measurement = partial(
    Experiment, data="none", optimizers=ALL_TWELVE, grid=grid(), seeds=1, metric=None, execute=measure, lanes=one_lane
)

PHASES = (
    _measurement("phase0", "Environment and optimizers", cost="1 s", variants={"build": partial(_probe, 1, 1, 0)}),
    _measurement(
        "phase1",
        "One step: finite, size, time",
        cost="5 s",
        variants={"128x64": partial(_probe, 128, 64, 200)},
    ),
    Experiment(
        "phase2",
        "Convex regression",
        "synthetic",
        "10 s",
        {"regression": _regression},
        _EVERYONE,
        grid([1e-2], [1e-4]),
        metric="final_loss",
    ),
    Experiment(
        "phase3",
        "MLP on a mixture",
        "synthetic",
        "20 s",
        {"mixture": partial(_full_batch, 30)},
        _EVERYONE,
        grid(),
    ),
    Experiment(
        "phase4",
        "Small batches",
        "synthetic",
        "30 s",
        {f"batch{size}": partial(_small_batch, size) for size in (4, 8, 16)},
        _EVERYONE,
        grid(),
    ),
    Experiment("phase5", "Digits", "digits, bundled", "30 s", {"digits": _digits}, _EVERYONE, grid(decays=[1e-3])),
    Experiment(
        "phase5b",
        "Gradient noise and one shock",
        "synthetic",
        "20 s",
        {"mixture": partial(_noisy, 60)},
        _EVERYONE,
        grid(),
    ),
    Experiment(
        "phase5c",
        "Learning-rate sweep",
        "synthetic",
        "40 s",
        {"mixture": partial(_full_batch, 25)},
        _EVERYONE,
        grid([3e-4, 1e-3, 3e-3, 1e-2]),
    ),
    _measurement(
        "phase5d",
        "Size of the state",
        cost="2 s",
        variants={f"{side}x{side}": partial(_probe, side, side, 0) for side in (256, 1024, 2048)},
    ),
    Experiment(
        "phase5e",
        "Ablation of β₁",
        "synthetic",
        "25 s",
        {"mixture": partial(_noisy, 80)},
        (*_EVERYONE, "stam_fixed", "stam_const_beta"),
        grid(),
    ),
    Experiment(
        "phase6",
        "MNIST and Fashion-MNIST",
        "download, 42 MB",
        "20 min",
        {
            f"{images.source.name}-{model}": partial(_images, images, model, (12000, 2000, 300))
            for model in ("mlp", "cnn")
            for images in (MNIST, FASHION_MNIST)
        },
        _AFFORDABLE,
        grid(decays=[1e-4]),
        seeds=3,
    ),
    Experiment(
        "phase7",
        "CIFAR-10",
        "download, 170 MB",
        "30 min",
        {"cifar10-cnn": partial(_images, CIFAR10, "cnn", (20000, 5000, 600))},
        _AFFORDABLE,
        grid(decays=[1e-4]),
        seeds=3,
    ),
    Experiment(
        "phase8",
        "Tiny transformer",
        "synthetic",
        "5 min",
        {"counting": _language},
        _EVERYONE,
        grid([3e-4]),
        seeds=3,
        metric="final_loss",
    ),
    Experiment("phase9", "Long-horizon MLP", "synthetic", "2 min", {"mixture": _long_horizon}, _EVERYONE, grid()),
    Experiment(
        "phase10",
        "Rate and decay sweep",
        "synthetic",
        "1 min",
        {"mixture": _sweep},
        _EVERYONE,
        grid([1e-4, 3e-4, 1e-3, 3e-3], [0.0, 1e-4, 1e-2]),
    ),
)

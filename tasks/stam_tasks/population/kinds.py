"""Each kind of task, as a function of the dice."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from stam_models import Factorisation, Transformer
from stam_models.network import Activation, Network, Norm, ResidualNetwork
from stam_models.recurrent import Recurrent
from stam_models.tiny_cnn import TinyCNN
from stam_tasks.population.dice import Dice, Regime
from stam_tasks.population.drawn import Drawn
from stam_tasks.population.generative import LATENTS, Adversarial, FlowMatching
from stam_tasks.population.inference import CurveFit, Deviation, Variational
from stam_tasks.population.physics import Oscillator, Poisson
from stam_tasks.population.policy import Bandit
from stam_tasks.population.taught import FreshHead, LowRank, Stream, Taught
from stam_tasks.population.teachers import Echoes, Memories, Parity, Ratings, Ridges, Textures
from stam_tasks.task import Architecture

_ANY_BATCH = (1, 4, 16, 32, 64, None)
_NO_MODEL = Architecture(tuple, ())


def _ridges(dice: Dice) -> Ridges:
    return Ridges(dice.size(4, 8, 16, 32), dice.pick(2, 4, 8), dice.pick(2, 4, 8), dice.unit(2, 30), dice.chance(0.5))


def _activation(dice: Dice) -> Activation:
    return dice.pick("relu", "relu", "tanh", "silu")


def _network(dice: Dice, inputs: int, outputs: int, norm: Norm = "none") -> Architecture:
    return Architecture(
        Network, (inputs, dice.size(8, 16, 32, 48, 96), dice.size(1, 2, 2, 4), outputs, _activation(dice), norm)
    )


def _linear(dice: Dice) -> Drawn:
    teacher = Ridges(dice.size(4, 16, 32, 128), 0, dice.pick(2, 4, 8), dice.unit(2, 300, 0.6), dice.chance(0.5))
    model, regime = Architecture(Network, (teacher.features, 0, 0, teacher.outputs)), dice.regime(_ANY_BATCH)
    regime["start_scale"] *= dice.pick(0, 1)
    return Taught(model, dice.steps, teacher=teacher, **regime, **dice.targets())


def _mlp(dice: Dice) -> Drawn:
    teacher = _ridges(dice)
    model = _network(dice, teacher.features, teacher.outputs)
    return Taught(
        model, dice.steps, teacher=teacher, pruned=dice.chance(0.35), **dice.regime(_ANY_BATCH), **dice.targets()
    )


def _convolution(dice: Dice) -> Drawn:
    teacher = Textures(dice.pick(5, 6), dice.pick(1, 3), dice.pick(2, 4), dice.pick(2, 4))
    shape = (teacher.channels, dice.pick(8, 16), *dice.pick((1, 2), (1, 3), (2, 2)), teacher.outputs)
    return Taught(
        Architecture(TinyCNN, shape), dice.steps, teacher=teacher, **dice.regime((1, 4, 8, 16)), **dice.targets()
    )


def _attention(dice: Dice) -> Drawn:
    teacher = Echoes(dice.pick(8, 16), dice.pick(4, 8), dice.pick(1, 2, 3))
    shape = (
        teacher.vocabulary,
        teacher.length,
        dice.size(16, 24, 32),
        dice.size(1, 1, 2),
        dice.pick(1, 2),
        dice.chance(0.6),
    )
    regime = dice.regime((1, 4, 8), spoilable=False)
    return Taught(
        Architecture(Transformer, shape), dice.steps, teacher=teacher, sharpness=dice.between(1.5, 5), **regime
    )


def _recurrence(dice: Dice) -> Drawn:
    teacher = Memories(dice.pick(1, 2, 4), dice.pick(4, 8, 12), dice.pick(2, 4), dice.between(0.7, 1.3))
    model = Architecture(Recurrent, (teacher.features, dice.pick(8, 16), teacher.outputs, dice.chance(0.5)))
    return Taught(model, dice.steps, teacher=teacher, **dice.regime((1, 4, 16, 32)), **dice.targets())


def _normalised(dice: Dice) -> Drawn:
    teacher = _ridges(dice)
    norm: Norm = dice.pick("layer", "batch")
    model = _network(dice, teacher.features, teacher.outputs, norm)
    regime = dice.regime(_ANY_BATCH if norm == "layer" else (16, 32, 64))
    return Taught(model, dice.steps, teacher=teacher, half_precision=dice.chance(0.5), **regime, **dice.targets())


def _residual(dice: Dice) -> Drawn:
    teacher = _ridges(dice)
    shape = (teacher.features, dice.pick(8, 16, 32), dice.pick(1, 2, 4), teacher.outputs)
    model = Architecture(ResidualNetwork, (*shape, _activation(dice), dice.pick("none", "layer")))
    return Taught(
        model, dice.steps, teacher=teacher, pruned=dice.chance(0.35), **dice.regime(_ANY_BATCH[:-1]), **dice.targets()
    )


def _embeddings(dice: Dice) -> Drawn:
    teacher = Ratings(dice.pick(50, 150, 400), dice.pick(2, 3, 5), dice.pick(0.0, 0.0, 0.8))
    model = Architecture(Factorisation, (teacher.size, dice.pick(6, 12), dice.between(0.003, 0.2)))
    regime = dice.regime((32, 64, 128), spoilable=False)
    regime["rows"] = 150 * teacher.size
    return Taught(model, dice.steps, teacher=teacher, noise=dice.pick(0.0, 0.1, 0.4), **regime)


def _parity(dice: Dice) -> Drawn:
    teacher = Parity(*dice.pick((8, 4), (12, 3), (16, 3), (24, 2), (24, 3), (12, 4)))
    model = Architecture(Network, (teacher.bits, dice.pick(32, 48), 1, 2, "relu"))
    return Taught(model, dice.steps, teacher=teacher, sharpness=dice.pick(2.0, 10.0), **dice.regime((8, 16, 32)))


def _source(dice: Dice) -> Taught:
    """What a network is trained on before it is fine-tuned."""
    teacher = Ridges(dice.pick(16, 32), dice.pick(8, 16), 8)
    shape = (teacher.features, dice.pick(32, 48), dice.pick(1, 2), 8, _activation(dice), dice.pick("none", "layer"))
    world = dice.regime((64,))["world"]
    return Taught(
        Architecture(Network, shape), 1500, teacher=teacher, noise=0.1, world=world, rows=16_384, batch_size=64
    )


def _fine_tune(dice: Dice) -> Drawn:
    before, regime = _source(dice), dice.regime((4, 16, 32))
    regime["world"], regime["rows"] = before.world, dice.pick(256, 1024, 4096)
    teacher = dataclasses.replace(before.teacher, head=1, turn=dice.pick(0.0, 0.3))
    targets = dice.targets()
    targets["input_unit"] = 1.0
    return FreshHead(before.architecture, dice.steps, before=before, teacher=teacher, **regime, **targets)


def _lora(dice: Dice) -> Drawn:
    before, regime = _source(dice), dice.regime((4, 16, 32))
    regime["world"], regime["start_scale"] = before.world, 1.0
    teacher = dataclasses.replace(before.teacher, turn=dice.between(0.3, 1.5))
    noise, rank = dice.pick(0.0, 0.1, 0.5), dice.pick(1, 2, 4)
    return LowRank(before.architecture, dice.steps, before=before, teacher=teacher, rank=rank, noise=noise, **regime)


def _physics(dice: Dice) -> Drawn:
    dimensions = dice.pick(1, 1, 2)
    return Poisson(
        Architecture(Network, (dimensions, dice.size(16, 32), dice.size(1, 2, 3), 1, "tanh")),
        dice.steps,
        dimensions=dimensions,
        frequency=dice.between(1.5, 7 / dimensions),
        screening=dice.pick(0.0, 1.0, 10.0),
        boundary_weight=dice.between(1, 100),
        **dice.regime((8, 32, None), all_rows=48),
    )


def _ode(dice: Dice) -> Drawn:
    return Oscillator(
        Architecture(Network, (2, dice.pick(16, 32), dice.pick(1, 1, 2), 2, dice.pick("tanh", "silu"))),
        dice.steps,
        damping=dice.between(0.1, 1.5),
        interval=dice.between(0.05, 0.25),
        observations=dice.pick(3, 6),
        noise=dice.pick(0.0, 0.0, 0.02, 0.1),
        **dice.regime((1, 8, 16, None), all_rows=32),
    )


def _without_matrices(regime: Regime) -> Regime:
    regime["start_scale"] = 1.0
    return regime


def _variational(dice: Dice) -> Drawn:
    return Variational(
        _NO_MODEL,
        dice.steps,
        dimensions=dice.size(2, 8, 16, 48),
        full_rank=dice.chance(0.4),
        width=dice.between(0.02, 3),
        spread=dice.between(1, 30),
        distance=dice.between(0.3, 30),
        **_without_matrices(dice.regime((1, 1, 4, 16))),
    )


def _likelihood(dice: Dice) -> Drawn:
    deviation, regime = dice.between(1e-3, 10), _without_matrices(dice.regime((8, None, None), all_rows=128))
    mean, overestimate = deviation * dice.between(1, 300), dice.between(3, 30)
    return Deviation(_NO_MODEL, dice.steps, mean=mean, deviation=deviation, overestimate=overestimate, **regime)


def _scalars(dice: Dice) -> Drawn:
    regime = _without_matrices(dice.regime((8, None, None), all_rows=128))
    width = dice.unit(0.01, 100, 0.6)
    return CurveFit(
        _NO_MODEL,
        dice.steps,
        shape=dice.pick("peak", "peak", "decay", "saturation"),
        height=dice.unit(1e-5, 1e3, 0.6),
        width=width,
        place=width * dice.between(3, 3000),
        noise=dice.pick(0.0, 0.0, 0.05, 0.3),
        **regime,
    )


def _flow(dice: Dice) -> Drawn:
    model = Architecture(Network, (3, dice.pick(24, 32), 2, 2, dice.pick("silu", "relu")))
    modes, radius = dice.pick(2, 4, 8), dice.between(1, 5)
    return FlowMatching(model, dice.steps, modes=modes, radius=radius, blur=radius / 10, **dice.regime((16, 32, 64)))


def _gan(dice: Dice) -> Drawn:
    width, radius = dice.size(24, 32, 48), dice.between(1, 3)
    return Adversarial(
        Architecture(Network, (LATENTS, width, 2, 2, "relu")),
        dice.steps,
        critic=Architecture(Network, (2, width, 2, 1, "leaky_relu"), seed_offset=500_000),
        modes=dice.pick(3, 5, 8),
        radius=radius,
        blur=radius / dice.pick(10, 16),
        **dice.regime((16, 32)),
    )


def _policy(dice: Dice) -> Drawn:
    rewards, regime = Ridges(dice.pick(4, 8), dice.pick(0, 4), dice.pick(3, 8)), dice.regime((4, 16, 64))
    return Bandit(
        _network(dice, rewards.features, rewards.outputs),
        dice.steps,
        rewards=rewards,
        noise=dice.noise(),
        reward_unit=dice.unit(0.01, 100),
        baseline=dice.chance(0.7),
        **regime,
    )


def _table(dice: Dice) -> Drawn:
    teacher = Ridges(dice.pick(8, 16, 32), dice.pick(0, 0, 4), dice.pick(2, 3), dice.unit(2, 5), True)
    model, regime = _network(dice, teacher.features, teacher.outputs), dice.regime((8, 16, 32, None))
    regime["rows"] = dice.pick(100, 200, 450)
    targets = dice.labels() if dice.chance(0.7) else dice.measurements()
    return Taught(model, dice.steps, teacher=teacher, half_precision=dice.chance(0.3), **regime, **targets)


def _stream(dice: Dice) -> Drawn:
    outputs = dice.pick(1, 4)
    teacher = Ridges(dice.pick(4, 8, 16), dice.pick(0, 2, 2, 4), 2 * outputs, dice.unit(2, 10))
    shape = (teacher.features, dice.size(8, 16, 32), dice.pick(1, 1, 2) if teacher.hidden else 0, outputs)
    return Stream(
        Architecture(Network, (*shape, _activation(dice), dice.pick("none", "layer", "layer"))),
        dice.steps,
        teacher=teacher,
        period=min(dice.pick(50, 200, 1000), dice.steps // 3),
        abrupt=dice.chance(0.5),
        half_precision=dice.chance(0.5),
        **dice.regime((1, 4, 16, 32), spoilable=False),
        **dice.measurements(),
    )


class Kind(NamedTuple):
    title: str
    draw: Callable[[Dice], Drawn]
    shortest: int
    longest: int
    """Kinds with costly steps stop short of the longest runs."""


KINDS = {
    "mlp": Kind("An MLP", _mlp, 30, 30_000),
    "attention": Kind("A transformer", _attention, 60, 4000),
    "physics": Kind("A physics-informed net", _physics, 150, 10_000),
    "embeddings": Kind("A recommender", _embeddings, 300, 4000),
    "scalars": Kind("A curve fit", _scalars, 30, 10_000),
    "table": Kind("A small table", _table, 600, 30_000),
    "stream": Kind("A drifting stream", _stream, 1000, 30_000),
    "fine-tune": Kind("A fine-tune", _fine_tune, 30, 2000),
    "variational": Kind("Variational inference", _variational, 60, 30_000),
    "gan": Kind("A GAN", _gan, 1000, 4000),
    "linear": Kind("A linear model", _linear, 30, 30_000),
    "convolution": Kind("A convolutional net", _convolution, 60, 2000),
    "normalised": Kind("Normalised layers", _normalised, 30, 30_000),
    "lora": Kind("LoRA", _lora, 30, 2000),
    "recurrence": Kind("A recurrent net", _recurrence, 60, 2000),
    "policy": Kind("A policy gradient", _policy, 60, 10_000),
    "residual": Kind("Residual branches", _residual, 30, 4000),
    "ode": Kind("A neural ODE", _ode, 60, 2000),
    "flow": Kind("Flow matching", _flow, 150, 4000),
    "parity": Kind("Sparse parity", _parity, 300, 10_000),
    "likelihood": Kind("A likelihood", _likelihood, 150, 4000),
}

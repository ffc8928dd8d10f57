"""The contestants, by the names that the command and the stored results use."""

from functools import partial, wraps

import optax
from jax.typing import ArrayLike

import stam
from stam_bench.optimizers.auto_variants import AUTO_VARIANTS
from stam_bench.optimizers.contestant import Contestant
from stam_bench.optimizers.rivals import RIVALS

_DECAYED = ("learning_rate", "weight_decay", "b1")
_UNDECAYED = ("learning_rate", "b1")
_DECAYED_FIXED_B1 = ("learning_rate", "weight_decay")


def _warm_up(learning_rate: float) -> optax.Schedule:
    return optax.linear_schedule(learning_rate / 100, learning_rate, 99)


def _sgd(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    return stam.model_based(optax.sgd(learning_rate), "linear")  # the same steps, and their stability index


def _plain(label: str, name: str, reads: tuple[str, ...] = ("learning_rate",), **options: float) -> Contestant:
    """A factory of `optax` or `stam`, called as its line of code calls it."""
    package, factory = name.split(".")
    build = getattr({"optax": optax, "stam": stam}[package], factory)
    shown = options | ({"weight_decay": 0.0} if "weight_decay" in reads else {})
    code = f"{name}({{rate}}{''.join(f', {key}={value}' for key, value in shown.items())})"
    return Contestant(label, partial(build, **options), reads, code=code, takes_b2="b1" in reads)


OPTIMIZERS: dict[str, Contestant] = {
    "stam": _plain("STAM", "stam.stam", _DECAYED),
    "stam_lite": _plain("STAMLite", "stam.stam_lite", _DECAYED),
    "adamw": _plain("AdamW", "optax.adamw", _DECAYED),
    "adam": _plain("Adam", "optax.adam", _UNDECAYED),
    "sgd_momentum": _plain("SGD+Momentum", "optax.sgd", momentum=0.9),
    "rmsprop": _plain("RMSProp", "optax.rmsprop"),
    "adagrad": _plain("Adagrad", "optax.adagrad"),
    "nadam": _plain("NAdam", "optax.nadam", _UNDECAYED),
    "lamb": _plain("LAMB", "optax.lamb", _DECAYED),
    "lion": _plain("Lion", "optax.lion", _DECAYED),
    "adabelief": _plain("AdaBelief", "optax.adabelief", _UNDECAYED),
    "radam": _plain("RAdam", "optax.radam", _UNDECAYED),
    "stam_fixed": _plain("STAM, β₁ = 0.9", "stam.stam", _DECAYED_FIXED_B1, adapt_strength=0.0),
    "stam_const_beta": _plain("STAM, β₁ = 0.81", "stam.stam", _DECAYED_FIXED_B1, b1=0.81, adapt_strength=0.0),
    "adamw_b08": _plain("AdamW, β₁ = 0.8", "optax.adamw", _DECAYED_FIXED_B1, b1=0.8),
    "stam_lite_fixed": _plain("STAMLite, β₁ = 0.9", "stam.stam_lite", _DECAYED_FIXED_B1, adapt_strength=0.0),
    "stam_lite_const_beta": _plain(
        "STAMLite, β₁ = 0.81", "stam.stam_lite", _DECAYED_FIXED_B1, b1=0.81, adapt_strength=0.0
    ),
    "sgd": Contestant("SGD", _sgd, code="optax.sgd({rate})"),
    "sgd_warmup": Contestant(
        "SGD, warm-up",
        lambda learning_rate: _sgd(_warm_up(learning_rate)),
        schedule=_warm_up,
        code="optax.sgd(optax.linear_schedule({rate} / 100, {rate}, 99))",
    ),
    "sps": _plain("SPS", "stam.sps"),
    "sps_loose": _plain("SPS, bound −2", "stam.sps", lower_bound=-2.0),
    "ngn": _plain("NGN", "stam.ngn"),
    "spp": _plain("SPP", "stam.spp")._replace(calls_loss=True, shardable=False),
    **RIVALS,
    **AUTO_VARIANTS,
}

STAM_FAMILY = ("stam", "stam_lite")
PAPER_SEVEN = (*STAM_FAMILY, "sgd_momentum", "rmsprop", "adagrad", "nadam", "lamb")
ALL_TWELVE = (*PAPER_SEVEN, "adamw", "lion", "adam", "adabelief", "radam")
CONTROLS = ("adamw_b08", "stam_lite_fixed", "stam_lite_const_beta")
WITH_STABILITY_INDEX = ("sgd", "sgd_warmup", "sps", "sps_loose", "ngn", "spp")


def label(name: str) -> str:
    """Stored results may name an optimizer that this release does not have."""
    return OPTIMIZERS[name].label if name in OPTIMIZERS else name


def with_stability_index(name: str, contestant: Contestant) -> Contestant:
    """The same steps, with δ recorded."""
    if name in WITH_STABILITY_INDEX or name in AUTO_VARIANTS:
        return contestant

    @wraps(contestant.build)
    def build(**setting: ArrayLike | None) -> optax.GradientTransformation:
        return stam.model_based(contestant.build(**setting), "linear")

    inner = contestant.evaluated
    return contestant._replace(build=build, evaluated=inner and (lambda state, params: inner(state.inner, params)))

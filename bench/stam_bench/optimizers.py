"""The contestants, by the names that the command and the stored results use."""

from functools import partial
from typing import Any

import optax

import stam
from stam_bench.auto_variants import AUTO_VARIANTS
from stam_bench.contestant import Contestant
from stam_bench.rivals import RIVALS

_DECAYED = ("learning_rate", "weight_decay", "b1")
_UNDECAYED = ("learning_rate", "b1")
_DECAYED_FIXED_B1 = ("learning_rate", "weight_decay")


def _warm_up(learning_rate: Any) -> optax.Schedule:
    return optax.linear_schedule(learning_rate / 100, learning_rate, 99)


def _sgd(learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    return stam.model_based(optax.sgd(learning_rate), "linear")  # the same steps, and their stability index


OPTIMIZERS: dict[str, Contestant] = {
    "stam": Contestant("STAM", stam.stam, _DECAYED),
    "stam_lite": Contestant("STAMLite", stam.stam_lite, _DECAYED),
    "adamw": Contestant("AdamW", optax.adamw, _DECAYED),
    "adam": Contestant("Adam", optax.adam, _UNDECAYED),
    "sgd_momentum": Contestant("SGD+Momentum", partial(optax.sgd, momentum=0.9)),
    "rmsprop": Contestant("RMSProp", optax.rmsprop),
    "adagrad": Contestant("Adagrad", optax.adagrad),
    "nadam": Contestant("NAdam", optax.nadam, _UNDECAYED),
    "lamb": Contestant("LAMB", optax.lamb, _DECAYED),
    "lion": Contestant("Lion", optax.lion, _DECAYED),
    "adabelief": Contestant("AdaBelief", optax.adabelief, _UNDECAYED),
    "radam": Contestant("RAdam", optax.radam, _UNDECAYED),
    "stam_fixed": Contestant("STAM, β₁ = 0.9", partial(stam.stam, adapt_strength=0.0), _DECAYED_FIXED_B1),
    "stam_const_beta": Contestant(
        "STAM, β₁ = 0.81", partial(stam.stam, b1=0.81, adapt_strength=0.0), _DECAYED_FIXED_B1
    ),
    "adamw_b08": Contestant("AdamW, β₁ = 0.8", partial(optax.adamw, b1=0.8), _DECAYED_FIXED_B1),
    "stam_lite_fixed": Contestant("STAMLite, β₁ = 0.9", partial(stam.stam_lite, adapt_strength=0.0), _DECAYED_FIXED_B1),
    "stam_lite_const_beta": Contestant(
        "STAMLite, β₁ = 0.81", partial(stam.stam_lite, b1=0.81, adapt_strength=0.0), _DECAYED_FIXED_B1
    ),
    "sgd": Contestant("SGD", _sgd),
    "sgd_warmup": Contestant("SGD, warm-up", lambda learning_rate: _sgd(_warm_up(learning_rate)), schedule=_warm_up),
    "sps": Contestant("SPS", stam.sps),
    "sps_loose": Contestant("SPS, bound −2", partial(stam.sps, lower_bound=-2.0)),
    "ngn": Contestant("NGN", stam.ngn),
    "spp": Contestant("SPP", stam.spp, calls_loss=True),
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

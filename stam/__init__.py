"""Optax optimizers with adaptive momentum or a model of the loss, and the pure functions behind them."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from stam._auto.optimizer import stam_auto
from stam._auto.state import AutoState
from stam._auto.whitening import ScaleByWhiteningState, scale_by_whitening
from stam._diagnostics import Diagnostics, diagnostics
from stam._loss.model_based import ModelBasedState, model_based, ngn, sps
from stam._loss.spp import SppState, spp
from stam._rules.bounds import average_iterate_bound, suboptimality_bound, weakly_convex_bound
from stam._rules.loss_models import LossModel, proximal_index, stability_index, step_scale
from stam._rules.momentum import (
    adaptive_beta,
    moment_proxy,
    nesterov_mean,
    residual,
    running_product_correction,
    update_momentum,
    variance_proxy,
)
from stam._rules.rate import AutoRule
from stam._stam.lite import ScaleByStamLiteState, scale_by_stam_lite, stam_lite
from stam._stam.stam import ScaleByStamState, scale_by_stam, stam
from stam._upgrade.upgrade import upgrade_state

__all__ = [
    "AutoRule",
    "AutoState",
    "Diagnostics",
    "LossModel",
    "ModelBasedState",
    "ScaleByStamLiteState",
    "ScaleByStamState",
    "ScaleByWhiteningState",
    "SppState",
    "adaptive_beta",
    "average_iterate_bound",
    "diagnostics",
    "model_based",
    "moment_proxy",
    "nesterov_mean",
    "ngn",
    "proximal_index",
    "residual",
    "running_product_correction",
    "scale_by_stam",
    "scale_by_stam_lite",
    "scale_by_whitening",
    "spp",
    "sps",
    "stability_index",
    "stam",
    "stam_auto",
    "stam_lite",
    "step_scale",
    "suboptimality_bound",
    "update_momentum",
    "upgrade_state",
    "variance_proxy",
    "weakly_convex_bound",
]

if TYPE_CHECKING:
    from stam import keras as keras
else:

    def __getattr__(name: str) -> ModuleType:
        """`stam.keras` imports Keras, so it is loaded only when it is asked for."""
        if name != "keras":
            raise AttributeError(f"module 'stam' has no attribute {name!r}")
        return importlib.import_module("stam.keras")

"""Optax optimizers with adaptive momentum or a model of the loss, and the pure functions behind them."""

from stam._auto.optimizer import stam_auto
from stam._auto.state import AutoState
from stam._auto.upgrade import upgrade_state
from stam._auto.whitening import ScaleByWhiteningState, scale_by_whitening
from stam._bounds import average_iterate_bound, suboptimality_bound, weakly_convex_bound
from stam._diagnostics import Diagnostics, diagnostics
from stam._loss_models import proximal_index, stability_index, step_scale
from stam._model_based import ModelBasedState, model_based, ngn, sps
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
from stam._spp import SppState, spp
from stam._stam import ScaleByStamState, scale_by_stam, stam
from stam._stam_lite import ScaleByStamLiteState, scale_by_stam_lite, stam_lite

__all__ = [
    "AutoRule",
    "AutoState",
    "Diagnostics",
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

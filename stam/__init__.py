"""Optax optimizers with adaptive momentum, and the pure functions that they are made of."""

from stam._diagnostics import Diagnostics, diagnostics
from stam._rules import (
    adaptive_beta,
    moment_proxy,
    residual,
    running_product_correction,
    update_momentum,
    variance_proxy,
)
from stam._stam import ScaleByStamState, scale_by_stam, stam
from stam._stam_lite import ScaleByStamLiteState, scale_by_stam_lite, stam_lite

__all__ = [
    "Diagnostics",
    "ScaleByStamLiteState",
    "ScaleByStamState",
    "adaptive_beta",
    "diagnostics",
    "moment_proxy",
    "residual",
    "running_product_correction",
    "scale_by_stam",
    "scale_by_stam_lite",
    "stam",
    "stam_lite",
    "update_momentum",
    "variance_proxy",
]

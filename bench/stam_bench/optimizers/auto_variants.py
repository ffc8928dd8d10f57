"""`stam_auto` as the arena runs it: as it comes, under stress, and with each part taken away."""

from functools import partial
from typing import Any

import optax
from jaxtyping import PyTree

import stam
from stam_bench.optimizers.contestant import Contestant


def _auto(label: str, **options: Any) -> Contestant:
    shown = "".join(f", {name}={'stam.' * (name == 'rule')}{value!r}" for name, value in options.items())
    code = f"stam.stam_auto(total_steps={{steps}}{shown})"
    return Contestant(label, partial(stam.stam_auto, **options), reads=(), takes_horizon=True, code=code)


def _with_loss(label: str, scale: float, offset: float) -> Contestant:
    """As if the loss were scale·(loss + offset)."""

    def build(total_steps: int | None) -> optax.GradientTransformationExtraArgs:
        auto = stam.stam_auto(total_steps=total_steps)

        def update(updates: PyTree, state: PyTree, params: PyTree = None, *, value: Any = None, **_: Any) -> Any:
            return auto.update(optax.tree.scale(scale, updates), state, params, value=scale * (value + offset))

        return optax.GradientTransformationExtraArgs(auto.init, update)

    return _auto(label)._replace(build=build)


AUTO = {"stam_auto": _auto("stam_auto"), "stam_auto_light": _auto("stam_auto, light", light=True)}
CEILINGS = {f"stam_auto_ceiling{rate}": _auto(f"ceiling {rate}", learning_rate=float(rate)) for rate in (1, 100)}
LOSSES = {
    "stam_auto_tiny_loss": _with_loss("1e-6·(loss − 1000)", 1e-6, -1e3),
    "stam_auto_huge_loss": _with_loss("1e6·(loss + 1e6)", 1e6, 1e6),
}
ABLATIONS = {
    "stam_auto_no_bases": _auto("no bases", light=True, rule=stam.AutoRule()),
    "stam_auto_no_search": _auto("no search", rule=stam.AutoRule(start=0.0, search_gain=0.0)),
    "stam_auto_no_floor": _auto("no floor", rule=stam.AutoRule(boldness=0.0)),
    "stam_auto_no_settling": _auto("no settling", rule=stam.AutoRule(settle_gain=0.0)),
    "stam_auto_no_model": _auto("no loss model", rule=stam.AutoRule(surprise=1e30)),
}
AUTO_VARIANTS = AUTO | CEILINGS | LOSSES | ABLATIONS

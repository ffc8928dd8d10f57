"""`stam_auto` as the bench runs it: as it comes, under stress, with each part taken away, and with other momenta."""

from collections.abc import Callable
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

import stam
from stam_bench.optimizers.contestant import Contestant


def _auto(label: str, **options: PyTree) -> Contestant:
    shown = "".join(f", {name}={'stam.' if name == 'rule' else ''}{value!r}" for name, value in options.items())
    code = f"stam.stam_auto(total_steps={{steps}}{shown})"
    return Contestant(label, partial(stam.stam_auto, **options), reads=(), takes_horizon=True, code=code)


def _with_loss(label: str, scale: float, offset: float) -> Contestant:
    """As if the loss were scale·(loss + offset)."""

    def build(total_steps: int | None) -> optax.GradientTransformationExtraArgs:
        auto = stam.stam_auto(total_steps=total_steps)

        def update(
            updates: PyTree, state: PyTree, params: PyTree = None, *, value: PyTree = None, **_: object
        ) -> PyTree:
            return auto.update(optax.tree.scale(scale, updates), state, params, value=scale * (value + offset))

        return optax.GradientTransformationExtraArgs(auto.init, update)

    return _auto(label)._replace(build=build)


def without_loss(total_steps: int | None) -> optax.GradientTransformation:
    auto = stam.stam_auto(total_steps=total_steps)
    return optax.GradientTransformation(
        auto.init, lambda updates, state, params=None: auto.update(updates, state, params)
    )


def _without_length(total_steps: int | None) -> optax.GradientTransformation:
    return stam.stam_auto()


def beta_from_noise(total_steps: int | None) -> optax.GradientTransformationExtraArgs:
    """STAM's rule for β₁, fed the real ratio of signal to noise in place of the paper's statistic."""

    def update(updates: PyTree, state: PyTree, params: PyTree = None, **extra: PyTree) -> PyTree:
        signal = jnp.mean(jnp.abs(state.recent) ** 2)
        noise = jnp.maximum(state.recent_power.mean() - signal, 1e-30)
        b1 = stam.adaptive_beta(signal / noise, base=0.9, strength=0.3)
        return stam.stam_auto(total_steps=total_steps, b1=b1).update(updates, state, params, **extra)

    return optax.GradientTransformationExtraArgs(stam.stam_auto(total_steps=total_steps).init, update)


def two_timescales(total_steps: int | None) -> optax.GradientTransformationExtraArgs:
    """Adds half of a slow average of the steps, whose window grows to a twentieth of the run, as in AdEMAMix."""
    auto = stam.stam_auto(total_steps=total_steps)

    def init(params: PyTree) -> PyTree:
        return auto.init(params), optax.tree.zeros_like(params), jnp.ones(())

    def update(updates: PyTree, state: PyTree, params: PyTree = None, **extra: PyTree) -> PyTree:
        steps, inner = auto.update(updates, state[0], params, **extra)
        taken = jnp.float32(cast(stam.AutoState, inner).count)
        beta = 1 - 1 / jnp.maximum(jnp.minimum(taken / 2, (total_steps or taken) / 20), 2)
        slow, product = jax.tree.map(partial(stam.update_momentum, beta=beta), state[1], steps), state[2] * beta
        mean = jax.tree.map(partial(stam.running_product_correction, product=product), slow)
        return optax.tree.add_scale(steps, 0.5, mean), (inner, slow, product)

    return optax.GradientTransformationExtraArgs(init, update)


def _built(label: str, build: Callable[..., optax.GradientTransformation], code: str) -> Contestant:
    return _auto(label)._replace(build=build, code=code)


def _without(part: str, **constants: float) -> Contestant:
    return _auto(f"no {part}", rule=stam.AutoRule(**constants))


AUTO = {"stam_auto": _auto("stam_auto"), "stam_auto_light": _auto("stam_auto, light", light=True)}
CEILINGS = {f"stam_auto_ceiling{rate}": _auto(f"ceiling {rate}", learning_rate=float(rate)) for rate in (1, 100)}
LOSSES = {
    "stam_auto_tiny_loss": _with_loss("1e-6·(loss − 1000)", 1e-6, -1e3),
    "stam_auto_huge_loss": _with_loss("1e6·(loss + 1e6)", 1e6, 1e6),
}
ABLATIONS = {
    "stam_auto_no_search": _without("search", search_gain=0.0),
    "stam_auto_no_settling": _without("settling", settle_gain=0.0),
    "stam_auto_no_decay": _without("holding or fitted decay", hold=0.0, fitted_decay=0.0),
    "stam_auto_no_length_step": _without("step for the length", length_gain=0.0),
    "stam_auto_no_lift": _without("lift", lift_gain=0.0),
    "stam_auto_no_averaging": _without("averaging of swings", averaging_gain=0.0),
    "stam_auto_no_trained": _without("lower rate for trained weights", trained_reach=1.0),
    "stam_auto_no_model": _built("no loss", without_loss, f"{__name__}.without_loss({{steps}})"),
}
OTHER_FORMS = {
    "stam_auto_no_length": _built("no length", _without_length, "stam.stam_auto()"),
    "stam_auto_adaptive_beta": _built("β₁ from the noise", beta_from_noise, f"{__name__}.beta_from_noise({{steps}})"),
    "stam_auto_two_timescales": _built("two timescales", two_timescales, f"{__name__}.two_timescales({{steps}})"),
}
AUTO_VARIANTS = AUTO | CEILINGS | LOSSES | ABLATIONS | OTHER_FORMS

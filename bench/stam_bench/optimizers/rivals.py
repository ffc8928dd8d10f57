"""The optimizers that `stam_auto` is measured against, each under two schedules."""

from collections.abc import Callable

import optax
from jax.typing import ArrayLike
from jaxtyping import PyTree
from optax import contrib

from stam_bench.optimizers.contestant import Contestant

_Build = Callable[..., optax.GradientTransformation]
_READS = ("learning_rate", "b1")
_BETAS = "betas=({0}, 0.999)"


def _warm_up_steps(total_steps: int) -> int:
    return total_steps // 20


def with_cosine(build: _Build) -> _Build:
    """A 5% warm-up and then a cosine or, on a stream, a constant rate."""

    def scheduled(
        learning_rate: ArrayLike, total_steps: int | None, **setting: ArrayLike
    ) -> optax.GradientTransformation:
        if total_steps is None:
            return build(learning_rate, **setting)
        shape = optax.warmup_cosine_decay_schedule(0.0, 1.0, _warm_up_steps(total_steps), total_steps)
        return build(lambda count: learning_rate * shape(count), **setting)

    return scheduled


def _muon(learning_rate: optax.ScalarOrSchedule, b1: ArrayLike = 0.95) -> optax.GradientTransformation:
    return contrib.muon(learning_rate, beta=b1, adam_b1=b1)


def _prodigy(learning_rate: optax.ScalarOrSchedule, b1: ArrayLike = 0.9) -> optax.GradientTransformation:
    """Without its safeguard, a warm-up from a rate of 0 divides zero by zero in the first step."""
    return contrib.prodigy(learning_rate, betas=(b1, 0.999), safeguard_warmup=callable(learning_rate))


def _schedule_free_warmed(
    learning_rate: PyTree, total_steps: int | None, b1: PyTree = 0.9
) -> optax.GradientTransformation:
    return contrib.schedule_free_adamw(learning_rate, total_steps and max(_warm_up_steps(total_steps), 1), b1)


def _cosine(label: str, build: _Build, code: str, reads: tuple[str, ...] = _READS, b1: str = "") -> Contestant:
    schedule = "optax.warmup_cosine_decay_schedule(0.0, {rate}, {warm_up}, {steps})"
    code = code.replace("{rate}", schedule)
    return Contestant(f"{label}, cosine", with_cosine(build), reads, knows_length=True, code=code, b1_code=b1)


def _both_schedules(name: str, label: str, build: _Build, code: str, b1: str = "") -> dict[str, Contestant]:
    return {
        name: Contestant(label, build, _READS, code=code, b1_code=b1),
        f"{name}_cosine": _cosine(label, build, code, b1=b1),
    }


_SCHEDULE_FREE = Contestant(
    "Schedule-free AdamW",
    contrib.schedule_free_adamw,
    _READS,
    evaluated=contrib.schedule_free_eval_params,
    code="optax.contrib.schedule_free_adamw({rate})",
)
RIVALS = {
    "adamw_cosine": _cosine(
        "AdamW", optax.adamw, "optax.adamw({rate}, weight_decay=0.0)", (*_READS, "weight_decay")
    )._replace(takes_b2=True),
    **_both_schedules("muon", "Muon", _muon, "optax.contrib.muon({rate}, adam_b1=0.95)", "beta={0}, adam_b1={0}"),
    "prodigy": Contestant("Prodigy", _prodigy, _READS, code="optax.contrib.prodigy({rate})", b1_code=_BETAS),
    "prodigy_cosine": _cosine("Prodigy", _prodigy, "optax.contrib.prodigy({rate}, safeguard_warmup=True)", b1=_BETAS),
    **_both_schedules("momo_adam", "MoMo-Adam", contrib.momo_adam, "optax.contrib.momo_adam({rate})"),
    "schedule_free": _SCHEDULE_FREE,
    "schedule_free_warmup": _SCHEDULE_FREE._replace(
        label="Schedule-free AdamW, warm-up",
        build=_schedule_free_warmed,
        knows_length=True,
        code="optax.contrib.schedule_free_adamw({rate}, max({warm_up}, 1))",
    ),
}

"""The optimizers of a sweep: the bench's and the user's, each recording its stability index."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PyTree

from stam_bench.errors import BenchError
from stam_bench.optimizers.contestant import Contestant
from stam_bench.optimizers.registry import OPTIMIZERS, with_stability_index
from stam_bench.storage.provenance import fingerprint
from stam_bench.sweeps.user_code import users_fault

USUAL = ("stam_auto", "adamw", "adamw_cosine", "stam", "stam_lite", "sgd", "sps", "ngn")


def stored_name(name: str) -> str:
    """A name that is safe in a file's name and in a spreadsheet's cell."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def contestants(own: Mapping[str, Callable[[Any], Any]], model: PyTree) -> dict[str, Contestant]:
    if not isinstance(own, Mapping):
        raise BenchError("A Problem's optimizers are a dictionary, such as {'adam': optax.adam}.")
    everyone = {name: with_stability_index(name, contestant) for name, contestant in OPTIMIZERS.items()}
    names = set()
    for label, factory in own.items():
        name = stored_name(label)
        if not name or name in names:
            raise BenchError(f"The optimizer {label!r} needs a name that letters or digits tell from the others'.")
        if not callable(factory):
            raise BenchError(f"The optimizer {label!r} must be a function of the rate: lambda rate: optax.adam(rate).")
        names.add(name)
        everyone[name] = _checked(label, factory, model)
    return everyone


def _checked(label: str, factory: Callable[[Any], Any], model: PyTree) -> Contestant:
    def build(learning_rate: Any) -> optax.GradientTransformation:
        optimizer = factory(learning_rate)
        return optax.with_extra_args_support(
            optimizer.gradient_transformation() if _accumulates(optimizer) else optimizer
        )

    def one_step(rate: Any, model: PyTree) -> PyTree:
        optimizer = optax.with_extra_args_support(contestant.build(learning_rate=rate))
        extra = {"value": rate, "grad": model, "value_fn": lambda model: optax.tree.norm(model, squared=True)}
        return optimizer.update(model, optimizer.init(model), model, **extra)

    code = f"problem.optimizers[{label!r}]({{rate}})".replace(repr(label), re.sub(r"([{}])", r"\1\1", repr(label)))
    contestant = with_stability_index("", Contestant(label, build, calls_loss=True, code=code))
    with users_fault(f"The optimizer {label!r}, whose rate is a traced array,"):
        return contestant._replace(identity=fingerprint(one_step, jnp.float32(1), jax.device_get(model)))


def _accumulates(optimizer: Any) -> bool:
    return isinstance(optimizer, optax.MultiSteps)

"""The optimizers of a sweep: the bench's and the user's, each recording its stability index."""

import inspect
import re
from collections.abc import Callable, Mapping

import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from stam_bench.errors import BenchError
from stam_bench.optimizers.contestant import Contestant
from stam_bench.optimizers.registry import OPTIMIZERS, with_stability_index
from stam_bench.storage.provenance import fingerprint
from stam_bench.sweeps.user_code import users_fault

USUAL = ("stam_auto", "adamw", "adamw_cosine", "stam", "stam_lite", "sgd", "sps", "ngn")
Factory = Callable[..., optax.GradientTransformation | optax.MultiSteps]
_SEARCHED = ("weight_decay", "b1", "b2")


def stored_name(name: str) -> str:
    """A name that is safe in a file's name and in a spreadsheet's cell."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def contestants(own: Mapping[str, Factory], params: PyTree, owner: str, is_search: bool) -> dict[str, Contestant]:
    """`owner` is the name that the user's `Problem` has in the line to paste."""
    if not isinstance(own, Mapping):
        raise BenchError("A Problem's optimizers are a dictionary, such as {'adam': optax.adam}.")
    everyone = {name: with_stability_index(name, _with_b2(contestant)) for name, contestant in OPTIMIZERS.items()}
    names = set()
    for label, factory in own.items():
        name = stored_name(label)
        if not name or name in names:
            raise BenchError(f"The optimizer {label!r} needs a name that letters or digits tell from the others'.")
        if not callable(factory):
            raise BenchError(f"The optimizer {label!r} must be a function of the rate: lambda rate: optax.adam(rate).")
        names.add(name)
        everyone[name] = _checked(label, factory, params, owner, is_search)
    return everyone


def _with_b2(contestant: Contestant) -> Contestant:
    """The bench's own experiments leave it alone."""
    return contestant._replace(reads=(*contestant.reads, "b2")) if contestant.takes_b2 else contestant


def _checked(label: str, factory: Factory, params: PyTree, owner: str, is_search: bool) -> Contestant:
    def build(learning_rate: Array, **setting: Array) -> optax.GradientTransformation:
        optimizer = factory(learning_rate, **setting)
        return optimizer.gradient_transformation() if isinstance(optimizer, optax.MultiSteps) else optimizer

    def one_step(setting: dict[str, Array], params: PyTree) -> PyTree:
        optimizer, value = optax.with_extra_args_support(contestant.build(**setting)), setting["learning_rate"]
        extra = {"value": value, "grad": params, "value_fn": lambda tried: optax.tree.norm(tried, squared=True)}
        return optimizer.update(params, optimizer.init(params), params, **extra)

    searched = [name for name in _SEARCHED if is_search and name in inspect.signature(factory).parameters]
    quoted = re.sub(r"([{}])", r"\1\1", repr(label))
    code = f"{owner}.optimizers[{quoted}]({{rate}}{', weight_decay=0.0' if 'weight_decay' in searched else ''})"
    reads = ("learning_rate", *searched)
    contestant = with_stability_index("", Contestant(label, build, reads, calls_loss=True, code=code))
    with users_fault(f"The optimizer {label!r}, whose rate is a traced array,"):
        return contestant._replace(identity=fingerprint(one_step, dict.fromkeys(reads, jnp.float32(1)), params))

"""The call that made an optimizer, so that a trainer which saves its settings can make it again."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeVar

import optax

_Arguments = ParamSpec("_Arguments")
_Optimizer = TypeVar("_Optimizer", bound=optax.GradientTransformation)


class Recipe(NamedTuple):
    factory: str
    arguments: dict[str, object]


def with_recipe(factory: Callable[_Arguments, _Optimizer]) -> Callable[_Arguments, _Optimizer]:
    signature = inspect.signature(factory)

    @functools.wraps(factory)
    def build(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Optimizer:
        optimizer = factory(*args, **kwargs)
        vars(optimizer.update)["recipe"] = Recipe(factory.__name__, signature.bind(*args, **kwargs).arguments)
        return optimizer

    return build


def recipe_of(optimizer: optax.GradientTransformation) -> Recipe | None:
    return getattr(optimizer.update, "recipe", None)

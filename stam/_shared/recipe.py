"""The call that made an optimizer, so that a trainer which saves its settings can make it again."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple

import optax


class Recipe(NamedTuple):
    factory: str
    arguments: dict[str, object]


def with_recipe[**Arguments, Optimizer: optax.GradientTransformation](
    factory: Callable[Arguments, Optimizer],
) -> Callable[Arguments, Optimizer]:
    signature = inspect.signature(factory)

    @functools.wraps(factory)
    def build(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Optimizer:
        optimizer = factory(*args, **kwargs)
        vars(optimizer.update)["recipe"] = Recipe(factory.__name__, signature.bind(*args, **kwargs).arguments)
        return optimizer

    return build


def recipe_of(optimizer: optax.GradientTransformation) -> Recipe | None:
    return getattr(optimizer.update, "recipe", None)

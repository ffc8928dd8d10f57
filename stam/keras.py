"""Optax transforms as optimizers for Keras 3 on its JAX back end."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import keras
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

import stam
from stam._shared.recipe import recipe_of

if TYPE_CHECKING:  # the public name is chosen at run time
    from keras.src.backend.common import KerasVariable as Variable
else:
    Variable = keras.Variable

_GIVEN = "transform"
_FACTORIES = {factory.__name__: factory for factory in (stam.stam, stam.stam_lite, stam.stam_auto)}


@keras.saving.register_keras_serializable(package="stam")
class Optimizer(keras.optimizers.Optimizer):
    """A Keras optimizer that takes its steps from an Optax transform which needs no loss.

    `model.save` stores its state. It also stores the call to `stam`, `stam_lite` or `stam_auto`, if the arguments are
    plain values or Keras schedules. Any other transform is code, so give it again:
    `keras.saving.load_model(path, custom_objects={"transform": transform})`.

    Args:
        transform: It sees the weights as an ordered dictionary, with their Keras paths as keys. Make a mask or labels
            from it by `jax.tree.map`.
        learning_rate: A factor on the transform's steps, which callbacks such as `ReduceLROnPlateau` may lower.
        **options: Those of any Keras optimizer, such as `global_clipnorm` or `gradient_accumulation_steps`.
    """

    def __init__(
        self, transform: optax.GradientTransformation, *, learning_rate: float = 1.0, **options: PyTree
    ) -> None:
        if keras.backend.backend() != "jax":
            raise RuntimeError(
                f"stam.keras needs the JAX back end, and Keras is using {keras.backend.backend()}: "
                "set KERAS_BACKEND=jax before Keras is imported."
            )
        if isinstance(transform, optax.MultiSteps):
            raise TypeError("In place of optax.MultiSteps, give this optimizer gradient_accumulation_steps.")
        if not isinstance(transform, optax.GradientTransformation):
            raise TypeError(f"transform must be an Optax optimizer, such as stam.stam_auto(), got {transform!r}.")
        if options.get("weight_decay") is not None:
            raise ValueError("Give weight_decay to the transform: Keras would apply it without the transform's rate.")
        super().__init__(learning_rate=learning_rate, **options)
        self.transform = transform
        self._gradients: dict[int, Array] = {}
        self._awaited = 0

    @property
    def state(self) -> PyTree:
        """The transform's state, for `stam.diagnostics`."""
        try:
            return self._structure.unflatten([variable.value for variable in self._state])
        except AttributeError, TypeError:
            raise RuntimeError(
                "The state exists once fit has begun, and Keras hands it back only between epochs: "
                "read it in on_epoch_end, or after fit."
            ) from None

    def build(self, variables: Sequence[Variable]) -> None:
        if self.built:
            return
        # Not a dictionary, whose variables Keras would take for this optimizer's own.
        self._weights = MappingProxyType({id(own): own for own in filter(_is_descended, variables)})
        state = self.transform.init(self._named([variable.value for variable in self._weights.values()]))
        if any(map(_needs_the_loss, jax.tree.leaves(state, _needs_the_loss))):
            raise TypeError("Keras does not show the loss to its optimizer: use stam_auto, stam or stam_lite.")
        super().build(variables)
        leaves, self._structure = jax.tree.flatten(state)
        self._state = [self._variable_like(jnp.asarray(leaf), f"state_{place}") for place, leaf in enumerate(leaves)]

    def apply(self, grads: Sequence[Array | None], trainable_variables: Sequence[Variable] | None = None) -> None:
        variables = self._trainable_variables if trainable_variables is None else trainable_variables
        pairs = zip(grads, variables, strict=False)  # Keras names a mismatch
        self._gradients, self._awaited = {}, sum(own is not None and _is_descended(weight) for own, weight in pairs)
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Array, variable: Variable, learning_rate: PyTree) -> None:
        """Keras hands over one gradient at a time, and a transform needs them all. The last one sets off the step."""
        self._gradients[id(variable)] = gradient
        if len(self._gradients) < self._awaited:
            return
        gradients, self._gradients = self._gradients, {}
        values = {key: jnp.asarray(weight.value) for key, weight in self._weights.items()}
        slopes = [gradients[key] if key in gradients else jnp.zeros_like(value) for key, value in values.items()]
        steps, state = self.transform.update(self._named(slopes), self.state, self._named(list(values.values())))
        for (key, weight), step in zip(self._weights.items(), jax.tree.leaves(steps), strict=True):
            if key in gradients:
                self.assign_add(weight, step * jnp.asarray(learning_rate, step.dtype))
        for stored, leaf in zip(self._state, jax.tree.leaves(state), strict=True):
            self.assign(stored, leaf)

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"transform": _described(self.transform)}

    @classmethod
    def from_config(
        cls, config: Mapping[str, PyTree], custom_objects: Mapping[str, object] | None = None
    ) -> "Optimizer":
        options = dict(config)
        described, given = options.pop("transform"), keras.saving.get_registered_object(_GIVEN, custom_objects)
        if given is None and described is None:
            raise ValueError(
                "This model was trained with a transform that is code, such as a chain or a schedule. Give it again, "
                f"as load_model(path, custom_objects={{{_GIVEN!r}: transform}}), or load with compile=False."
            )
        if given is None:
            arguments = keras.saving.deserialize_keras_object(described["arguments"], custom_objects)
            given = _FACTORIES[described["factory"]](**cast(dict[str, PyTree], arguments))
        return cls(cast(optax.GradientTransformation, given), **options)

    def _named(self, values: Sequence[object]) -> PyTree:
        """In Keras's order, since the paths may differ once a model is loaded."""
        named = OrderedDict()
        for place, (weight, value) in enumerate(zip(self._weights.values(), values, strict=True)):
            named[f"{weight.path}_{place}" if weight.path in named else weight.path] = value
        return named

    def _variable_like(self, leaf: Array, name: str) -> Variable:
        return self.add_variable(leaf.shape, cast(str, lambda shape, dtype: leaf), leaf.dtype.name, name=name)


def _needs_the_loss(state: object) -> bool:
    return isinstance(state, stam.ModelBasedState | stam.SppState)


def _is_descended(variable: Variable) -> bool:
    """Float8 training has variables that take their gradient as their new value."""
    return not getattr(variable, "overwrite_with_gradient", False)


def _described(transform: optax.GradientTransformation) -> dict[str, object] | None:
    """The call that made a transform, if it can be written as data."""
    if (recipe := recipe_of(transform)) is None:
        return None
    arguments = dict(recipe.arguments)
    if arguments.get("mu_dtype") is not None:
        arguments["mu_dtype"] = np.dtype(cast(DTypeLike, arguments["mu_dtype"])).name
    plain = None | bool | int | float | str | np.number | keras.optimizers.schedules.LearningRateSchedule
    if not all(isinstance(value, plain) for value in arguments.values()):
        return None
    return {"factory": recipe.factory, "arguments": keras.saving.serialize_keras_object(arguments)}

"""A model's published tensors, by name."""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Tensors under PyTorch's dotted names. `checkpoint / "layer"` is the part of it below that name."""

    tensors: Mapping[str, np.ndarray]
    prefix: str = ""

    def __truediv__(self, name: str) -> "Checkpoint":
        return Checkpoint(self.tensors, f"{self.prefix}{name}.")

    def tensor(self, name: str, *shape: int) -> Array:
        """In float32. Raises ValueError unless it is there, finite and of this shape."""
        name = self.prefix + name
        if name not in self.tensors:
            raise ValueError(f"it has no tensor {name}")
        tensor = self.tensors[name]
        if tensor.shape != shape:
            raise ValueError(f"expected {name} of shape {shape}, found {tensor.shape}")
        if not np.isfinite(tensor).all():
            raise ValueError(f"{name} is not finite")
        return jnp.asarray(tensor, jnp.float32)

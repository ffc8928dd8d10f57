"""A data file as a task for the runner."""

import itertools
import math
import re

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from stam_bench.errors import BenchError
from stam_models import CNN, MLP
from stam_tasks.data.user.encoding import Encoded
from stam_tasks.examples import Split, Stored
from stam_tasks.sampling import sampler_for
from stam_tasks.supervised import Supervised
from stam_tasks.task import Architecture, Batch, Scalar, Step, prediction_losses

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS, _MOST_WEIGHTS = 20, 200, 2000, 20_000_000
_WIDTHS = {"linear": "", "mlp": "64,64"}


class TableTask(Supervised):
    """It also scores how sure the gain over a constant is, by its standard error over the validation rows."""

    def evaluate(self, model: PyTree, data: PyTree, part: Step) -> dict[str, Scalar]:
        split = self.split(data)
        inputs, targets = self.select(split.test or split.train, slice(None))
        outputs = model(inputs)
        gains = _constant_losses(targets, outputs.shape[-1]) - prediction_losses(outputs, targets).ravel()
        return super().evaluate(model, data, part) | {"gain_error": gains.std(ddof=1) / len(gains) ** 0.5}


def _constant_losses(targets: Array, classes: int) -> Array:
    """Of the best constant for these very rows, so that no model gains merely by guessing their mean."""
    if jnp.issubdtype(targets.dtype, jnp.integer):
        return -jnp.log(jnp.bincount(targets, length=classes).astype(float) / len(targets))[targets]
    return ((targets - targets.mean()) ** 2).mean(-1)


def constant_scores(encoded: Encoded) -> tuple[float, float | None]:
    """The validation loss and, for classes, the accuracy."""
    split = encoded.examples.split
    targets = (split.test or split.train).targets
    loss = float(_constant_losses(jnp.asarray(targets), encoded.outputs).mean())
    return loss, float(np.bincount(targets).max() / len(targets)) if encoded.outputs > 1 else None


def usual_steps(encoded: Encoded, batch_size: int) -> int:
    return min(max(_EPOCHS * len(encoded.examples.split.train.inputs) // batch_size, _FEWEST_STEPS), _MOST_STEPS)


def as_task(encoded: Encoded, model: str, steps: int, batch_size: int) -> tuple[TableTask, list[str]]:
    """The task, and what was done to make it."""
    examples, (rows, *shape) = encoded.examples, encoded.examples.split.train.inputs.shape
    model = model.lower().replace(" ", "")
    if model == "cnn":
        if len(shape) not in (2, 3) or shape[0] != shape[1] or shape[0] % 4:
            raise BenchError(f"--model cnn needs square images, channels last, of a side that 4 divides; got {shape}.")
        parts = (
            Batch(part.inputs.reshape(len(part.inputs), *shape[:2], -1), part.targets)
            for part in examples.split
            if part
        )
        examples, note = Stored(Split(*parts)), "A CNN of 32 and 64 channels"
        architecture = Architecture(CNN, (shape[0], math.prod(shape[2:]), encoded.outputs))
    elif model in _WIDTHS or re.fullmatch(r"mlp:[1-9]\d*(,[1-9]\d*){0,63}", model):
        sizes = (math.prod(shape), *map(int, re.findall(r"\d+", _WIDTHS.get(model, model))), encoded.outputs)
        if sum(map(math.prod, itertools.pairwise(sizes))) > _MOST_WEIGHTS:
            raise BenchError(f"--model {model} passes the limit of {_MOST_WEIGHTS:,} weights. Write a Problem for it.")
        architecture = Architecture(MLP, sizes)
        note = f"{'A ReLU MLP' if len(sizes) > 2 else 'A linear model'} of {'-'.join(map(str, sizes))}"
    else:
        raise BenchError(f"There is no model {model!r}. Choose from: linear, mlp, mlp:128,64 with any widths, cnn.")
    sampler = sampler_for(batch_size, rows, steps)
    task = TableTask(architecture, steps, examples, sampler, loss_on_whole_set=True)
    return task, [*encoded.notes, f"{note}, in batches of {sampler.size}."]

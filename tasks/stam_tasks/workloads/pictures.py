"""A full fine-tune of an ImageNet ResNet-18 on CIFAR-10."""

import operator
from pathlib import Path
from types import EllipsisType

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from stam_models.pretrained.resnet import ResNet18, ResNetClassifier
from stam_tasks.data.hub import load_model
from stam_tasks.data.images import CIFAR10, load_images
from stam_tasks.sampling import Epochs
from stam_tasks.supervised import Supervised
from stam_tasks.task import Batch, Scalar, Task
from stam_tasks.workloads.fine_tuning import Pretrained, leaves_named

RESNET18 = "timm/resnet18.a1_in1k"
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLASSES, _BATCH, _TRAINING, _HELD_OUT, _EVALUATION_BATCH = 10, 32, 10_000, 2500, 50


class Pictures(Supervised):
    """Training normalises by each batch's statistics, and evaluation by their running averages."""

    side: int = 64
    """Pictures are enlarged to this. At 32, the last stage is one pixel, and 8/9 of its weights get no gradient."""

    def select(self, examples: Batch, rows: Array | slice | EllipsisType) -> Batch:
        pixels, labels = super().select(examples, rows)
        normalised = (pixels - jnp.array(_IMAGENET_MEAN)) / jnp.array(_IMAGENET_STD)
        return Batch(jax.image.resize(normalised, (len(pixels), self.side, self.side, 3), "bilinear"), labels)

    def trained_by(self, model: PyTree, player: int) -> PyTree:
        return jax.tree.map(operator.not_, leaves_named(model, ("running_mean", "running_variance")))

    def objective(self, model: PyTree, batch: Batch, player: int) -> tuple[Scalar, PyTree]:
        logits, moved = model.in_training(batch.inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets).mean(), moved


def cifar(steps: int, data_dir: Path | None, quick: bool) -> Task:
    """The first 10,000 training pictures, without augmentation; the score is on the first test pictures."""
    examples = load_images(CIFAR10, data_dir, _TRAINING, _EVALUATION_BATCH if quick else _HELD_OUT)
    return Pictures(
        Pretrained(ResNetClassifier, (load_model(ResNet18, RESNET18, data_dir), _CLASSES)),
        steps,
        examples,
        Epochs(_BATCH, seed_offset=32000),
        loss_on_whole_set=True,
        evaluation_batch=_EVALUATION_BATCH,
    )

"""LoRA on a frozen GPT-2, to model Shakespeare's language."""

from pathlib import Path

import numpy as np
from jaxtyping import PyTree

from stam_models.pretrained.gpt2 import GPT2
from stam_models.pretrained.lora import LoRA
from stam_tasks.data.hub import load_model, tokenise
from stam_tasks.data.text import read_shakespeare
from stam_tasks.language import Text
from stam_tasks.task import Task
from stam_tasks.workloads.fine_tuning import Pretrained, leaves_named

DISTILGPT2 = "distilbert/distilgpt2"
_RANK, _LENGTH, _BATCH, _HELD_OUT, _EVALUATION_BATCH = 8, 64, 4, 64, 4


class AdaptedText(Text):
    """Only the adapters train. The held-out windows are scored a few at a time, since their logits are large."""

    def trained_by(self, model: PyTree, player: int) -> PyTree:
        return leaves_named(model, ("down", "up"))

    @property
    def evaluation_parts(self) -> int:
        return self.test_size // _EVALUATION_BATCH


def lora(steps: int, data_dir: Path | None, quick: bool) -> Task:
    """Adapters of rank 8 on every projection of DistilGPT2's attention and feed-forward layers."""
    text = read_shakespeare(data_dir)
    base = load_model(GPT2, DISTILGPT2, data_dir)
    (tokens,) = tokenise([text], DISTILGPT2, len(base.tokens), data_dir)
    return AdaptedText(
        Pretrained(LoRA, (base, _RANK)),
        steps,
        np.array(tokens, np.int32),
        _LENGTH,
        _BATCH,
        test_size=_EVALUATION_BATCH if quick else _HELD_OUT,
    )

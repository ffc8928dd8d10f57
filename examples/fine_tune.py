"""Fine-tune all of DistilGPT2 on Python's language reference, with no rate. It needs the extra [pretrained]."""

from pydoc_data.topics import topics

import equinox as eqx
import jax
import numpy as np
import optax
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import stam
from stam_models.pretrained import GPT2, Checkpoint

NAME, BATCH, LENGTH = "distilbert/distilgpt2", 4, 64


@jax.jit
def loss(model, windows):
    return optax.softmax_cross_entropy_with_integer_labels(model(windows[:, :-1]), windows[:, 1:]).mean()


def fine_tune(optimizer, steps):
    """The held-out loss before and after."""
    model = GPT2(Checkpoint(load_file(hf_hub_download(NAME, "model.safetensors"))))
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json")).compile()
    text = "\n".join(dict.fromkeys(" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")))
    tokens = np.array(tokenizer.encode(text).ids, np.int32)
    windows = tokens[: len(tokens) // LENGTH * LENGTH].reshape(-1, LENGTH)
    batches = np.random.default_rng(0).permutation(windows)[: (8 + steps) * BATCH].reshape(-1, BATCH, LENGTH)

    @jax.jit(donate_argnums=(0, 1))
    def step(model, state, batch):
        updates, state = optimizer.update(jax.grad(loss)(model, batch), state, model)
        return eqx.apply_updates(model, updates), state

    before, state = np.mean([loss(model, batch) for batch in batches[:8]]), optimizer.init(model)
    for batch in batches[8:]:
        model, state = step(model, state, batch)
    return before, np.mean([loss(model, batch) for batch in batches[:8]])


if __name__ == "__main__":
    before, after = fine_tune(stam.stam_auto(total_steps=60), steps=60)
    print(f"held-out loss {before:.3f} -> {after:.3f}")

"""Pretrained weights and tokenizers: from the user's folder, or by name from Hugging Face."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax

from stam_models.pretrained import Checkpoint
from stam_tasks.data.files import DataError, find, reading


@contextlib.contextmanager
def _needing_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise DataError(
            f"Pretrained models need {error.name}, which is not installed. "
            "Install the `pretrained` extra: pip install '.[pretrained]' in a checkout of stam-jax."
        ) from None


def locate_model_file(repository: str, name: str, data_dir: Path | None) -> Path:
    """A file of the model `owner/model`, from a folder of either name in `data_dir`, or else Hugging Face's client."""
    if data_dir and (path := find(data_dir, f"{repository}/{name}", f"{repository.partition('/')[2]}/{name}")):
        return path
    with _needing_extra():
        from huggingface_hub import hf_hub_download
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the client lets its HTTP library's errors through, and that library varies by release
        where = f"put it in {data_dir / repository}" if data_dir else f"put it in DIR/{repository}, with --data-dir DIR"
        raise DataError(
            f"{name} of {repository} could not be downloaded ({type(error).__name__}). "
            f"Get it from that model's page on Hugging Face and {where}. "
            "A text model needs both model.safetensors and tokenizer.json."
        ) from None


def load_model[Model](build: Callable[[Checkpoint], Model], repository: str, data_dir: Path | None) -> Model:
    """A model with its published weights. They are NumPy arrays, so that a task can be pickled and described."""
    with _needing_extra():
        from safetensors import SafetensorError
        from safetensors.numpy import load_file
    path = locate_model_file(repository, "model.safetensors", data_dir)
    with reading(path):
        try:
            tensors = load_file(path)
        except (SafetensorError, TypeError) as error:  # TypeError is for a type that NumPy lacks
            raise ValueError(error) from None
        return jax.device_get(build(Checkpoint(tensors)))


def tokenise(texts: Sequence[str], repository: str, vocabulary: int, data_dir: Path | None) -> list[list[int]]:
    """Each text whole, between the special tokens that the model expects, if any."""
    with _needing_extra():
        from tokenizers import Tokenizer
    path = locate_model_file(repository, "tokenizer.json", data_dir)
    with reading(path):
        settings = Tokenizer.from_file(path)
        settings.padding = settings.truncation = None
        tokenizer = settings.compile()
        if (size := tokenizer.get_vocab_size()) != vocabulary:
            raise ValueError(f"expected a vocabulary of {vocabulary:,} tokens, found {size:,}")
    return [tokenizer.encode(text).ids for text in texts]

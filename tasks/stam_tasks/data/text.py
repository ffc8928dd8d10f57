"""Tiny Shakespeare, as text, characters or speeches."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from stam_tasks.data.files import Source, find, locate, reading

SHAKESPEARE = Source(
    "shakespeare",
    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/",
    {"input.txt": "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"},
)
CHARACTERS, _LENGTH = 65, 1_115_394


class Speech(NamedTuple):
    speaker: str
    words: str


def read_shakespeare(data_dir: Path | None) -> str:
    local = data_dir and find(data_dir, "tinyshakespeare.txt")
    path = local or locate(SHAKESPEARE, "input.txt", data_dir, ", or put it beside that folder as tinyshakespeare.txt")
    with reading(path):
        text = path.read_text(encoding="utf-8-sig").strip() + "\n"
        length, kinds = len(text.encode()), len(set(text.encode()))
        if (length, kinds) != (_LENGTH, CHARACTERS):
            raise ValueError(f"expected {_LENGTH:,} characters of {CHARACTERS} kinds, found {length:,} of {kinds}")
    return text


def load_shakespeare(data_dir: Path | None) -> np.ndarray:
    """The text as indices into its sorted alphabet."""
    characters = np.frombuffer(read_shakespeare(data_dir).encode(), np.uint8)
    return np.unique(characters, return_inverse=True)[1].astype(np.int32)


def speeches(text: str) -> list[Speech]:
    """The paragraphs that have a line `NAME:` and then some words."""
    paragraphs = (paragraph.strip().partition("\n") for paragraph in text.split("\n\n"))
    return [Speech(heading[:-1], words) for heading, _, words in paragraphs if heading.endswith(":") and words]

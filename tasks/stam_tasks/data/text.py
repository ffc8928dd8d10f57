"""Tiny Shakespeare, as characters."""

from pathlib import Path

import numpy as np

from stam_tasks.data.files import Source, find, locate, reading

SHAKESPEARE = Source(
    "shakespeare",
    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/",
    {"input.txt": "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"},
)
CHARACTERS, _LENGTH = 65, 1_115_394


def load_shakespeare(data_dir: Path | None) -> np.ndarray:
    """The text as indices into its sorted alphabet."""
    local = data_dir and find(data_dir, "tinyshakespeare.txt")
    path = local or locate(SHAKESPEARE, "input.txt", data_dir, ", or put it beside that folder as tinyshakespeare.txt")
    with reading(path):
        text = path.read_text(encoding="utf-8-sig").strip() + "\n"
        alphabet, tokens = np.unique(np.frombuffer(text.encode(), np.uint8), return_inverse=True)
        if (len(tokens), len(alphabet)) != (_LENGTH, CHARACTERS):
            raise ValueError(
                f"expected {_LENGTH:,} characters of {CHARACTERS} kinds, found {len(tokens):,} of {len(alphabet)}"
            )
    return tokens.astype(np.int32)

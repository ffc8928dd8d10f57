"""A full fine-tune of a BERT encoder, to tell who speaks a line of Shakespeare."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stam_models.pretrained.bert import PADDING, Bert, BertClassifier
from stam_tasks.data.hub import load_model, tokenise
from stam_tasks.data.text import read_shakespeare, speeches
from stam_tasks.examples import Split, Stored
from stam_tasks.sampling import Epochs
from stam_tasks.supervised import Supervised
from stam_tasks.task import Batch, Task
from stam_tasks.workloads.fine_tuning import Pretrained

E5_SMALL = "intfloat/e5-small-v2"
_SPEAKERS, _LENGTH, _BATCH, _HELD_OUT, _EVALUATION_BATCH = 10, 32, 12, 384, 24


def speakers(steps: int, data_dir: Path | None, quick: bool) -> Task:
    """Which of the ten most frequent speakers a speech is by, from its first tokens."""
    everything = speeches(read_shakespeare(data_dir))
    counts = collections.Counter(speech.speaker for speech in everything)
    names = [name for name, _ in counts.most_common(_SPEAKERS)]
    chosen = [speech for speech in everything if speech.speaker in names]
    body = load_model(Bert, E5_SMALL, data_dir)
    texts = tokenise([speech.words for speech in chosen], E5_SMALL, len(body.tokens), data_dir)
    inputs, labels = _distinct_openings(texts, [names.index(speech.speaker) for speech in chosen])
    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [_HELD_OUT])
    test = test[:_EVALUATION_BATCH] if quick else test
    return Supervised(
        Pretrained(BertClassifier, (body, _SPEAKERS)),
        steps,
        Stored(Split(Batch(inputs[train], labels[train]), Batch(inputs[test], labels[test]))),
        Epochs(_BATCH, seed_offset=31000),
        loss_on_whole_set=True,
        evaluation_batch=_EVALUATION_BATCH,
    )


def _distinct_openings(texts: Sequence[list[int]], labels: Sequence[int]) -> Batch:
    """Texts cut or padded to one length. A repeated one is kept once, so that none is on both sides of a split."""
    openings = np.full((len(texts), _LENGTH), PADDING, np.int32)
    for opening, (*words, separator) in zip(openings, texts, strict=True):
        kept = [*words[: _LENGTH - 1], separator]
        opening[: len(kept)] = kept
    distinct, rows = np.unique(openings, axis=0, return_index=True)
    return Batch(distinct, np.array(labels, np.int32)[rows])

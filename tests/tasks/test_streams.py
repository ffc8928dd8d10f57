import jax.numpy as jnp
import numpy as np
import pytest

from stam_models import Linear
from stam_tasks.drift import NoiseBursts, PermutedLabels, RotatingInputs
from stam_tasks.examples import Split, Stored
from stam_tasks.language import Counting
from stam_tasks.noise_jump import NoiseJump
from stam_tasks.sampling import Epochs
from stam_tasks.task import Architecture, Batch

ARCHITECTURE, SEED = Architecture(Linear, (1, 1)), jnp.int32(0)
# Each image's first pixel is its label.
IMAGES = (np.arange(10)[:, None, None] + np.arange(16).reshape(4, 4) / 16).astype(np.float32)
EXAMPLES = Stored(Split(Batch(IMAGES, np.arange(10, dtype=np.int32))))


def batches(task, *steps):
    data = task.data(SEED)
    return [task.batch(data, jnp.int32(step)) for step in steps]


def stream(kind, transition=10):
    return kind(ARCHITECTURE, 120, EXAMPLES, period=40, transition=transition, batch_size=200)


def relabelling(batch):
    return sorted(set(zip(batch.inputs[:, 0, 0].astype(int).tolist(), batch.targets.tolist(), strict=True)))


def test_labels_are_permuted_at_each_period_and_only_then():
    first, last, following = map(relabelling, batches(stream(PermutedLabels), 0, 39, 40))
    assert first == last != following
    assert sorted(label for _, label in following) == list(range(10))


def test_inputs_turn_a_quarter_gradually():
    still, turning, turned = batches(stream(RotatingInputs), 39, 45, 50)
    np.testing.assert_allclose(still.inputs, IMAGES[still.targets], atol=1e-4)
    np.testing.assert_allclose(turned.inputs, np.rot90(IMAGES[turned.targets], -1, (1, 2)), atol=1e-4)
    assert min(np.abs(turning.inputs - np.rot90(IMAGES[turning.targets], k, (1, 2))).max() for k in (0, -1)) > 0.1


def test_labels_are_noisy_during_a_burst_alone():
    wrong = [np.mean(b.targets != b.inputs[:, 0, 0]) for b in batches(stream(NoiseBursts), 0, 39, 40, 49, 50)]
    assert [share > 0.6 if share else None for share in wrong] == [None, None, True, True, None]


def test_recovery_counts_from_the_end_of_a_change_and_is_capped():
    losses = np.zeros(120)
    losses[40:57] = losses[80:] = 10
    scores = stream(NoiseBursts).summarise(losses)
    assert scores["recovery_steps"] == (7 + 30) / 2
    assert scores["online_loss"] == pytest.approx(570 / 120)


def test_noise_jumps_tenfold():
    task = NoiseJump(ARCHITECTURE, 10, 4, 4, jump_step=5, batch_size=500)
    noise = [np.std(batch.targets - batch.inputs @ task.data(SEED)[0]) for batch in batches(task, 4, 5)]
    assert noise == pytest.approx([0.5, 5.0], rel=0.1)


def test_sequences_count_up_at_the_stated_rate():
    (batch,) = batches(Counting(ARCHITECTURE, 1, batch_size=500), 0)
    np.testing.assert_array_equal(batch.inputs[:, 1:], batch.targets[:, :-1])
    assert np.mean(batch.targets == (batch.inputs + 1) % 64) == pytest.approx(0.85 + 0.15 / 64, abs=0.01)


def test_an_epoch_visits_no_row_twice():
    first, second = np.asarray(Epochs(5)(SEED, 22, 8)).reshape(2, 20)
    assert len(set(first)) == len(set(second)) == 20
    assert not np.array_equal(first, second)

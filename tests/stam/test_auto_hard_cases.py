"""Small problems that stand for a kind of failure. Each runs with the defaults and without the loss."""

import itertools

import jax
import jax.numpy as jnp
import jax.random as jr
import optax
import pytest
from contract.harness import reading_the_loss
from sklearn.datasets import load_breast_cancer
from training import OPTIMISED, adam, auto, train

import stam

pytestmark = pytest.mark.lenient


def layers(*sizes, seed=1):
    pairs = enumerate(itertools.pairwise(sizes), seed)
    return [(jr.normal(jr.key(key), (a, b)) / a**0.5, jnp.zeros(b)) for key, (a, b) in pairs]


def network(params, x, activation):
    for weight, bias in params[:-1]:
        x = activation(x @ weight + bias)
    return x @ params[-1][0] + params[-1][1]


def cross_entropy(params, x, labels):
    return optax.softmax_cross_entropy_with_integer_labels(network(params, x, jax.nn.relu), labels).mean()


def test_a_recommender_leaves_its_plateau():
    ratings = jr.normal(jr.key(1), (500, 5)) @ jr.normal(jr.key(2), (5, 500)) / 5**0.5

    def loss(tables, key, _):
        user, item = jr.randint(key, (2, 128), 0, 500)
        return jnp.mean(((tables[0][user] * tables[1][item]).sum(-1) - ratings[user, item]) ** 2)

    start = list(0.1 * jr.normal(jr.key(3), (2, 500, 12)))
    ours, theirs = (train(loss, start, 1500, make)[1][-50:].mean() for make in (auto, adam(0.03)))
    assert ours <= theirs < 0.01


def fit_a_small_table(steps, make=auto):
    x, y = load_breast_cancer(return_X_y=True)
    x, y = jnp.float32((x - x.mean(0)) / x.std(0)), jnp.asarray(y)

    def loss(params, key, _):
        rows = jr.randint(key, (32,), 0, 450)
        return cross_entropy(params, x[rows], y[rows])

    params, losses = train(loss, layers(30, 32, 32, 2), steps, make)
    return params, losses, cross_entropy(params, x[450:], y[450:])


def test_weights_stay_small_long_after_the_data_is_fitted():
    params, losses, _ = fit_a_small_table(10_000)
    assert optax.tree.norm(params) < 200
    assert losses[1000:].reshape(-1, 100).mean(1).max() < 0.05


def test_many_epochs_of_a_small_table_generalise_as_under_adam():
    assert fit_a_small_table(1000)[2] < 1.5 * fit_a_small_table(1000, adam(1e-3))[2]


def test_full_batches_of_noisy_labels_do_not_make_a_classifier_certain():
    x = jr.normal(jr.key(1), (1200, 8))
    labels = (2 * x @ jr.normal(jr.key(2), (8, 2)) + jr.gumbel(jr.key(3), (1200, 2))).argmax(1)
    params, losses = train(lambda params, *_: cross_entropy(params, x[:200], labels[:200]), layers(8, 32, 2), 1000)
    assert 1e-4 < losses[-1] < 0.1
    assert cross_entropy(params, x[200:], labels[200:]) < jnp.log(2)  # what a coin would lose


@pytest.mark.parametrize("steps", [300, 3000])
def test_a_matrix_without_noise_is_fitted_exactly(steps):
    x, truth = jr.normal(jr.key(1), (256, 16)), 5 * jr.normal(jr.key(2), (16, 8))
    _, losses = train(lambda weights, *_: jnp.mean((x @ (weights - truth)) ** 2), jnp.zeros((16, 8)), steps)
    assert losses[-1] < 1e-8 * losses[0]


def test_one_batch_with_a_huge_loss_does_not_spoil_an_exact_fit():
    truth = 100 * jr.normal(jr.key(2), (16, 8))

    def loss(weights, key, step):
        return jnp.where(step == 20, 1e4, 1) * jnp.mean((jr.normal(key, (64, 16)) @ (weights - truth)) ** 2)

    _, losses = train(loss, jnp.zeros((16, 8)), 1000)
    assert losses[-1] < 1e-5 * losses[0]


def test_a_fresh_head_on_a_trained_body_can_grow_a_hundredfold():
    body = jr.normal(jr.key(1), (32, 32)) @ (jr.normal(jr.key(2), (32, 32)) * 0.8 ** jnp.arange(32)[:, None]) / 10
    truth = 30 * jr.normal(jr.key(3), (32, 16))

    def loss(params, key, _):
        x = jr.normal(key, (64, 32))
        return jnp.mean((jnp.tanh(x @ params[0]) @ params[1] - jnp.tanh(x @ body) @ truth) ** 2)

    _, losses = train(loss, [body, layers(32, 16)[0][0]], 1000)
    assert losses[-1] < 1e-3 * losses[0]


def test_weights_in_front_of_a_normalisation_do_not_run_away():
    first, second = jr.normal(jr.key(1), (2, 4, 1))

    def loss(weights, key, step):
        x = jr.normal(key, (32, 4))
        target = jnp.tanh(x @ (first * jnp.cos(step / 50) + second * jnp.sin(step / 50)))
        return jnp.mean((jnp.tanh(jax.nn.standardize(x @ weights[0])) @ weights[1] - target) ** 2)

    weights, _ = train(loss, [weight for weight, _ in layers(4, 8, 1, seed=5)], 30_000)
    assert jnp.abs(weights[0]).max() < 200


def test_a_gain_that_the_loss_is_blind_to_does_not_run_away():
    def loss(params, key, _):
        x = jr.normal(key, (16, 4))
        hidden = jax.nn.standardize(jax.nn.relu(jax.nn.standardize(x @ params[0]) * params[1]) @ params[2])
        return jnp.mean((hidden @ params[3] - jnp.tanh(3 * x[:, :2])) ** 2)

    def largest_gain(seed):
        first, second, head = (jr.normal(jr.key(seed + at), shape) / shape[0] ** 0.5 for at, shape in enumerate(shapes))
        return jnp.abs(train(loss, [first, jnp.ones(8), second, head], 10_000)[0][1]).max()

    shapes = (4, 8), (8, 8), (8, 2)
    assert jax.vmap(largest_gain)(jnp.array([1, 5, 9])).max() < 1e4


def test_a_gan_keeps_its_modes():
    angles, optimizer = 2 * jnp.pi * jnp.arange(8) / 8, auto(2000)
    modes = 2 * jnp.stack([jnp.sin(angles), jnp.cos(angles)], 1)

    def network(params, x, leak):
        for weight, bias in params[:-1]:
            x = jax.nn.leaky_relu(x @ weight + bias, leak)
        return x @ params[-1][0] + params[-1][1]

    def loss(own, other, key, is_critic):
        (critic, generator), keys = (own, other) if is_critic else (other, own), jr.split(key, 3)
        fakes = network(critic, network(generator, jr.normal(keys[0], (64, 8)), 0), 0.2)
        reals = network(critic, jr.choice(keys[1], modes, (64,)) + 0.1 * jr.normal(keys[2], (64, 2)), 0.2)
        return jnp.mean(jax.nn.softplus(fakes) + jax.nn.softplus(-reals) if is_critic else jax.nn.softplus(-fakes))

    def move(player, other, key, is_critic):
        updates, state = optimizer.update(jax.grad(loss)(player[0], other[0], key, is_critic), player[1], player[0])
        return optax.apply_updates(player[0], updates), state

    def step(players, keys):
        critic = move(*players, keys[0], True)
        return (critic, move(players[1], critic, keys[1], False)), None

    @jax.jit(compiler_options=OPTIMISED)
    def kept(start, key):
        players = tuple((params, optimizer.init(params)) for params in start)
        generator = jax.lax.scan(step, players, jr.split(key, (2000, 2)))[0][1][0]
        samples = network(generator, jr.normal(key, (4000, 8)), 0)
        return jnp.sum(jnp.mean(jnp.linalg.norm(samples[:, None] - modes, axis=-1) < 0.3, 0) > 0.02)

    starts = {seed: (layers(2, 64, 64, 1, seed=seed), layers(8, 64, 64, 2, seed=seed + 3)) for seed in range(7, 87, 10)}
    assert sum(kept(start, jr.key(seed)) for seed, start in starts.items()) >= len(starts) * 4.5  # of 8 modes


def test_a_deviation_near_zero_is_found_from_within_its_domain():
    data = 0.5 + 0.01 * jr.normal(jr.key(1), (500,))
    start = [jnp.float32(0.45), jnp.float32(0.1)]
    (_, deviation), _ = train(lambda p, *_: jnp.mean(((data - p[0]) / p[1]) ** 2) / 2 + jnp.log(p[1]), start, 1000)
    assert deviation == pytest.approx(float(data.std()), rel=1e-3)


@pytest.mark.parametrize(("height", "together"), [(1.0, False), (1e-5, False), (1.0, True)])
def test_parameters_whose_size_says_nothing_of_how_far_to_move(height, together):
    grid = 656 + jnp.linspace(-5, 5, 200)

    def curve(p):
        return p[0] * jnp.exp(-0.5 * ((grid - p[1]) / jnp.exp(p[2])) ** 2)

    start, truth = jnp.array([height, 656, -0.5]), curve([2 * height, 656.3, -0.7])
    found, _ = train(lambda p, *_: jnp.mean((curve(p) - truth) ** 2), start if together else list(start), 1000)
    assert found[1] == pytest.approx(656.3, abs=0.01)


@pytest.mark.parametrize("light", [False, True])
def test_an_element_whose_gradient_is_always_zero_never_moves(light):
    keep, x = jnp.tri(8), jr.normal(jr.key(1), (256, 8)) @ (jnp.eye(8) + 0.5 * jr.normal(jr.key(2), (8, 8)))
    weights, losses = train(
        lambda w, *_: jnp.mean((x @ (keep * (w - 1))) ** 2),
        jnp.full((8, 8), 0.3),
        300,
        lambda steps: stam.stam_auto(total_steps=steps, light=light),
    )
    assert jnp.all(weights[keep == 0] == 0.3) and losses[-1] < 1e-2 * losses[0]


def test_an_element_that_is_frozen_in_the_middle_of_a_run_comes_to_rest():
    optimizer, keep = auto(400), jnp.tri(8)

    def step(carry, count):
        noise = jr.normal(jr.fold_in(jr.key(0), count), (8, 8)) @ (jnp.eye(8) + 0.5)
        updates, state = optimizer.update(jnp.where(count < 100, 1, keep) * noise, carry[1], carry[0])
        return (carry[0] + updates, state), carry[0]

    path = jax.lax.scan(step, (jnp.ones((8, 8)), optimizer.init(jnp.ones((8, 8)))), jnp.arange(400))[1]
    moved = jnp.abs(path[-1] - path[220])
    assert moved[keep == 0].max() < 1e-6 < moved[keep == 1].min()


@pytest.mark.parametrize("target", [0.0, 5.0])
def test_a_frozen_row_keeps_its_length_while_the_others_change_theirs(target):
    start = jr.normal(jr.key(1), (16, 8)) / 3

    def loss(weights, key, step):
        error = weights - jnp.where(step < 33, start, target) + 0.1 * jr.normal(key, start.shape)
        return jnp.sum(error.at[1].multiply(step < 33) ** 2)

    weights, _ = train(loss, start, 300)
    assert 0.5 < jnp.linalg.norm(weights[1]) / jnp.linalg.norm(start[1]) < 2


def test_a_few_small_numbers_about_zero_keep_their_own_unit():
    grid, truth = jnp.linspace(-0.05, 0.05, 400)[:, None], jnp.array([-0.03, -0.01, 0.01, 0.03])

    def lines(centres):
        return jnp.exp(-0.5 * ((grid - centres) / 0.002) ** 2).sum(1)

    found, _ = train(lambda centres, *_: jnp.mean((lines(centres) - lines(truth)) ** 2), truth + 0.0015, 500)
    assert jnp.abs(found - truth).max() < 1e-5


def test_a_matrix_without_a_gradient_does_not_make_a_vector_decay():
    def loss(params, key, _):
        return jnp.mean((params[0] - 100 - jr.t(key, 2, (4,))) ** 2)

    alone, beside = (train(loss, [jnp.zeros(4), *others], 300)[1] for others in ([], [jnp.ones((2, 2))]))
    assert jnp.allclose(beside, alone, rtol=1e-3)


def test_steps_keep_their_size_after_the_gradient_has_faded_and_jumped():
    sizes = jnp.concatenate([0.98 ** jnp.arange(600), jnp.ones(300)])
    gradients, whitening = sizes[:, None, None] * jr.normal(jr.key(1), (900, 8, 8)), stam.scale_by_whitening()
    steps = jax.lax.scan(lambda state, own: whitening.update(own, state)[::-1], whitening.init(gradients[0]), gradients)
    assert jnp.mean(steps[1][700:] ** 2) > 0.3


def test_a_stream_that_was_solved_follows_a_jump_of_its_target():
    targets = 14 * jr.normal(jr.key(1), (6, 4, 4))

    def loss(weights, key, step):
        return jnp.mean((jr.normal(key, (4,)) @ (weights - targets[step // 1000])) ** 2)

    losses = train(loss, jnp.zeros((4, 4)), 6000, lambda _: stam.stam_auto())[1].reshape(6, 1000)
    assert losses[1:, 300:].mean() < 0.01 * losses[1:, :10].mean()


def test_a_stream_that_jumps_often_stays_near_tuned_adam():
    teachers = [layers(8, 4, 2, seed=seed) for seed in (10, 20)]

    def loss(params, key, step):
        x, angle = jr.normal(key, (4, 8)), step // 50
        first, second = (network(teacher, x, jnp.tanh) for teacher in teachers)
        return jnp.mean((network(params, x, jnp.tanh) - first * jnp.cos(angle) - second * jnp.sin(angle)) ** 2)

    def online(make):
        return train(loss, layers(8, 16, 2), 4000, make)[1].mean()

    def constant(rate):
        return online(lambda _: optax.adam(rate, b1=0.5, b2=0.99))

    assert online(lambda _: stam.stam_auto()) < 1.2 * jax.vmap(constant)(jnp.geomspace(1e-3, 0.1, 9)).min()


def test_a_long_quiet_spell_does_not_leave_a_stream_slow_to_follow_a_jump():
    targets = jr.normal(jr.key(1), (6, 12)) / 12**0.5

    def loss(weights, key, step):
        draws = jr.normal(key, (16, 13))
        return jnp.mean((draws[:, :12] @ (weights - targets[step // 1000]) + 0.1 * draws[:, 12]) ** 2)

    def excess(make):
        return train(loss, jnp.zeros(12), 6000, make)[1][1000:].mean() - 0.1**2

    best = jax.vmap(lambda rate: excess(lambda _: optax.adam(rate)))(jnp.geomspace(1e-3, 0.1, 9)).min()
    assert excess(lambda _: stam.stam_auto()) < 3 * best


def test_a_positive_number_stays_so_on_a_stream_that_jumps_a_hundredfold():
    def last(seed):
        def loss(rate, key, step):
            waits = jnp.where(step // 300 % 2, 100, 1) * jr.exponential(jr.fold_in(key, seed), (16,))
            return jnp.mean(rate * waits - jnp.log(rate))

        return train(loss, jnp.ones(()), 3000, lambda _: stam.stam_auto())[0]

    assert jax.vmap(last)(jnp.arange(16)) == pytest.approx(0.01, rel=0.5)


def test_a_random_start_that_looks_trained_can_still_go_far():
    ratings = 30 * jr.uniform(jr.key(1), (40, 3)) @ jr.uniform(jr.key(2), (3, 40))

    def loss(factors, key, _):
        rows = jr.randint(key, (8,), 0, 40)
        return jnp.mean((factors[0][rows] @ factors[1].T - ratings[rows]) ** 2)

    ours, theirs = (train(loss, list(jr.uniform(jr.key(3), (2, 40, 8))), 1000, make)[1] for make in (auto, adam(0.1)))
    assert ours[-50:].mean() < max(theirs[-50:].mean(), 1e-4 * ratings.var())


@pytest.mark.parametrize("forbidden", [-1e4, -1e9, -1e30, -jnp.inf])
def test_logits_that_are_masked_out_stay_so_and_the_others_are_learnt(forbidden):
    allowed = jnp.tri(12, dtype=bool)
    truth = jax.nn.softmax(jnp.where(allowed, jr.normal(jr.key(1), (12, 12)), -jnp.inf))
    start = dict.fromkeys(("logits", "mask"), jnp.where(allowed, 0.0, forbidden).astype(jnp.float32))

    def loss(params, *_):
        return jnp.sum((jax.nn.softmax(params["logits"]) - truth) ** 2)

    end, _ = train(loss, start, 300, lambda steps: reading_the_loss(auto(steps), loss))
    assert loss(end) < 1e-4 * loss(start)
    assert (end["mask"] == start["mask"]).all() and (end["logits"][~allowed] == forbidden).all()


@pytest.mark.parametrize("forbidden", [-1e4, -1e9, -jnp.inf])
def test_a_mask_does_not_make_a_fresh_matrix_look_trained(forbidden):
    allowed, optimizer = jnp.tri(32, dtype=bool), auto(100)
    weights = jnp.where(allowed, jr.normal(jr.key(1), (32, 32)), forbidden)
    _, state = optimizer.update(jnp.where(allowed, 1.0, 0.0), optimizer.init(weights), weights)
    assert state.reach_share == 1


def test_one_batch_of_nan_is_survived():
    weights, _ = train(lambda w, _, step: jnp.sum((w * jnp.where(step == 50, jnp.nan, 1) - 1) ** 2), jnp.zeros(3), 300)
    assert weights == pytest.approx(1, abs=1e-3)


def test_forty_steps_keep_up_with_tuned_adam():
    x = jr.normal(jr.key(1), (200, 10))
    labels = (x @ jr.normal(jr.key(2), (10, 4))).argmax(1)
    ours, theirs = (
        train(lambda params, *_: cross_entropy(params, x, labels), layers(10, 4, seed=3), 40, make)[1][-1]
        for make in (auto, adam(0.5))
    )
    assert ours <= 1.02 * theirs


def test_a_hundred_thousand_steps_reach_the_floor_of_the_noise():
    truth = 3 * jr.normal(jr.key(1), (8, 2))

    def loss(weights, key, _):
        x, noise = jnp.split(jr.normal(key, (4, 10)), [8], axis=1)
        return jnp.mean((x @ (weights - truth) + noise) ** 2)

    weights, _ = train(loss, jnp.zeros((8, 2)), 100_000)
    assert jnp.mean((weights - truth) ** 2) < 10 / (4 * 100_000)  # least squares on all the data gives 1/400,000


@pytest.mark.parametrize(
    ("target", "used"),
    [
        (jnp.full((32, 32), 30.0), True),
        (10 * jnp.outer(*jr.normal(jr.key(1), (2, 32))), True),
        (10.0, jnp.zeros((32, 32), bool).at[3, 4].set(True)),
    ],
    ids=["constant", "rank one", "one element"],
)
def test_a_matrix_reaches_a_distant_target_that_lies_along_one_direction(target, used):
    _, losses = train(lambda w, *_: jnp.mean((w - target) ** 2 * used), jnp.zeros((32, 32)), 300)
    assert losses[-1] < 1e-3 * losses[0]

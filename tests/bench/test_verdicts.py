"""Verdicts follow the runs: each is shown both to hold and to fail."""

import numpy as np
import pytest

from stam_bench.analysis.aggregate import summary
from stam_bench.analysis.estimates import estimate
from stam_bench.analysis.findings import analyse
from stam_bench.analysis.verdicts import Verdict, exceeds
from stam_bench.experiments import SCORED_PHASES
from stam_bench.optimizers.registry import ALL_TWELVE, PAPER_SEVEN
from stam_bench.runs import Outcome


@pytest.fixture
def judged(tmp_path):
    def claim(words):
        return next(c for claims in analyse(tmp_path).claims.values() for c in claims if words in c.statement)

    return claim


def test_the_interval_is_students():
    assert estimate([1, 2, 3])[:3] == pytest.approx((2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-3)
    assert exceeds(estimate([5])) is Verdict.TOO_CLOSE


@pytest.mark.parametrize(
    ("lead", "verdict"),
    [
        ([0.01, 0.012, 0.011, 0.009, 0.01], Verdict.HOLDS),  # far less than the seeds differ by, so pairing decides
        ([-0.01, -0.012, -0.011, -0.009, -0.01], Verdict.FAILS),
        ([0.02, -0.01, 0.01, -0.01, 0.01], Verdict.TOO_CLOSE),
        ([0.01, 0.012, 0.011, 0.009, np.nan], Verdict.TOO_CLOSE),  # a diverged run is not dropped
    ],
)
def test_ahead_of_adamw(invent, judged, lead, verdict):
    invent(
        "phase9",
        ["stam", "adamw"],
        lambda run: 0.3 + run.seed / 10 + (lead[run.seed] if run.optimizer == "stam" else 0),
    )
    assert judged("ahead of AdamW under shift").verdict is verdict
    assert judged("most robust").verdict is Verdict.NOT_MEASURED


def test_one_omitted_rival_overturns_robustness(invent, judged):
    invent("phase10", ALL_TWELVE, lambda run: {"stam_lite": 0.6, "lion": 0.7}.get(run.optimizer, 0.5), seeds=2)
    assert judged("tuning, among the seven").verdict is Verdict.HOLDS
    assert judged("tuning, among all").verdict is Verdict.FAILS
    assert "Lion" in judged("tuning, among all").basis


def test_an_unfinished_grid_is_not_scored(invent, judged, tmp_path):
    invent("phase10", PAPER_SEVEN, lambda run: run.learning_rate + 0.0001 * (run.optimizer == "stam_lite"), seeds=3)
    path = tmp_path / "phase10/runs.csv"
    path.write_text("".join(line for line in path.read_text().splitlines(True) if "stam_lite,2,0.003" not in line))
    claim = judged("tuning, among the seven")
    assert claim.verdict is Verdict.HOLDS and "2 seeds" in claim.basis


@pytest.mark.parametrize(
    ("won", "lost", "verdict"), [(10, 2, Verdict.HOLDS), (9, 3, Verdict.FAILS), (9, 2, Verdict.NOT_MEASURED)]
)
def test_top_three(invent, judged, won, lost, verdict):
    for position, phase in enumerate(SCORED_PHASES[: won + lost]):
        ahead = PAPER_SEVEN[2 : 4 if position < won else 5]
        scores = dict.fromkeys(ahead, 0.9) | {"stam_lite": 0.8}
        invent(phase, PAPER_SEVEN, lambda run, scores=scores: scores.get(run.optimizer, 0.1), seeds=2)
    claim = judged("Top three")
    assert claim.verdict is verdict and claim.ours.startswith(f"{won} of {won + lost}")


@pytest.mark.parametrize(("after", "verdict"), [(0.75, Verdict.HOLDS), (0.85, Verdict.FAILS)])
def test_beta_falls(invent, judged, after, verdict):
    beta = np.where(np.arange(9000) < 6000, 0.8, after)
    invent("beta", ["stam"], lambda run: Outcome({"final_loss": 1}, {"beta1": beta}), seeds=2, with_tasks=True)
    assert judged("falls when noise rises").verdict is verdict


def test_drift_compares_each_optimizer_at_its_own_best(invent, judged):
    def outcome(run):
        best = run.optimizer == "adamw" and (run.learning_rate, run.b1) == (0.012, 0.5)
        loss = 0.1 if best else {"stam": 0.3, "adamw": 0.9}[run.optimizer]
        return Outcome({"final_loss": loss, "online_loss": loss, "recovery_steps": 1}, {})

    invent("drift", ["stam", "adamw"], outcome, seeds=2)
    claim = judged("tuned AdamW")
    assert claim.verdict is Verdict.FAILS and claim.ours.startswith("−0.2000")


@pytest.mark.parametrize(("sign", "verdict"), [(1, Verdict.HOLDS), (-1, Verdict.FAILS)])
def test_the_posters_claims(invent, judged, sign, verdict):
    def outcome(run):
        works = run.learning_rate < 10.0 ** (sign if run.optimizer == "sps" else 0)
        index = np.full(4, 1.0 if works == (sign > 0) else 1e4)
        return Outcome(
            {"final_loss": 0.1 if works else 5, "distance": 0.1}, {"loss": np.ones(4), "stability_index": index}
        )

    invent("vowel", ["sgd", "sps"], outcome, seeds=2)
    assert judged("SPS holds").verdict is verdict
    assert judged("Ω_T predicts").verdict is verdict


def test_ranks_use_shared_seeds_alone(invent, tmp_path):
    invent("phase3", ["stam"], lambda run: 0.51 + run.seed / 10, seeds=2)
    invent("phase3", ["adamw"], lambda run: 0.5 + run.seed / 10, seeds=5)
    assert summary(analyse(tmp_path).stored).set_index("optimizer")["rank"].to_dict() == {"stam": 1, "adamw": 2}


def test_diverging_with_everyone_is_no_top_three_finish(invent, judged):
    invent("phase3", PAPER_SEVEN, lambda run: np.nan, seeds=2)
    assert judged("Top three").ours.startswith("0 of 1")

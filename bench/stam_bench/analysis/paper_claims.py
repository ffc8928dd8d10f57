"""The paper's claims, judged on the stored runs."""

from collections.abc import Sequence

import pandas as pd

from stam_bench.analysis import streams
from stam_bench.analysis.aggregate import Stored, short_handed, top_three
from stam_bench.analysis.estimates import estimate
from stam_bench.analysis.phases import state_sizes
from stam_bench.analysis.scores import difference, scores_of
from stam_bench.analysis.verdicts import Claim, Verdict, exceeds, unmeasured
from stam_bench.experiments import SCORED_PHASES
from stam_bench.optimizers.registry import ALL_TWELVE, PAPER_SEVEN, label

_SIZE_TOLERANCE = 0.05


def paper_claims(stored: Stored) -> list[Claim]:
    stored = {name: results for name, results in stored.items() if len(results.runs)}
    robust, won = "STAMLite is the most robust to tuning", "0.6141, first"
    return [
        _top_three(stored, PAPER_SEVEN, "among the seven of its tables"),
        _top_three(stored, ALL_TWELVE, "among all its baselines"),
        _ahead(stored, f"{robust}, among the seven", won, "phase10", "stam_lite", PAPER_SEVEN),
        _ahead(stored, f"{robust}, among all", won, "phase10", "stam_lite", ALL_TWELVE),
        _ahead(
            stored,
            "STAM is ahead of AdamW under shift",
            "“significantly”; no figure",
            "phase9",
            "stam",
            ["adamw"],
        ),
        _ahead(stored, "…and of AdamW at b1 = 0.8", "not tested", "phase9", "stam", ["adamw_b08"]),
        _ahead_under_drift(stored),
        _ahead(
            stored,
            "Adaptive β₁ is ahead of fixed, in STAM",
            "STAM's figure omitted",
            "phase5e",
            "stam",
            ["stam_fixed"],
        ),
        _ahead(
            stored,
            "Adaptive β₁ is ahead of fixed, in STAMLite",
            "not tested",
            "phase5e",
            "stam_lite",
            ["stam_lite_fixed"],
        ),
        _ahead(
            stored,
            "STAMLite owes its robustness to adapting β₁",
            "not tested",
            "phase10",
            "stam_lite",
            ["stam_lite_const_beta"],
        ),
        _beta_falls(stored),
        _size(stored, "STAM's state is twice the parameters", "14.16 MB, 2×", "stam", None, 2.0),
        _size(stored, "STAMLite's state is half of STAM's", "7.08 MB, 0.5×", "stam_lite", "stam", 0.5),
        _size(stored, "STAMLite has the same footprint as AdamW", "1×", "stam_lite", "adamw", 1.0),
    ]


def _top_three(stored: Stored, field: Sequence[str], among: str) -> Claim:
    statement, claimed = f"Top three in 10 of 12 phases, {among}", 10
    count, phases = top_three(stored, field)
    missing = len(SCORED_PHASES) - phases
    if count.low >= claimed:
        verdict = Verdict.HOLDS
    elif count.high + missing < claimed:
        verdict = Verdict.FAILS
    else:
        verdict = Verdict.NOT_MEASURED if missing else Verdict.TOO_CLOSE
    ours = f"{count.mean:.0f} of {phases} [{count.low:.0f}, {count.high:.0f}]" if phases else ""
    basis = (
        f"{missing} of the scored phases are missing or incomplete"
        if missing
        else "phases 2 to 10, bootstrap over seeds"
    )
    if fewer := short_handed(stored, field):
        basis += f"; {' and '.join(fewer)} ran fewer rivals, which can only favour STAM"
    return Claim(statement, "10 of 12", ours, verdict, basis)


def _ahead(stored: Stored, statement: str, published: str, phase: str, name: str, field: Sequence[str]) -> Claim:
    """Ahead of every rival in accuracy. The figure shown is against the rival that decides it."""
    rivals = [rival for rival in field if rival != name]
    scores = scores_of(stored[phase]) if phase in stored else pd.DataFrame()
    gaps = {rival: gap for rival in rivals if (gap := difference(scores, name, rival))}
    beaten = [rival for rival, gap in gaps.items() if exceeds(gap) is Verdict.FAILS]
    if not beaten and len(gaps) < len(rivals):
        return unmeasured(
            statement,
            published,
            f"{phase} with {', '.join(n for n in (name, *rivals) if n not in scores) or name}",
        )
    rival = min(beaten, key=lambda r: gaps[r].mean) if beaten else min(gaps, key=lambda r: (gaps[r].low, gaps[r].mean))
    gap = gaps[rival]
    basis = f"{phase}: accuracy minus that of {label(rival)}; {gap.seeds} seeds"
    return Claim(statement, published, gap.text(signed=True), exceeds(gap), basis)


def _ahead_under_drift(stored: Stored) -> Claim:
    statement = "…and of tuned AdamW on streams that really change"
    scores = streams.tuned_scores(stored["drift"], "online_loss") if "drift" in stored else pd.DataFrame()
    if not (gap := difference(scores, "adamw", "stam")):
        return unmeasured(statement, "not tested", "drift")
    basis = f"drift: AdamW's online loss minus STAM's; {gap.seeds} seeds"
    return Claim(statement, "not tested", gap.text(signed=True), exceeds(gap), basis)


def _beta_falls(stored: Stored) -> Claim:
    statement, published = "β₁ falls when noise rises", "illustrated, not measured"
    around = streams.beta_around_jump(stored["beta"]) if "beta" in stored else pd.DataFrame()
    if "stam" not in around:
        return unmeasured(statement, published, "beta")
    before, after = around["stam"]
    basis = f"beta: change in STAM's settled β₁ at a tenfold jump; {len(before)} seeds"
    return Claim(
        statement,
        published,
        estimate(after - before).text(signed=True),
        exceeds(estimate(before - after)),
        basis,
    )


def _size(stored: Stored, statement: str, published: str, name: str, other: str | None, claimed: float) -> Claim:
    ratios = state_sizes(stored["phase5d"])["ratio"] if "phase5d" in stored else pd.DataFrame()
    if name not in ratios or (other and other not in ratios):
        return unmeasured(statement, published, "phase5d")
    ratio = ratios[name] / (ratios[other] if other else 1)
    verdict = Verdict.HOLDS if abs(ratio / claimed - 1) <= _SIZE_TOLERANCE else Verdict.FAILS
    return Claim(statement, published, f"{ratio:.3f}×", verdict, "phase5d: bytes counted, so exact")

"""The population's searches, its scoring on made-up runs, and small real draws."""

import math
import re
import shlex

import pandas as pd
import pytest

from stam_bench.analysis.population import population_claims, population_tables
from stam_bench.analysis.standings import Share, Standings
from stam_bench.experiments.population import population
from stam_bench.experiments.session import protocol
from stam_bench.running.bouts import Unlearnable
from stam_bench.running.programs import task_programs
from stam_bench.runs import TUNING_SEED, Outcome, Run, untuned
from stam_bench.storage import provenance
from stam_bench.storage.results import load
from stam_bench.storage.store import Store
from stam_tasks.population import Slot, kind_of, number_of
from stam_tasks.population.drawn import Drawn


def pretend(tasks, names, loss, only=None, known=()):
    """What the bouts of a draw ask for, if runs end at `loss(run)`."""
    draw, known = population(tasks=tasks), dict(known)
    while bouts := draw.bouts(draw, only or list(draw.variants), names, 2, known):
        for bout in bouts:
            own = dict(bout.known)
            while pending := bout.pending(own):
                own |= {run: {"final_loss": loss(run), "score": loss(run) + 0.01} for run in pending}
            known |= own
    return known


def bowl(run, rate=31.6):
    if run.learning_rate == 0:
        return 1.0
    far = math.log10(run.learning_rate / rate) ** 2 + abs((run.b1 or 0) - 0.95) + abs((run.b2 or 0) - 0.99)
    return 0.01 * (1 + far + abs(run.weight_decay - 0.1))


def scored(known, name):
    return {run[3:] for run in known if run.optimizer == name and run.is_scored}


def test_adamw_is_tuned_in_all_four_at_both_lengths_and_never_on_scored_seeds():
    def loss(run):
        return 7.0 if run.is_scored else bowl(run, 0.178 if run.optimizer == "adamw_twice" else 31.6)

    known = pretend(1, [], loss)
    assert scored(known, "adamw") == {(31.6, 0.1, 0.95, 0.99)}
    assert scored(known, "adamw_twice") == {(0.178, 0.1, 0.95, 0.99)}
    assert scored(known, "adam") == {(1e-3, 0.0, None, None)}


def test_a_rate_that_was_lucky_on_the_first_seeds_gives_way_to_a_steady_one():
    known = pretend(1, [], lambda run: 0.5 if run.seed > TUNING_SEED + 3 and run.learning_rate > 20 else bowl(run))
    assert scored(known, "adamw") == scored(known, "adamw_twice") == {(17.8, 0.1, 0.95, 0.99)}


def test_a_rival_gets_the_one_setting_that_is_best_over_the_tasks():
    best = {"mlp-0": 1e-3, "attention-1": 1e-2, "physics-2": 1e-1}
    known = pretend(3, ["muon"], lambda run: bowl(run, best[run.variant]))
    assert scored(known, "muon") == {(1e-2, 0.0, 0.95, None)}

    in_parts = {}
    for only in (["mlp-0"], ["attention-1", "physics-2"]):
        in_parts = pretend(3, ["muon"], lambda run: bowl(run, best[run.variant]), only, in_parts)
    assert in_parts.keys() > known.keys()


@pytest.mark.parametrize(("tuned", "untrained"), [(0.7, 50.0), (0.1, 0.11), (math.inf, 1.0)])
def test_a_task_is_refused_unless_adamw_beats_a_constant_and_the_start(tuned, untrained):
    with pytest.raises(Unlearnable):
        pretend(1, [], lambda run: tuned if run.learning_rate else untrained)


def test_shares_have_wilson_intervals():
    assert [str(Share(*own)) for own in ((0, 150), (15, 30), (0, 0))] == ["0% [0, 2]", "50% [33, 67]", ""]


def test_shares_and_verdicts_follow_the_scored_runs(tmp_path, command, monkeypatch):
    # stam_auto, AdamW, AdamW at twice the steps, plain Adam
    scores = {
        "mlp-0": (0.50, 1.0, 0.5, 2.0),
        "attention-1": (1.01, 1.0, 1.5, 2.0),
        "physics-2": (1.60, 1.0, 0.5, 2.0),
        "embeddings-3": (math.inf, 1.0, 0.5, 2.0),
        "table-5": (2.00, 1.0, 1.0, 2.0),
        "stream-6": (0.95, 1.0, None, 2.0),
        "mlp-168": (9.00, 1.0, 1.0, 2.0),
    }

    def outcome(score, distance=1.0):
        return Outcome({"final_loss": score, "score": score, "distance": distance}, {}, math.isinf(score))

    with Store.open(tmp_path / "population", protocol(population(draw=4), False)) as store:
        for task, (auto, *rivals) in scores.items():
            store.record_task(task, Slot(4, number_of(task)).task(0))
            named = zip(("adamw", "adamw_twice", "adam"), rivals, strict=True)
            runs = [(Run(task, name, 0, 1e-3), outcome(score)) for name, score in named if score]
            runs += [(untuned(task, "stam_auto"), outcome(auto, 1e3 if task == "table-5" else 1.0))]
            # Neither a tuning run nor a seed on which the rival diverged may count.
            runs += [(Run(task, "adamw", TUNING_SEED, 1e-3), outcome(1e-3))]
            runs += [(Run(task, "adamw", 1, 1e-3), outcome(math.inf))]
            store.add(runs, provenance.environment())
    results = load(tmp_path / "population")
    assert Standings(results).by_optimizer["stam_auto"]["table-5"][2:4] == (2.0, 1.0)
    assert {claim.verdict for claim in population_claims(results)} == {"not measured"}
    monkeypatch.setattr("stam_bench.analysis.population.KINDS", dict.fromkeys(map(kind_of, scores)))
    counts = [claim.ours.partition(",")[0] for claim in population_claims(results)]
    assert counts == ["3 of 7", "2 of 7", "3 of 6", "3 of 7", "2 of 7"]
    overall, _, _, worst = population_tables(results)
    assert overall.rows[0]["Fails"] == str(Share(4, 7))
    assert overall.rows[0]["Ran away"] == "1" and overall.rows[0]["Worst"] == "diverged"
    assert [row["Task"] for row in worst.rows[:3]] == ["embeddings-3", "mlp-168", "table-5"]
    assert "--draw 4 --tasks 169 --only mlp-168 " in worst.commands[1]
    status, printed = command("report", tmp_path)
    assert status == 0 and worst.commands[0] in printed and (tmp_path / "figures/population.png").exists()


def test_optimizers_with_different_tasks_are_also_compared_on_those_they_share(tmp_path):
    with Store.open(tmp_path / "population", protocol(population(), False)) as store:
        for task, score, names in (("mlp-0", 1.0, ["lion", "lamb"]), ("attention-1", 3.0, ["lion"])):
            scores = {"adamw": 1.0} | dict.fromkeys(names, score)
            runs = [
                (Run(task, name, 0, 0.1), Outcome({"score": own, "distance": 1}, {})) for name, own in scores.items()
            ]
            store.add([(run, own._replace(scores=own.scores | {"final_loss": 1})) for run, own in runs], {})
    tables = population_tables(load(tmp_path / "population"))
    assert [[row["Worst"] for row in table.rows] for table in tables] == [["1.000", "3.000"], ["1.000", "1.000"]]


SMALL = ["run", "population", "--quick", "--seeds", 1, "--only", "likelihood", "--optimizers", "stam_auto_light"]


def test_a_changed_optimizer_runs_again_beside_the_stored_rivals(command, tmp_path, monkeypatch):
    def runs_after(revision):
        monkeypatch.setattr(provenance, "revision", lambda line: revision)
        status, printed = command(*SMALL, "--out", tmp_path / "out")
        assert status == 0 and "are gone" not in printed
        return pd.read_csv(tmp_path / "out/population/runs.csv"), printed

    first, printed = runs_after("aaa")
    second, _ = runs_after("bbb")
    assert list(second["optimizer"]) == [
        *first["optimizer"].replace("stam_auto_light", "stam_auto_light@aaa"),
        SMALL[-1],
    ]
    assert set(runs_after("aaa")[0]["optimizer"]) == {*first["optimizer"], "stam_auto_light@bbb"}
    monkeypatch.setattr(provenance, "revision", lambda line: "ccc")
    assert command(*SMALL[:-1], "adamw", "--out", tmp_path / "out")[0] == 0
    assert "stam_auto_light" not in set(pd.read_csv(tmp_path / "out/population/runs.csv")["optimizer"])
    assert "draw is 0 there, and 1 now" in command(*SMALL, "--draw", 1, "--out", tmp_path / "out")[0]

    monkeypatch.chdir(tmp_path)
    line = shlex.split(re.search(r"^stam-bench (.*)$", printed, re.MULTILINE)[1])
    assert command(*line, "--seeds", 1)[0] == 0
    assert pd.read_csv(tmp_path / line[-1] / "population/runs.csv").equals(first)


def test_a_revision_follows_the_source_and_the_options(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance.stam, "__file__", str(tmp_path / "__init__.py"))
    (source := tmp_path / "_rules/rate.py").parent.mkdir()
    revisions = []
    for text, line in (("a = 1", "f()"), ("a = 2", "f()"), ("a = 2", "f(b)"), ("a = 1", "f()")):
        source.write_text(text)
        revisions.append(provenance.revision(line))
    assert len(set(revisions)) == 3 and revisions[0] == revisions[-1]


def test_an_unlearnable_task_is_drawn_again_and_leaves_no_runs(command, tmp_path, monkeypatch):
    hopeless, gradient = Slot(0, 20, quick=True).task(0).world, Drawn.disturb

    def frozen(task, grads, data, step):
        return tuple(own * (task.world != hopeless) for own in gradient(task, grads, data, step))

    monkeypatch.setattr(Drawn, "disturb", frozen)
    task_programs.cache_clear()
    assert command(*SMALL[:-1], "adamw", "--out", tmp_path)[0] == 0
    results = load(tmp_path / "population")
    task_programs.cache_clear()
    (attempt,) = set(results.runs["attempt"])
    assert attempt > 0 and results.settings["tasks"]["likelihood-20"]["world"] != hopeless


def test_a_draw_runs_in_other_processes_and_leads_the_report(command, tmp_path):
    status, printed = command("run", "side-by-side", "--only", "physics,scalars", "--seeds", 1, "--out", tmp_path)
    assert status == 0 and "A curve fit" in printed
    assert command("run", "phase2", "--optimizers", "adamw", "--seeds", 1, "--out", tmp_path)[0] == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (
        page.index("<img")
        < page.index("A physics-informed net</th>")
        < page.index("<details")
        < page.index("not measured")
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["phase2", "--draw", 1], "not among the experiments"),
        (["population", "--only", "mlp-1"], "no task in population named 'mlp-1'"),
        (["workloads", "--only", "bert"], "Choose from: gpt, e5, lora, resnet18"),
    ],
)
def test_bad_choices_get_a_message(command, tmp_path, arguments, message):
    assert message in command("run", *arguments, "--out", tmp_path)[0]

import functools
import shutil
from pathlib import Path

import pytest

import stam
from stam_bench.errors import BenchError
from stam_bench.experiments import EXPERIMENTS
from stam_bench.experiments.experiment import Inputs
from stam_bench.experiments.session import protocol
from stam_bench.optimizers.contestant import Contestant
from stam_bench.storage import results
from stam_bench.storage.store import Store

PHASE = EXPERIMENTS["phase9"]


@pytest.fixture
def table(invent, tmp_path):
    invent("phase9", ["stam", "adamw"], lambda run: 0.5 + run.seed / 8, seeds=2, with_tasks=True)
    return tmp_path / "phase9/runs.csv"


def test_results_of_format_1_open_whole(tmp_path, command):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    stored = results.load(tmp_path / "phase2")
    assert stored.curves(stored.runs, "loss")[:, -1] == pytest.approx(stored.runs["final_loss"].to_numpy())
    status, printed = command("report", tmp_path)
    assert status == 0 and "0.3404" in printed


def test_a_sweep_of_format_1_gives_its_answer_and_shows_when_it_is_cut_short(tmp_path, command):
    shutil.copytree(Path(__file__).with_name("format-1-sweep"), tmp_path, dirs_exist_ok=True)
    status, printed = command("report", tmp_path)
    assert status == 0 and "optimizer = optax.sgd(0.316)" in printed and "unfinished" not in printed
    table = tmp_path / "sweep/runs.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    assert "The sweep is unfinished" in command("report", tmp_path)[1]


def test_a_later_format_is_refused(table):
    settings = table.with_name("settings.json")
    settings.write_text(settings.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(BenchError, match="format version 2"):
        results.load(table.parent)


def test_other_settings_are_refused_and_change_nothing(table):
    before = {path: path.read_bytes() for path in table.parent.glob("[rs]*")}
    other_grid = protocol(PHASE, False) | {"grid": {"learning_rate": [1.0]}}
    with pytest.raises(BenchError, match="grid is"), Store.open(table.parent, other_grid):
        pass
    with pytest.raises(BenchError, match="steps is 300"), Store.open(table.parent, protocol(PHASE, False)) as store:
        store.record_task("mixture", PHASE.variants["mixture"](Inputs(quick=True)))
    assert before == {path: path.read_bytes() for path in before}


def test_a_second_writer_is_turned_away(table):
    with (
        Store.open(table.parent, protocol(PHASE, False)),
        pytest.raises(BenchError, match="Another stam-bench"),
        Store.open(table.parent, protocol(PHASE, False)),
    ):
        pass


def test_a_row_cut_short_by_a_crash_counts_as_not_run(table):
    table.write_text(table.read_text()[:-9])
    with Store.open(table.parent, protocol(PHASE, False)) as store:
        assert len(store.done) == 3
    assert table.read_text().endswith("ok\n")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "My runs\n\n" + text.replace(",", "\t").upper(),
        lambda text: text.replace("\n", "\n,,,\n\n"),
        str.rstrip,
    ],
)
def test_a_table_that_a_spreadsheet_saved_reads_the_same(table, save):
    clean = results.load(table.parent).runs
    table.write_bytes(save(table.read_text()).encode())
    assert results.load(table.parent).runs.equals(clean)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.625", "high", "line 3 has 'high' for final_accuracy"),
        ("0.625", "", "line 3 has status ok but no final_accuracy"),
        ("adamw", "stam", "line 4 has a run that is already listed"),
        (",ok", ",fine", "line 2 has a status"),
        ("seed", "sed", "lacks the columns seed"),
    ],
)
def test_a_damaged_table_gets_the_place_and_the_cause(table, old, new, message):
    table.write_text(table.read_text().replace(old, new))
    with pytest.raises(BenchError, match=f"runs.csv .*{message}"):
        results.load(table.parent)


def test_a_changed_optimizer_is_refused(table):
    with Store.open(table.parent, protocol(PHASE, False)) as store:
        store.record_optimizer("stam", Contestant("", stam.stam))
    with pytest.raises(BenchError, match=r"b1 is 0\.9"), Store.open(table.parent, protocol(PHASE, False)) as store:
        store.record_optimizer("stam", Contestant("", functools.partial(stam.stam, b1=0.1)))


def test_a_column_of_the_users_survives_more_runs(table, invent):
    header, first, *others = table.read_text().splitlines()
    table.write_text("\n".join([header + ",note", first + ",Looks odd", *(line + "," for line in others)]))
    invent("phase9", ["lion"], lambda run: 0.5, seeds=1)
    assert results.load(table.parent).runs["note"].tolist() == ["Looks odd", "", "", "", ""]

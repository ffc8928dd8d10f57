import re
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

from stam_bench.command import jobs
from stam_bench.speed import devices


def runs_in(folder):
    return pd.read_csv(folder / "runs.csv").sort_values(["optimizer", "seed"], ignore_index=True)


def test_list_names_all_sixteen_phases(command):
    status, printed = command("list")
    assert status == 0 and len(set(re.findall(r"^phase\w+", printed, re.MULTILINE))) == 16


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "phase12"], "no experiment 'phase12'"),
        (["run", "phase2", "--optimizers", "stam,adamv"], "no optimizer 'adamv'"),
        (["run", "phase6", "--data-dir", "nowhere"], "nowhere is not one"),
        (["run", "phase11"], "holds none"),
        (["report", "."], "holds no results"),
        (["speed", "--trees", "forest"], "no tree 'forest'"),
    ],
)
def test_bad_input_gets_a_message(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in command(*arguments)[0]


def test_with_no_command_the_main_job_runs_and_is_reported(command, tmp_path, monkeypatch):
    carry_out = jobs.carry_out_and_report

    def shortened(out, quick, requests):
        """The first optimizer, seed and task of each request."""
        firsts = [
            (own, asked._replace(optimizers=(asked.optimizers or own.optimizers)[:1], variants=(*own.variants,)[:1]))
            for own, asked in requests
        ]
        carry_out(out, quick, [(own, asked._replace(seeds=1)) for own, asked in firsts])

    monkeypatch.setattr(jobs, "carry_out_and_report", shortened)
    assert command("--out", tmp_path)[0] == 0
    ran = {table.parent.name: set(runs_in(table.parent)["optimizer"]) for table in tmp_path.glob("*/runs.csv")}
    assert ran == {"side-by-side": {"adamw", "stam_auto"}, "phase5": {"stam"}, "phase9": {"stam"}, "phase10": {"stam"}}
    assert "stam_auto" in (tmp_path / "report.html").read_text("utf-8")


def test_missing_data_is_a_marked_gap_and_the_rest_runs(command, tmp_path):
    arguments = ["--quick", "--optimizers", "adamw", "--out", tmp_path / "out", "--data-dir", tmp_path]
    images, labels = np.zeros((500, 28, 28), np.uint8), np.arange(500) % 10
    np.savez(tmp_path / "mnist.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    message, printed = command("run", "phase7", "phase6", *arguments)
    assert "cifar-10-binary.tar.gz is missing" in message and str(tmp_path / "fashion-mnist") in message
    runs = runs_in(tmp_path / "out/phase6")
    assert set(runs["variant"]) == {"mnist-mlp", "mnist-cnn"} and set(runs["size"]) == {"quick"}
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "Gap in cifar10-cnn" in page and "Gap in fashion-mnist-mlp" in page
    assert "QUICK RUN" in page and "QUICK RUN" in printed
    assert "must not mix" in command("run", "phase2", "--out", tmp_path / "out")[0]


def test_a_killed_run_resumes_to_the_same_results(command, tmp_path):
    arguments = ["run", "phase2", "--optimizers", "sgd_momentum,rmsprop,stam", "--seeds", "3", "--out"]
    table = tmp_path / "killed/phase2/runs.csv"
    with subprocess.Popen([sys.executable, "-m", "stam_bench", *arguments, tmp_path / "killed"]) as process:
        while process.poll() is None and not (table.exists() and ",ok" in table.read_text()):
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    survivors = table.read_text()
    assert 0 < survivors.count(",ok") < 9
    for name in ("killed", "whole"):
        assert command(*arguments, tmp_path / name)[0] == 0
    assert table.read_text().startswith(survivors)
    assert runs_in(table.parent).equals(runs_in(tmp_path / "whole/phase2"))


def test_the_report_draws_every_figure_and_stands_alone(command, tmp_path):
    options = ["--quick", "--seeds", "1", "--out", tmp_path]
    phases = ["phase0", "phase1", "phase5c", "phase5d", "phase8", "phase9", "beta", "drift", "phase11"]
    assert command("run", *phases, "--optimizers", "stam", *options)[0] == 0
    assert command("run", "toy", "--optimizers", "sgd,spp", *options)[0] == 0
    assert command("run", "least-squares", "--optimizers", "sgd", *options)[0] == 0
    drawn = sorted(path.stem.split("-")[0] for path in tmp_path.glob("figures/*.pdf"))
    assert drawn == ["drift", *(f"figure{n}" for n in range(1, 7)), "poster1", "poster2", "poster3", "poster3"]
    assert set(pd.read_csv(tmp_path / "phase11/summary.csv")["phase"]) == {"phase5c", "phase8", "phase9"}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(target.startswith(("data:", "#")) for target in re.findall(r'(?:src|href)="([^"]*)"', page))
    toy = runs_in(tmp_path / "toy").pivot(index="learning_rate", columns="optimizer", values="final_loss")
    assert toy["spp"].is_monotonic_decreasing and toy["sgd"].iloc[-1] > 50


def test_stored_text_stays_text(command, invent, tmp_path):
    invent("phase3", ["<script>[red]x"], lambda run: 0.5, seeds=1)
    status, printed = command("report", tmp_path)
    assert status == 0 and "<script>[red]x" in printed
    assert "&lt;script&gt;" in (page := (tmp_path / "report.html").read_text("utf-8")) and "<script" not in page


def test_speed_reports_each_optimizer_beside_its_peer(command):
    status, printed = command("speed", "--trees", "table", "--parameters", 100_000, "--rounds", 1)
    states = dict(re.findall(r"^(stam|stam_lite|sps) .*\d× +(\d\.\d\d)× ", printed, re.MULTILINE))
    assert status == 0 and states == {"stam": "2.00", "stam_lite": "1.00", "sps": "0.00"}


def test_deleted_curves_are_flagged_and_then_restored(command, tmp_path):
    arguments = ["run", "toy", "--optimizers", "sgd", "--out", tmp_path]
    command(*arguments)
    whole = runs_in(tmp_path / "toy").sort_values("learning_rate", ignore_index=True)
    (lost := next(tmp_path.glob("toy/curves/*"))).unlink()
    status, printed = command("report", tmp_path)
    assert status == 0 and "curves of 1 runs are gone" in printed
    assert command(*arguments)[0] == 0 and lost.exists()
    assert runs_in(tmp_path / "toy").sort_values("learning_rate", ignore_index=True).equals(whole)


def test_an_empty_aggregate_does_not_hide_missing_data(command, tmp_path):
    message, _ = command("run", "vowel", "phase11", "--data-dir", tmp_path, "--out", tmp_path)
    assert "vowel.scale is missing" in message and "holds none" in message
    assert (tmp_path / "report.html").exists()


def test_on_many_devices_each_holds_and_computes_about_its_share():
    adamw, auto = devices.device_rows({"small": (512, 1)}, 4)
    assert (adamw["State"], adamw["Arithmetic"], adamw["Received"]) == ("2.00×", "25.0%", "0.00×")
    assert float(auto["State"][:-1]) < 2.5 and float(auto["Arithmetic"][:-1]) < 35 and float(auto["Received"][:-1]) < 1

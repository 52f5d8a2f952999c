"""Awkward studies in every format, and the names and columns that the manual documents."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from rich.cells import cell_len
from stored import number, store, store_a_study, store_seeds

import fedbench
from fedbench.store.folders import OutputFolder
from fedbench.store.records import SweepRecord

LONG = "a_label_without_any_space_" * 6
CJK = "連合学習のための畳み込みニューラルネットワーク" * 3


@pytest.fixture
def terminal(leaderboard, monkeypatch):
    """Gives the lines that a terminal of this width shows."""

    def show(width, *arguments):
        with monkeypatch.context() as patch:
            patch.setenv("FORCE_COLOR", "1")
            patch.setenv("TERM", "xterm")
            patch.setenv("COLUMNS", str(width))
            printed = leaderboard("table", *arguments)
        return re.sub(r"\x1b\[[\d;]*m", "", printed).splitlines()

    return show


def store_one_entry():
    store("net", [0.5] * 3)


def store_awkward_labels():
    for architecture in ("net", LONG, CJK):
        for index, algorithm in enumerate(("a", LONG, CJK)):
            scores = [0.85 + index / 20, 0.86 + index / 19]
            for partition in (LONG, CJK):
                store_seeds({architecture: scores}, algorithm=algorithm, partition=partition)


def store_only_failures():
    for status in ("failed", "diverged", "running"):
        for algorithm in "ab":
            store(status, [], 0, status, algorithm=algorithm)
            store(status, [0.95], 1, status, algorithm=algorithm)


def store_no_run():
    OutputFolder(Path("out")).write_sweep_record(SweepRecord(name="study", target=None))


@pytest.mark.parametrize(
    "store_runs",
    [store_a_study, store_one_entry, store_awkward_labels, store_only_failures, store_no_run],
)
def test_every_format_shows_an_awkward_study_within_its_width(leaderboard, terminal, store_runs):
    store_runs()
    for width, lines in ((80, terminal(80, "--table=all")), (120, leaderboard().splitlines())):
        assert [line for line in lines if cell_len(line) > width] == []
    entries = leaderboard("json")["entries"]
    assert len(list(csv.DictReader(io.StringIO(leaderboard("csv"))))) == len(entries)
    texts = [leaderboard(name, "--table=all") for name in ("markdown", "latex")]
    for text in (*texts, fedbench.load("out")._repr_html_()):
        assert not re.search(r"\b(nan|inf|None)\b", text)


def test_a_narrow_terminal_keeps_every_number_whole(leaderboard, terminal):
    store_a_study()
    wide = leaderboard("markdown", "--table", "entries")
    numbers = re.findall(r"\d+\.\d+ ± \d+\.\d+|[\d.]+ [kMG]B", wide)
    narrow = "\n".join(terminal(80, "--table", "entries"))
    assert len(numbers) > 20
    assert [text for text in numbers if text not in narrow] == []


def test_failed_seeds_show_in_every_format(leaderboard):
    store_a_study()
    texts = [leaderboard(name) for name in ("table", "markdown", "latex")]
    for text in (
        *texts,
        fedbench.load("out")._repr_html_(),
        leaderboard("latex", "--table=summary"),
    ):
        assert "1 of 4 diverged" in text and "1 of 4 unfinished" in text
    lost = [entry for entry in leaderboard("json")["entries"] if entry["done"] < 4]
    assert [(entry["verdict"], entry["can_win"]) for entry in lost] == [("no claim", False)] * 2


@pytest.mark.slow
def test_five_hundred_entries_fit_on_a_screen_and_none_is_lost(leaderboard):
    rng = np.random.default_rng(0)
    for row, column in np.ndindex(25, 20):
        scores = 0.4 + row / 50 + column / 250 + rng.normal(0, 0.0005, 2)
        store_seeds({f"net-{row}": scores}, algorithm=f"method-{column}")
    lines = leaderboard().splitlines()
    assert len(lines) <= 70
    assert "Best shared model: net-24 + method-19, 95.6%." in lines
    lines += leaderboard("table", "--table=all").splitlines()
    assert max(map(cell_len, lines)) <= 120
    results = fedbench.load("out")
    assert len(results._repr_html_()) < 20_000
    assert (results.table().shape, len(results.table("ranking"))) == ((25, 20), 500)
    assert len(leaderboard("json")["entries"]) == len(leaderboard("csv").splitlines()) - 1 == 500
    for name in ("markdown", "latex"):
        assert (
            len(set(re.findall(r"net-\d+ \+ method-\d+", leaderboard(name, "--table=all")))) == 500
        )


def test_an_empty_folder_is_refused(cli):
    Path("empty").mkdir()
    for command in (["leaderboard"], ["compare", "--baseline", "a"]):
        result = cli(*command, "empty")
        assert (result.exit_code, result.stdout) == (2, "")


# What the manual documents. Other tests ask for `classes`, `privacy`, `reported`, `steps`,
# `test-sample` and `unseen-client`.


@pytest.mark.slow
def test_the_headline_study_has_each_documented_table(leaderboard):
    site = ROOT / "leaderboards/cifar10-pretrained/site"
    names = (
        "score,rounds,tms,bytes,time,targets,tuning,entries,verdicts,speed-verdicts,"
        "architectures,algorithms,best-in-each,variation,claims,clients,each-client,gap"
    )
    latex = leaderboard("latex", "--table", names, "--bandwidth=10", folder=site)
    assert [name for name in names.split(",") if f"-{name}-bandwidth-10}}" not in latex] == []
    personal = leaderboard(
        "latex", "--table=client-score", folder=ROOT / "leaderboards/batchnorm-nano/site"
    )
    assert "-client-score}" in personal


def test_the_tables_of_unequal_classes_and_of_other_samples(sweep):
    arrays = dict(np.load("data.npz"))
    kept = np.flatnonzero((arrays["y_test"] == 0) | (np.arange(30) < 15))
    np.savez("data.npz", **arrays | {name: arrays[name][kept] for name in ("x_test", "y_test")})
    results = sweep(metric="accuracy", train={"rounds": 2})
    (run,) = results.runs.itertuples()
    balanced = number(results.table("balanced").iloc[0, 0])
    assert balanced == pytest.approx(100 * run.balanced_accuracy, abs=0.005)
    low, high = map(float, results.table("test-sample").iloc[0, 1].split(" to "))
    assert low < 100 * run.accuracy <= high


def test_records_have_every_documented_column(leaderboard, cli):
    store_seeds({"x": [0.8, 0.82], "y": [0.7, 0.71]})
    labels = "dataset partition architecture algorithm table score seeds verdict"
    documented = (
        f"{labels} metric score_sd score_low score_high accuracy accuracy_sd accuracy_low "
        "accuracy_high p_corrected more_seeds can_win unequal balanced_accuracy macro_f1 auroc "
        "average_precision calibration_error loss client_accuracy worst_tenth_accuracy "
        "worst_client_accuracy rounds_to_target tms parameters_sent bytes_to_target epsilon "
        "bytes_up bytes_down macs mean_activation images_per_second peak_memory reported_accuracy "
        "changed_from_reported"
    )
    columns = leaderboard("csv").splitlines()[0].split(",")
    assert set(documented.split()) <= set(columns)
    assert list(leaderboard("json")["entries"][0]) == columns
    documented = (
        f"{labels} baseline baseline_score lead lead_low lead_high sample_low sample_high "
        "rounds_verdict tms_verdict"
    )
    assert set(documented.split()) <= set(fedbench.compare("out", "x"))

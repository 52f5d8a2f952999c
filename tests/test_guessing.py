"""What guessing gives on a metric of the clients, where each client has its own model."""

import numpy as np
import pytest
from helpers import ROOT
from stored import store_seeds

import fedbench
from fedbench.store.arrays import StoredPredictions

OWN_CLASS = "Each client always guessing its own commonest class gives"
# The clients guess the classes 0, 1 and 1. The last has no test images of its own.
RECORD = {
    "classes": ["well", "sick"],
    "positive": 1,
    "test_sizes": [100, 100],
    "client_sizes": [200, 200, 200],
    "class_counts": [[160, 40], [60, 140], [20, 180]],
    "client_guess": 0.4,
}
# Client 0 owns 48 and 12 test images of the two classes, and client 1 owns 20 and 40.
LABELS = np.repeat([0, 1, 0, 1, 0, 1], [48, 12, 20, 40, 32, 48])
OWNERS = np.repeat([0, 1, -1], [60, 60, 80])


def store_entry(name, score, *, is_private=True, owners=OWNERS, **changes):
    logits = np.eye(2, dtype=np.float32)[LABELS][None]
    scores = {"accuracy": np.ones(3)}
    stored = StoredPredictions(LABELS, logits, np.ones(1, int), np.zeros(3, int), owners, scores)
    record = RECORD | {"has_private_models": is_private} | changes
    store_seeds({name: [score] * 2}, record=record, predictions=stored)


def test_an_own_model_must_beat_each_clients_own_class(leaderboard):
    store_entry("personal", 0.75)
    store_entry("shared", 0.7, is_private=False)
    page = leaderboard("markdown", "--metric", "client_accuracy", "--target", "0.6")
    assert f"{OWN_CLASS} {np.mean([48 / 60, 40 / 60, 0.9]):.2%} client accuracy." in page
    assert "cannot win on client accuracy: personal." in page
    assert "Guessing reaches the target" in page
    assert f"{OWN_CLASS} 66.67% worst" in leaderboard(
        "markdown", "--metric", "worst_client_accuracy"
    )


def test_a_chosen_target_is_above_each_clients_own_class():
    store_entry("personal", 0.8)
    assert fedbench.load("out", metric="client_accuracy").target > 0.79


def test_shared_models_can_guess_only_one_class(leaderboard):
    store_entry("shared", 0.7, is_private=False)
    page = leaderboard("markdown", "--metric", "client_accuracy")
    assert "Always guessing the commonest class gives 40.00% client accuracy." in page


def test_rounded_counts_give_no_figure(leaderboard):
    store_entry("personal", 0.75, is_rounded=True)
    assert "commonest class" not in leaderboard("markdown", "--metric", "client_accuracy")


@pytest.mark.parametrize(("owners", "guess"), [(OWNERS, "78.89"), (np.full(200, -1), "80.00")])
def test_a_site_has_the_figure_of_its_folder(cli, leaderboard, without_figures, owners, guess):
    store_entry("personal", 0.9, owners=owners)
    assert cli("publish", "out", "--site", "site").exit_code == 0
    for folder in ("out", "site"):
        page = leaderboard("markdown", "--metric", "client_accuracy", folder=folder)
        assert f"{OWN_CLASS} {guess}% client accuracy." in page


def test_four_hospitals_under_folds(leaderboard):
    site = ROOT / "leaderboards/heart-disease/site"
    page = leaderboard("markdown", folder=site)
    shown = float(page.partition(OWN_CLASS)[2].partition("%")[0]) / 100
    # These are the sizes of each hospital's larger class in UCI Heart Disease.
    assert shown == pytest.approx(np.mean([164 / 303, 188 / 294, 115 / 123, 149 / 200]), abs=0.002)


def test_the_two_worst_clients_of_folds_have_two_names():
    site = ROOT / "leaderboards/heart-disease/site"
    results = fedbench.load(site, metric="worst_client_accuracy")
    alone = results.runs[results.runs.algorithm == "local"]
    clients = results.clients.merge(alone[["run_id", "seed"]], on="run_id", suffixes=("_", ""))
    of_each_fold = clients.groupby("run_id").accuracy.min().mean()
    over_folds = clients.groupby(["seed", "client"]).accuracy.mean().groupby("seed").min().mean()
    assert of_each_fold < over_folds

    (row,) = results.table("ranking").filter(like="Alone", axis=0).to_dict("records")
    assert row["accuracy of each fold's worst client (%)"].startswith(f"{100 * of_each_fold:.2f}")
    assert row["worst client"] == f"{100 * over_folds:.2f}"
    (row,) = results.table("clients").filter(like="Alone", axis=0).to_dict("records")
    assert row["each fold's worst client"] == f"{100 * of_each_fold:.2f}"
    assert "worst client" not in row

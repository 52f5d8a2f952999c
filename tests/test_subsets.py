"""Held-out splits and subsets, what is said of a dataset, and the figures for unequal data."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_arrays
from hypothesis import given
from hypothesis import strategies as st
from oracle import as_input
from sklearn import metrics
from stand_ins import png, write_files

import fedbench
from fedbench.data.audit import findings
from fedbench.data.subsets import sample


def numbered(labels, **more):
    """Each image's pixels are its number, in two bytes."""
    pixels = np.arange(len(labels), dtype=">u2").view(np.uint8).reshape(-1, 1, 2)
    return fedbench.Dataset(pixels, labels, **more)


def numbers(pixels):
    return pixels.reshape(-1, 2).view(">u2").ravel().astype(int)


labels_of = st.lists(st.integers(3, 60), min_size=2, max_size=6).map(
    lambda sizes: np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
)


@given(labels_of, st.floats(0.1, 0.9), st.integers(0, 99))
def test_a_held_out_split_is_disjoint_complete_and_stratified(labels, fraction, seed):
    data = sample(numbered(labels), test_fraction=fraction, data_seed=seed)
    train, test = numbers(data.x_train), numbers(data.x_test)
    assert sorted([*train, *test]) == list(range(len(labels)))
    assert (labels[train].tolist(), labels[test].tolist()) == ([*data.y_train], [*data.y_test])
    found = np.bincount(data.y_test, minlength=data.num_classes)
    assert abs(found - np.bincount(labels) * len(test) / len(labels)).max() <= 1
    assert abs(len(test) - fraction * len(labels)) <= 0.5


@pytest.mark.filterwarnings("ignore:some clients")
@given(labels_of, st.integers(2, 30), st.integers(0, 99))
def test_a_group_stays_on_one_side(labels, count, seed):
    groups = np.random.default_rng(seed).permutation(np.arange(len(labels)) % count)
    data = sample(numbered(labels, group_train=groups, client_train=groups // 3), data_seed=seed)
    train, test = numbers(data.x_train), numbers(data.x_test)
    assert not {*groups[train]} & {*groups[test]}
    assert [*data.client_train, *data.client_test] == list(groups[[*train, *test]] // 3)


def test_every_group_is_as_likely_to_be_held_out():
    groups = np.repeat(np.arange(10), [100, *[2] * 9])
    data = numbered(groups % 2, group_train=groups)
    held = [np.unique(sample(data, data_seed=seed).group_test) for seed in range(500)]
    assert np.bincount(np.concatenate(held)) / 500 == pytest.approx([0.2] * 10, abs=0.06)


@given(labels_of, st.integers(1, 400), st.integers(0, 99))
def test_a_limit_is_exact_and_stratified_and_leaves_the_test_split(labels, limit, seed):
    whole = sample(numbered(labels), data_seed=seed)
    data = sample(numbered(labels), limit=limit, data_seed=seed)
    assert len({*numbers(data.x_train)} & {*numbers(whole.x_train)}) == min(
        limit, len(whole.y_train)
    )
    assert np.array_equal(data.x_test, whole.x_test)
    expected = np.bincount(whole.y_train) * len(data.y_train) / len(whole.y_train)
    assert abs(np.bincount(data.y_train, minlength=len(expected)) - expected).max() <= 1


def test_a_client_that_is_left_with_nothing_is_named():
    with pytest.warns(UserWarning, match="some clients are left with no image"):
        sample(fedbench.Dataset(**make_arrays()), limit=2)


def test_classes_are_kept_in_the_order_given():
    arrays = make_arrays()
    data = fedbench.Dataset(**arrays, classes=["a", "b", "c"])
    some = sample(data, classes=["C", "a"], test_limit=4)
    kept = arrays["y_train"] != 1
    assert (some.classes, sorted(some.y_test)) == (("c", "a"), [0, 0, 1, 1])
    assert np.array_equal(some.x_train, arrays["x_train"][kept])
    assert np.array_equal(some.y_train, arrays["y_train"][kept] == 0)
    with pytest.raises(fedbench.InputError, match="test_fraction: this dataset has its own"):
        sample(data, test_fraction=0.5)


def test_every_seed_has_one_test_split_and_the_tables_say_how_it_was_made(sweep):
    write_files("scans", {f"{n % 2}/{n}.png": png(n % 5) for n in range(20)})
    scans = {"name": "folder", "path": "scans", "partition": {"name": "iid", "clients": 2}}
    with pytest.warns(UserWarning):
        results = sweep("out", datasets=[scans], seeds=[0, 1])
    assert len({results.settings(each)["dataset"]["digest"] for each in results.runs.run_id}) == 1
    tables = Path("out/leaderboard.md").read_text("utf-8")
    assert "There was no test split, so 4 images were held out, one by one; if a patient" in tables
    assert "Identical to a training image: 4 of 4 test images, such as" in tables


def test_findings():
    arrays = make_arrays()
    assert list(findings(fedbench.Dataset(**arrays))) == []
    arrays["x_test"][5] = arrays["x_train"][9]
    arrays["x_train"][:7] //= 16
    arrays["client_test"] = np.arange(30) % 4
    arrays |= {
        "y_test": arrays["y_test"] % 2,
        "group_train": np.arange(60),
        "group_test": np.arange(58, 88),
    }
    stranger, identical, groups, untested, dark = findings(fedbench.Dataset(**arrays))
    assert identical.endswith("1 of 30 test images, such as test image 5 and training image 9.")
    assert groups == "In both the training and the test split: 2 groups."
    assert untested == "With no test image: 1 of the classes, such as '2'."
    assert dark.startswith("Nearly black: 7 of the 90")
    assert stranger.endswith("no training image: 1 client, such as '3'.")


@pytest.mark.parametrize("has_own_tests", [False, True])
@pytest.mark.parametrize("algorithm", ["fedavg", "fedbn", "central"])
def test_fairer_figures_are_scikit_learns(sweep, start, algorithm, has_own_tests):
    arrays, rng = make_arrays(), np.random.default_rng(0)
    truth = arrays["y_test"] = np.where(rng.random(30) < 0.4, 0, arrays["y_test"])
    owners = rng.integers(0, 2, 30)  # the third client has none
    np.savez("data.npz", **arrays, **({"client_test": owners} if has_own_tests else {}))
    results = sweep("out", algorithms=[algorithm], train={"rounds": 5})
    run, figures, recalls = results.runs.iloc[0], [], []
    for client in range(3):
        start.double().load_state_dict(results.weights(run.run_id, client * (algorithm == "fedbn")))
        with torch.no_grad():
            guess = start.eval()(as_input(arrays["x_test"])).argmax(1).numpy()
        mix = np.bincount(arrays["y_train"][arrays["client_train"] == client], minlength=3)
        weights = (
            owners == client if has_own_tests and client < 2 else (mix / np.bincount(truth))[truth]
        )
        own = metrics.accuracy_score(truth, guess, sample_weight=weights)
        balanced = metrics.balanced_accuracy_score(truth, guess)
        figures.append((balanced, metrics.f1_score(truth, guess, average="macro"), own))
        recalls.append(metrics.recall_score(truth, guess, average=None))
    balanced, f1, own = np.transpose(figures)
    assert (run.balanced_accuracy, run.macro_f1) == pytest.approx((balanced.mean(), f1.mean()))
    assert run.worst_client_accuracy == pytest.approx(own.min())
    assert own.min() < own.max()
    assert list(results.classes.accuracy) == pytest.approx(list(np.mean(recalls, axis=0)))
    tables = Path("out/leaderboard.md").read_text("utf-8")
    assert f"{100 * run.balanced_accuracy:.2f}" in tables.partition("Balanced accuracy")[2]

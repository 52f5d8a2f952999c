"""A spec's planned claims and ordered steps, against SciPy's paired t-test."""

import json
import re

import numpy as np
import pytest
from helpers import forbid_training
from scipy.stats import ttest_rel
from stored import number, reaching, store, store_seeds

import fedbench
from fedbench.spec.labels import WeightsLabel
from fedbench.store.folders import OutputFolder
from fedbench.store.records import SweepRecord

NEVER = [[0.1] * 20] * 3


@pytest.fixture
def judge(cli, tmp_path):
    def run(out="out", **keys):
        claim = {"claim": "c", "ahead": ["x"], "behind": ["y"]} | keys
        record = SweepRecord(name="study", target=0.9, claims=[claim])
        OutputFolder(tmp_path / out).write_sweep_record(record)
        (found,) = json.loads(cli("leaderboard", out, "--format", "json").stdout)["claims"]
        return found["verdict"], found["leads"]

    return run


def test_verdicts_are_those_of_paired_t_tests(judge):
    rng, seen = np.random.default_rng(0), set()
    for out in map(str, range(20)):
        x, y, z = rng.normal(0.5, 0.05, (3, 1)) + rng.normal(0, 0.01, (3, 3))
        tests = [ttest_rel(x + 0.02, other) for other in (y, z)]
        expected = "undecided"
        if all(each.statistic > 0 and each.pvalue < 0.05 for each in tests):
            expected = "held"
        elif any(each.statistic < 0 and each.pvalue < 0.025 for each in tests):
            expected = "failed"
        store_seeds({"x": x, "y": y, "z": z}, out=out)
        verdict, leads = judge(out, behind=["y", "z"], allowance=0.02)
        low, high = tests[0].confidence_interval()
        assert verdict == expected
        assert leads.startswith(
            f"points of accuracy: {100 * (x - y).mean():+.2f} ± {50 * (high - low):.2f} "
        )
        seen.add(verdict)
    assert len(seen) == 3


def test_the_smaller_drop_is_ahead(judge):
    store_seeds({"x": [0.5] * 3, "y": [0.9] * 3}, partition="split-1")
    store_seeds({"x": [0.4, 0.4, 0.41], "y": [0.6, 0.61, 0.6]}, partition="split-3")
    assert judge(measure="drop") == ("held", "points of accuracy: +20.00 ± 2.48 over y")


def test_a_side_has_only_the_cells_that_the_other_side_has_too(judge):
    store_seeds({"x": [0.5, 0.51, 0.5], "y": [0.6, 0.6, 0.61]}, algorithm="plain")
    store_seeds({"x": [0.99] * 3}, algorithm="strong")
    store_seeds({"x": [0.99] * 3}, algorithm="plain", partition="easy")
    assert judge() == ("failed", "points of accuracy: -10.00 ± 2.48 over y")
    assert judge(ahead=["x + strong"], behind=["y + plain"])[0] == "held"


def test_a_miss_of_the_target_never_puts_an_entry_ahead(judge):
    store_seeds({"x": reaching(3, 4, 5), "y": NEVER, "w": reaching(4, 6, 8)}, rounds=20)
    store_seeds({"z": NEVER}, rounds=20, parameters=2000)
    assert judge(measure="rounds") == ("held", "rounds: ≥ +17.0 ± 2.5 over y")
    assert judge(measure="rounds", behind=["w"]) == ("undecided", "rounds: +2.0 ± 2.5 over w")
    assert judge(measure="rounds", ahead=["y"], behind=["x", "z"]) == (
        "failed",
        "rounds: ≤ -17.0 ± 2.5 over x; unknown over z",
    )
    assert judge(measure="tms", ahead=["y"], behind=["z"])[0] == "undecided"


def test_gaps_that_are_equal_by_chance_decide_nothing(judge):
    store_seeds({"x": reaching(3, 4, 5), "y": reaching(4, 5, 6)}, rounds=20)
    assert judge(measure="rounds")[0] == judge(measure="tms")[0] == "undecided"
    by_an_image = {"x": [0.51, 0.61, 0.71], "y": [0.5, 0.6, 0.7]}
    for out, images in (("many", 10_000), ("few", 100)):
        store_seeds(by_an_image, out=out, record={"test_sizes": [images]})
    assert (judge("many")[0], judge("few")[0]) == ("held", "undecided")


def test_a_lost_seed_decides_nothing(judge):
    store_seeds({"x": [0.5, 0.6, 0.7, 0.8], "y": [0.1, 0.2, 0.3, 0.41]})
    assert judge()[0] == "held"
    store("x", [0.5], 0, "diverged")
    assert judge() == ("undecided", "points of accuracy: unknown over y")
    assert judge(ahead=["y"], behind=["x"])[0] == "undecided"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"behind": "fedprx"}, r"claims\W+0\W+behind.*did you mean"),
        ({"behind": "net"}, "'net' in that alone"),
        ({"allowance": 2}, "0.02 for 2 points"),
        ({"measure": "aurok"}, "auroc"),
        ({"measure": "time"}, r"measure\W+time needs a scenario with a clock"),
    ],
)
def test_a_claim_that_cannot_be_judged_is_refused_first(sweep, monkeypatch, keys, message):
    forbid_training(monkeypatch)
    claim = {"claim": "c", "ahead": "fedavg", "behind": "fedprox"} | keys
    with pytest.raises(fedbench.InputError, match=message):
        sweep(algorithms=["fedavg", "fedprox"], claims=[claim])


def test_a_sweep_prints_its_claims_and_its_steps_in_order(cli, spec_file):
    claim = {"claim": "Yogi wins", "ahead": "YOGI", "behind": "fedavg", "measure": "loss"}
    order = ["yogi", "fedavg", "share"]
    file = spec_file(algorithms=order, seeds=[0, 1], claims=[claim], ordered="algorithms")
    printed = cli("sweep", file, "--out", "out", "--workers", "0").stdout
    runs = fedbench.load("out").runs.groupby("algorithm")
    losses, accuracies = runs.loss.mean(), 100 * runs.accuracy.mean()
    assert re.search(rf"Yogi wins .* {re.escape(f'{losses.fedavg - losses.yogi:+.4f}')} ±", printed)
    steps = printed.partition("Each step, in order")[2].partition("─\n")[2].splitlines()[:3]
    assert [row.split()[0].casefold() for row in steps] == order
    changes = list(map(number, fedbench.load("out").table("steps").iloc[1:, 1]))
    assert changes == pytest.approx(np.diff(accuracies[order]), abs=0.006)


def test_a_label_that_is_also_a_registrys_name_means_that_entry_alone(cli, spec_file):
    def leads(label, out):
        weak, strong = ({"name": "fedprox", "mu": mu} for mu in (0.01, 5))
        file = spec_file(
            algorithms=["fedavg", weak | {"label": label}, strong | {"label": "Strong"}],
            claims=[{"claim": "c", "ahead": "fedavg", "behind": "FedProx", "measure": "loss"}],
        )
        assert cli("sweep", file, "--out", out, "--workers", "0").exit_code == 0
        (claim,) = json.loads(cli("leaderboard", out, "--format", "json").stdout)["claims"]
        return float(claim["leads"].partition(": ")[2].split()[0])

    alone, together = leads("FedProx", "alone"), leads("Weak", "together")
    losses = fedbench.load("together").runs.groupby("algorithm_label").loss.mean()
    gaps = losses[["Weak", "Strong"]] - losses["fedavg"]
    assert (alone, together) == pytest.approx((gaps["Weak"], gaps.mean()), abs=6e-5)
    assert abs(alone - together) > 1e-3


def test_a_pretrained_entry_is_named_by_its_label_in_the_spec(judge, cli):
    store_seeds({"x": [0.7, 0.71, 0.7]}, weights=WeightsLabel("in1k"))
    store_seeds({"y": [0.6, 0.6, 0.61]})
    store_seeds({"y": [0.99] * 3}, weights=WeightsLabel("in1k"))
    assert judge() == ("held", "points of accuracy: +10.00 ± 2.48 over y")
    assert judge(ahead=["X + a"], behind=["y, pretrained in1k + a"])[0] == "failed"
    table = cli("leaderboard", "out", "--only", "x", "--format", "csv").stdout
    assert ("x, pretrained" in table, "y, pretrained" in table) == (True, False)

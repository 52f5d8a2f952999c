"""The tables that say whether a difference is real, and what lies behind it."""

import pytest
from stored import store, store_seeds

import fedbench
from fedbench.spec.labels import WeightsLabel


def rows(name, only=(), metric=None):
    table = fedbench.load("out", metric=metric).table(name, only=only)
    return [list(row) for row in table.itertuples()]


@pytest.fixture
def words(leaderboard):
    """Gives the first leaderboard's answer and notes."""

    def read():
        table = leaderboard("json")["tables"][0]
        return " ".join([*table["answer"], *table["notes"]])

    return read


def seeds(name, finals, **facts):
    for seed, final in enumerate(finals):
        store(name, [0.1, 0.1, final], seed, **facts)


def test_entries_that_cannot_be_told_from_the_best_are_marked(words):
    seeds("best", [0.80, 0.82, 0.84])
    seeds("near", [0.79, 0.80, 0.84])
    seeds("far", [0.50, 0.53, 0.54])
    assert rows("score") == [
        ["best", "82.00 ± 4.97"],
        ["near", "81.00 ± 6.57 †"],
        ["far", "52.33 ± 5.17"],
    ]
    near, far = rows("verdicts")[1:]
    assert (near[2], near[4]) == ("1.00 ± 2.48", "undecided")
    assert (far[2:5], far[5]) == (["29.67 ± 1.43", "<0.001", "worse"], "")
    assert f"about {near[5]} more seeds" in words()


def test_an_entry_that_is_not_ranked_is_named_beside_the_winner(words):
    seeds("top", [0.95, 0.96])
    store("top", [0.9], 2, "running")
    seeds("won", [0.80, 0.81, 0.82])
    seeds("far", [0.50, 0.51, 0.521])
    assert "not all of their seeds are done: top." in words()
    assert words().startswith("Best shared model: won, 81.0%. Every other ranked entry is")
    assert rows("verdicts")[1][2].startswith("29.97 ±")
    assert [row[4] for row in rows("verdicts")] == ["best", "worse", "not ranked"]
    store("top", [0.9], 2, "diverged")
    assert "a seed diverged: top." in words()


def test_a_lost_seed_wins_its_architecture_no_verdict(leaderboard):
    for algorithm, fragile, steady in (("a", 0.82, 0.8), ("b", 0.82, 0.8), ("c", 0.5, 0.95)):
        seeds("fragile", [fragile, fragile + 0.01], algorithm=algorithm)
        seeds("steady", [steady, steady + 0.01], algorithm=algorithm)
    store("fragile", [], 2, "diverged", algorithm="c")
    assert list(fedbench.load("out").table("architectures").verdict) == ["no claim"] * 2
    for name in ("architectures", "algorithms", "variation"):
        assert "Left out for a lost seed: c." in leaderboard("markdown", "--table", name)


def test_unlike_seeds_make_no_claim(words):
    seeds("lucky", [0.852])
    seeds("measured", [0.84, 0.85, 0.86])
    assert "No claim is made of 1" in words()
    seeds("more", [0.8, 0.81, 0.802, 0.95, 0.96], partition="other")
    seeds("ahead", [0.83, 0.8401, 0.832], partition="other")
    assert [row[::4] for row in rows("verdicts", "other")] == [
        ["ahead", "best"],
        ["more", "worse"],  # its high mean comes from seeds that the other lacks
    ]


def test_seeds_that_tie_by_chance_do_not_make_an_interval_of_nothing():
    seeds("net", [0.85] * 3, record={"test_sizes": [50, 50]})
    assert rows("score") == [["net", "85.00 ± 1.24"]]


def test_one_seed_makes_no_claim(words):
    seeds("high", [0.9])
    seeds("low", [0.1])
    assert rows("score") == [["high", "90.00"], ["low", "10.00"]]
    with pytest.raises(fedbench.InputError, match="several seeds"):
        rows("verdicts")
    assert "One seed an entry: any difference here may be noise." in words()


def test_the_drop_from_iid_and_the_gap_to_one_client(leaderboard):
    seeds("net", [0.5, 0.6], partition="skewed")
    seeds("net", [0.4, 0.4], partition="skewed", algorithm="b", lr=1)
    seeds("net", [0.7, 0.82], partition="iid")
    seeds("net", [0.9, 0.98], partition="iid", algorithm="pool", state={"clients": 1})
    seeds("net", [1.0, 1.0], partition="iid", algorithm="b", data="other")
    assert rows("drop") == [["a", "21.00 ± 12.71"]]
    assert rows("gap", "skewed") == [["a", "39.00 ± 12.71"], ["b", "54.00 ± 50.82"]]
    assert "In 1 of these" in leaderboard("markdown", "--table", "gap", "--only", "skewed")
    scores = leaderboard("markdown", "--table", "score", "--only", "iid")
    assert ("**76.00" in scores, "**94.00" in scores) == (True, False)


def test_central_is_known_as_a_reference_by_what_it_does(sweep, leaderboard):
    sweep("out", algorithms=["fedavg", "central"])
    verdicts = fedbench.load("out").table("ranking").verdict
    assert dict(verdicts) == {"fedavg": "best", "central": "reference"}
    assert "central (not federated)" in leaderboard()


def test_pooled_data_shows_nothing_sent(leaderboard):
    store_seeds({"net": [0.95] * 2}, algorithm="fedavg")
    store_seeds({"net": [0.95] * 2}, algorithm="central", state={"clients": 1})
    results = fedbench.load("out")
    tables = {"ranking": ["TMS", "bytes"], "entries": ["TMS", "sent"], "traffic": ["up", "down"]}
    for name, costs in tables.items():
        table = results.table(name)[costs]
        assert not any(table.filter(like="central", axis=0).iloc[0])
        assert all(table.loc["fedavg"])
    entries = {entry["algorithm"]: entry for entry in leaderboard("json")["entries"]}
    costs = ["tms", "bytes_to_target", "bytes_up", "bytes_down"]
    assert [entries["central"][cost] for cost in costs] == [None] * 4
    assert [entries["fedavg"][cost] for cost in costs] == [1000, 8000, 4000, 4000]
    assert "not recorded" not in leaderboard("markdown", "--table", "all", "--bandwidth", "10")


def test_variation_and_means_use_the_whole_part_of_the_table():
    for name, level in (("low", 0.4), ("high", 0.8)):
        for algorithm in "ab":
            seeds(name, [level - 0.1, level + 0.1], algorithm=algorithm)
    seeds("high", [0.0, 0.0], algorithm="only here")
    assert rows("variation") == [
        ["architecture", "80.0%", "5.0%"],
        ["algorithm", "0.0%", "5.0%"],
        ["interaction", "0.0%", "5.0%"],
        ["seed", "20.0%", ""],
    ]
    assert [row[:2] for row in rows("architectures")] == [
        ["high", "80.00 ± 127.06"],
        ["low", "40.00 ± 127.06"],
    ]


def test_an_algorithm_that_repeats_another_counts_once(leaderboard):
    for name, level in (("low", 0.3), ("high", 0.7)):
        seeds(name, [level - 0.01, level + 0.01], algorithm="a")
        seeds(name, [level + 0.19, level + 0.21], algorithm="b")
        seeds(name, [level - 0.01, level + 0.01], algorithm="copy")
    # The effects are 20, 10 and 1 points, so their squares add up to 501.
    assert [row[1] for row in rows("variation")] == ["79.8%", "20.0%", "0.0%", "0.2%"]
    assert [row[1][:5] for row in rows("architectures")] == ["80.00", "40.00"]
    assert len(rows("algorithms")) == 3
    assert "the same scores: copy." in leaderboard("markdown", "--table", "variation")
    assert "the architecture, with 80% of the variation" in leaderboard("markdown")


@pytest.mark.parametrize(("bytes_up", "algorithms", "sizes"), [(0, 2, "1000"), (64, 3, "0, 1000")])
def test_training_alone_is_not_in_the_means_or_the_variation(
    leaderboard, bytes_up, algorithms, sizes
):
    """An algorithm that sends prototypes in place of parameters is federated, and stays."""
    for name, level in (("low", 0.4), ("high", 0.8)):
        for algorithm in "ab":
            seeds(name, [level - 0.1, level + 0.1], algorithm=algorithm)
        facts = {"record": {"parameters_sent": 0}, "state": {"bytes_up": bytes_up}}
        seeds(name, [0.1, 0.1], algorithm="own", **facts)
    assert len(rows("algorithms")) == algorithms
    assert (rows("variation")[0][1] == "80.0%") == (algorithms == 2)
    for name in ("architectures", "algorithms", "variation"):
        is_noted = "train alone: own." in leaderboard("markdown", "--table", name)
        assert is_noted == (algorithms == 2)
    assert [row[1] for row in rows("tms")] == [sizes] * 2


def test_training_alone_can_be_the_best_algorithm_on_a_clients_own_images():
    for name in ("one", "two"):
        seeds(name, [0.5, 0.6])
        seeds(name, [0.9, 0.95], algorithm="own", record={"parameters_sent": 0})
    assert [row[0] for row in rows("algorithms", metric="client_accuracy")] == ["own", "a"]


def test_the_clients_of_local_are_known_to_train_alone(sweep, leaderboard):
    sweep("out", algorithms=["fedavg", "local", "fedproto"])
    table = leaderboard("markdown", "--table", "score")
    assert (table.count("(trains alone)"), "local (trains alone)" in table) == (1, True)


def test_a_ranking_that_turns_as_the_target_moves():
    store("quick", [0.85, 0.86, 0.91], parameters=10)
    store("strong", [0.5, 0.9, 0.96], parameters=1)
    assert rows("targets")[2:] == [
        ["85%", "2 of 2", "quick", "strong", "-1.00"],
        ["90%", "2 of 2", "strong", "strong", "1.00"],
        ["95%", "1 of 2", "strong", "strong", "1.00"],
        ["100%", "0 of 2", "", "", ""],
    ]


def test_costs_stand_beside_accuracy_and_unequal_starts_are_flagged(words):
    facts = {"state": {"macs": 4_100_000_000, "environments": [{"device": "cuda"}]}}
    store("big", [0.9] * 3, parameters=25_000_000, weights=WeightsLabel("a1_in1k"), **facts)
    for name in ("small", "smaller"):
        store(name, [0.5] * 3, state={"environments": [{"device": "cpu"}]})
    assert rows("entries")[0][1:] == [
        "90.00",
        "1",
        "1",
        "25.0M",
        "25.0M",
        "4.10G",
        "600.0 MB",
        "a1_in1k",
    ]
    notes = words()
    assert "Unequal pre-training: a1_in1k for big, pretrained; scratch otherwise." in notes
    assert "Unequal devices: cuda for big" in notes


@pytest.mark.parametrize("status", ["diverged", "failed", "running"])
def test_a_table_with_nothing_done_makes_no_claim(words, status):
    for name in ("one", "two"):
        store(name, [], status=status)
    assert words().startswith("No winner")
    assert [row[1] for row in rows("entries")] == [status.replace("running", "unfinished")] * 2

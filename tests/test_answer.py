"""The answer: what to use, what it costs and how sure that is, the same in every format."""

import html
import re
from collections import Counter

import numpy as np
import pytest
from helpers import ROOT, save_hospitals
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score
from stored import number, reaching, store, store_a_study, store_seeds

import fedbench
from fedbench.spec.labels import WeightsLabel

HEADLINE = ROOT / "leaderboards/cifar10-pretrained/site"
NOISE = np.array([0.001, -0.001, 0])
SHARES = {
    "shares": ["images"],
    "description": "It sends some images.",
    "sends_plain_weights": False,
}
PRIVATE = {"has_private_models": True}


@pytest.fixture
def conclusions(leaderboard):
    """Gives each sentence of the first answer that has a topic, by that topic."""

    def read(*arguments):
        sentences = leaderboard("json", *arguments)["tables"][0]["answer"]
        return dict(sentence.split(": ", 1) for sentence in sentences if ": " in sentence)

    return read


def store_entry(algorithm, shared, own=None, architecture="net", **facts):
    for seed, noise in enumerate(NOISE):
        curves = {"client_accuracy": [(own or shared) - noise]}
        store(architecture, [shared + noise], seed, algorithm=algorithm, curves=curves, **facts)


def plain_text(text):
    return " ".join(text.replace("**", "").replace("\\", "").split())


# The conclusions.


def test_an_entry_that_shares_data_wins_beside_the_best_that_does_not(conclusions, leaderboard):
    store_entry("plain", 0.91)
    store_entry("poor", 0.5)
    assert list(conclusions()) == ["Best shared model"]
    for seed, noise in enumerate(NOISE):
        sent = {"bytes_up": [44_000]}
        store("net", [0.97 + noise], seed, algorithm="open", record=SHARES, curves=sent)
    answer = conclusions()
    assert answer["Best shared model"].startswith("open, 97.0% (shares images).")
    assert "48.0 kB sent: 6.0 times as much as plain" in answer["Best shared model"]
    assert answer["Best that shares no data"].startswith("plain, 91.0%. That is significantly")
    assert "| open (shares images) | It sends some images. |" in leaderboard("markdown")
    assert [entry["shares"] for entry in leaderboard("json")["entries"]] == ["", "", "images"]


def test_bytes_are_set_against_a_federated_entry_whatever_the_order(conclusions):
    for seed, noise in enumerate(NOISE):
        silent = {"bytes_up": [0], "bytes_down": [0]}
        store("net", [0.5], seed, algorithm="local", record={"parameters_sent": 0}, curves=silent)
        store("net", [0.91 + noise], seed, algorithm="plain")
        sent = {"bytes_up": [44_000]}
        store("net", [0.97 + noise], seed, algorithm="open", record=SHARES, curves=sent)
    assert "6.0 times as much as plain" in conclusions()["Best shared model"]


def test_a_step_that_helps_rules_out_the_step_before(conclusions):
    gains = np.array([0.013, 0.02, 0.027])  # Alone, a t-test gives p = 0.04.
    start = np.array([0.71, 0.7, 0.69])
    scores = {"poor": [0.29, 0.32, 0.29], "fair": [0.41, 0.39, 0.4]}
    scores |= {"start": start, "silu": start + gains}
    store_seeds(scores, judging={"ordered": "architectures"})
    assert fedbench.load("out").table("ranking").verdict["start"] == "undecided"
    answer = conclusions()
    assert "silu (+2.00)" in answer["Steps that help"].partition("Undecided")[0]
    assert "start" not in answer["Best shared model"]


@pytest.mark.parametrize(("own", "differs"), [(0.95, True), (0.7, False)])
def test_the_best_own_model_is_named_only_where_it_differs(conclusions, own, differs):
    store_entry("plain", 0.8)
    store_entry("personal", 0.6, own, record=PRIVATE)
    answer = conclusions()
    assert answer.pop("Best shared model").startswith("plain, 80.0%.")
    assert [text[:16] for text in answer.values()] == ["personal, 95.0%."] * differs


def test_an_entry_without_a_shared_model_is_not_called_one(conclusions):
    store_entry("open", 0.8, record=SHARES)
    store_entry("personal", 0.9, record=PRIVATE | {"has_global_model": False})
    answer = conclusions()
    assert "Best shared model" not in answer
    assert "shared model is open, 80.0% (shares images)" in answer["Best on all clients' data"]


def test_an_own_model_that_only_guesses_is_named(leaderboard):
    record = PRIVATE | {"client_guess": 0.85, "test_sizes": [500, 500]}
    store_entry("plain", 0.8, 0.9, record=record)
    store_entry("personal", 0.6, 0.84, record=record)
    assert "cannot win on client accuracy: personal." in plain_text(leaderboard())


@pytest.mark.parametrize(
    ("scores", "expected", "spans"),
    [
        # The sums of squares are as 0.3² to 0.1².
        ([[0.5, 0.6], [0.8, 0.9]], "the architecture, with 90%", ["30.0", "10.0"]),
        ([[0.5, 0.8], [0.6, 0.9]], "the algorithm, with 90%", ["10.0", "30.0"]),
        ([[0.5, 0.7], [0.7, 0.9]], "both", ["20.0", "20.0"]),
        ([[0.5, 0.9], [0.9, 0.5]], "their pairing, with 100%", ["0.0", "0.0"]),
        ([[0.5, 0.5], [0.5, 0.5]], "neither", ["0.0", "0.0"]),
    ],
)
def test_what_matters_follows_from_the_sums_of_squares(conclusions, scores, expected, spans):
    for row, column in np.ndindex(2, 2):
        store_entry("ab"[column], scores[row][column], architecture="xy"[row])
    text = conclusions()["What matters more"]
    assert text.startswith(expected)
    assert re.findall(r"\d+\.\d", text) == spans


def test_what_matters_has_no_winner_unless_every_seed_agrees(conclusions):
    architecture_effects = [0.2, 0.2, 0.2, 0.2, 0.02]
    for row, column in np.ndindex(2, 2):
        for seed, effect in enumerate(architecture_effects):
            store("xy"[row], [0.6 + row * effect + column * 0.04], seed, algorithm="ab"[column])
    assert conclusions()["What matters more"].startswith("unclear, since the seeds disagree")


def test_the_terminal_begins_with_the_question(leaderboard):
    store("net", [0.9], judging={"question": "Which [net]?"})
    assert leaderboard().split("\n")[:2] == ["", "Which [net]?"]


def test_a_cost_says_that_a_seed_missed_the_target(conclusions):
    store_seeds({"net": reaching(2, 4, 21)}, rounds=20)
    assert "round 4 (2 of 3 seeds reach it), with 32.0 kB" in conclusions()["Best shared model"]


def test_the_ablation_says_which_steps_help(conclusions):
    steps = {"start": 0.5, "silu": 0.532, "wide": 0.4, "same": 0.4, "lost": 0.9}
    for name, score in steps.items():
        store_seeds({name: score + NOISE * len(name)}, judging={"ordered": "architectures"})
    store("lost", [0.1], 0, "diverged", judging={"ordered": "architectures"})
    assert conclusions()["Steps that help"] == (
        "silu (+3.20). These hurt: wide (-13.20). Undecided: same (0.00), lost."
    )
    verdicts = fedbench.load("out").table("steps").verdict
    assert list(verdicts) == ["", "helps", "hurts", "undecided", "no claim"]


# One screen, in every format.


@pytest.mark.slow
def test_every_format_gives_the_same_answer_and_each_note_once(leaderboard):
    report = leaderboard("json", folder=HEADLINE)
    terminal = leaderboard(folder=HEADLINE)
    notebook = html.unescape(re.sub("<[^>]*>", " ", fedbench.load(HEADLINE)._repr_html_()))
    everything = leaderboard("markdown", "--table", "all", folder=HEADLINE)
    for text in map(plain_text, (terminal, notebook, everything)):
        for table in report["tables"]:
            assert all(plain_text(sentence) in text for sentence in table["answer"])
            assert {text.count(plain_text(note)) for note in table["notes"]} == {1}
        assert text.count("TMS is the parameters sent") == 1

    first = report["tables"][0]["answer"]
    assert re.match(r"Best shared model: DINOv2.* Share, 94.6% \(shares images\).* 5.8 t", first[0])
    assert re.match(r"Best that shares no data: DINOv2.* SCAFFOLD, 94.5%", first[1])
    lines = terminal.splitlines()
    assert len(lines) <= 68 * len(report["tables"])
    assert max(map(len, lines)) <= 120
    assert "fb_in1k" not in terminal.partition("Notes")[0]


def test_a_note_on_some_partitions_names_them_and_is_printed_once(leaderboard, cli):
    for partition, lr in (("one", 0.3), ("two", 0.3), ("three", 0.1)):
        store_entry("a", 0.8, partition=partition)
        store_entry("b", 0.7, partition=partition, lr=lr)
    for text in (leaderboard(), cli("compare", "out", "--baseline", "a").stdout):
        (line,) = [line for line in text.splitlines() if "Unequal train lr" in line]
        assert "d on one, d on two: " in line


def test_no_sentence_of_the_notes_stands_twice(leaderboard):
    store_a_study()
    store("net", [0.5] * 3, partition="with one seed and no target")
    lines = leaderboard("markdown", "--table", "all").splitlines()
    prose = [line for line in lines if line and not line.startswith(("|", "#", "- **"))]
    sentences = Counter(re.split(r"(?<=\.) ", " ".join(prose)))
    assert [sentence for sentence, times in sentences.items() if times > 1] == []


# Names.


def test_names_show_what_differs_and_the_rest_is_said_once(leaderboard):
    for name, depth in (("resnet", "18"), ("resnet", "50"), ("vit", "12")):
        options = {"size": "nano", "depth": depth}
        store(name, [int(depth) / 100], options=options, weights=WeightsLabel("in1k", digest=depth))
    results = fedbench.load("out")
    assert list(results.table().index) == [
        "resnet (depth=50)",
        "resnet (depth=18)",
        "vit (depth=12)",
    ]
    assert len(results.table(only="resnet (depth=50)")) == 1
    for text in (leaderboard(), results.latex(), results.latex("summary")):
        assert (text.count("size=nano"), "is pretrained" in text) == (1, True)
    assert "size=nano" in leaderboard("json")["entries"][0]["architecture"]


def test_a_single_entry_keeps_its_options(leaderboard):
    store("net", [0.5], options={"size": "nano"})
    assert "size=nano" in leaderboard()


def test_labels_that_would_shorten_to_one_text_stay_apart():
    for tag, score in (("in1k", 0.6), ("in21k", 0.7)):
        store("net", [score], weights=WeightsLabel(tag))
    store("net", [0.5])
    store("net, pretrained", [0.4])
    assert dict(fedbench.load("out").table().a) == {
        "net, pretrained in21k": "70.00",
        "net, pretrained in1k": "60.00",
        "net": "50.00",
        "net, pretrained": "40.00",
    }


def test_with_one_architecture_methods_are_rows_and_a_gridded_default_is_shown(sweep):
    results = sweep(
        algorithms=[{"name": "fedprox", "grid": {"mu": [0.01, 1]}}], train={"rounds": 1}
    )
    table = results.table()
    assert (table.index.name, list(table)) == ("algorithm", ["net"])
    assert sorted(table.index) == ["fedprox (mu=0.01)", "fedprox (mu=1.0)"]


def test_a_gridded_value_is_shown_even_if_all_entries_share_it():
    for name in "xy":
        store(name, [0.5], options={"depth": "2"}, record={"grid": {"architecture.depth": 2}})
    assert list(fedbench.load("out").table().index) == ["x (depth=2)", "y (depth=2)"]


# Targets.


def test_a_target_belongs_to_its_metric(leaderboard):
    store_seeds({"x": [[0.3, 0.2, 0.1]] * 2, "y": [[0.4, 0.3, 0.2]] * 2}, judging={"target": 0.85})
    for metric in ("calibration_error", "loss"):
        assert 0.1 <= leaderboard("json", "--metric", metric)["target"] < 0.2
        assert "85%" not in leaderboard("table", "--metric", metric, "--table", "all")
    assert leaderboard("json", "--metric", "accuracy")["target"] == 0.85


@pytest.mark.parametrize("first_seed", [21, 5])
def test_no_table_holds_nothing_but_misses(leaderboard, first_seed):
    store_seeds({"x": reaching(first_seed, 21, 21), "y": reaching(21, 21, 21)}, rounds=20)
    assert "∞" not in leaderboard()
    assert "No entry reaches 90%" in leaderboard()
    assert "Rounds to" not in leaderboard("table", "--table", "all")
    assert all(text.startswith("∞") for text in fedbench.load("out").table("rounds").a)


def test_a_logged_value_is_ranked(sweep, leaderboard):
    @fedbench.algorithm("logging")
    class Logging(fedbench.Algorithm):
        size: float = 1

        def update_server(self, server):
            server.log("server_step", self.size * server.round)
            super().update_server(server)

    sizes = {"long": 3, "short": 0.5}
    algorithms = [
        {"name": "logging", "label": label, "size": size} for label, size in sizes.items()
    ]
    sweep("out", algorithms=[*algorithms, "fedavg"], train={"rounds": 2})
    ranking = fedbench.load("out", metric="server_step").table("ranking")
    assert list(ranking.index) == ["short", "long", "fedavg"]
    assert list(map(number, ranking.iloc[:2, 0])) == [1, 6]
    assert ranking.verdict["fedavg"] == "not ranked"
    for name in ("score", "summary"):
        latex = fedbench.load("out", metric="server_step").latex(name)
        assert re.search(r"\\caption.*", latex)[0].count("lower is better") == 1
    assert "Best shared model: short" in leaderboard("table", "--metric=server_step", "--table=all")


# The summary.


def test_the_summary_has_means_ranks_and_a_verdict_over_settings(leaderboard):
    scores = {
        "ours": [0.80, 0.70, 0.60],
        "near": [0.82, 0.70, 0.55],
        "poor": [0.50, 0.41, 0.30],
        "partial": [0.99, 0.99],
    }
    for algorithm, by_setting in scores.items():
        for partition, score in zip("pqr", by_setting, strict=False):
            store_seeds({"net": score + 10 * NOISE}, algorithm=algorithm, partition=partition)
    results = fedbench.load("out")
    table = results.table("summary")
    whole = np.array(list(scores.values())[:3])
    assert list(table.index) == list(scores)
    assert table[["p", "q", "r"]][:3].map(number).to_numpy() == pytest.approx(100 * whole)
    assert list(table["mean"][:3].map(number)) == pytest.approx(100 * whole.mean(1), abs=0.005)
    ranks = rankdata(-whole, axis=0).mean(1)
    assert list(table["mean rank"][:3].map(number)) == pytest.approx(ranks, abs=0.05)
    assert list(table.verdict) == ["best", "undecided", "worse", "not ranked"]
    assert list(table.loc["partial"])[2:5] == ["not run", "", ""]
    assert results.table("summary", sd=True).r["ours"] == "60.00 ± 1.00"

    latex = leaderboard("latex", "--table", "summary", "--sd")
    assert r"\textbf{60.00 $\pm$ 1.00}" in latex
    assert "The architecture is net. The dataset is d." in latex
    by_loss = fedbench.load("out", metric="loss").table("summary")
    assert (by_loss.index[0], by_loss["mean rank"].iloc[0]) == ("poor", "1.0")


# The clients.


def test_joining_is_judged_on_each_hospitals_own_patients(sweep, cli):
    save_hospitals()
    results = sweep("out", algorithms=["fedavg", "local"], seeds=[0, 1, 2], metric="auroc")
    areas = {"fedavg": np.zeros(3), "local": np.zeros(3)}
    for run in results.runs.itertuples():
        for index, (_, own) in enumerate(results.predictions(run.run_id).groupby("client")):
            areas[run.algorithm][index] += roc_auc_score(own.label, own.probability_1) / 3

    table = results.table("joining")
    gains = areas["fedavg"] - areas["local"]
    for column, expected in (("federated", areas["fedavg"]), ("alone", areas["local"])):
        assert list(table[column].map(number)) == pytest.approx(100 * expected, abs=0.005)
    assert list(table.gain.map(number)) == pytest.approx(100 * gains, abs=0.005)
    assert list(table.positives) == ["40"] * 3
    assert list(table.verdict) == ["undecided", "undecided", "worse"]
    low, high = map(float, table["on other patients"].iloc[2].split(" to "))
    assert low <= 100 * gains[2] < high < 0

    (compared,) = fedbench.compare("out", "local").itertuples()
    assert (compared.lead, compared.verdict) == (pytest.approx(gains.mean()), "worse")
    assert "Better than local" not in cli("compare", "out", "--baseline", "local").stdout
    printed = plain_text(cli("leaderboard", "out").stdout)
    assert re.search(r"keeps its own: local, [\d.]+% AUROC \(trains alone\)", printed)


def test_the_worst_client_is_found_in_each_seed(sweep):
    partition = {"name": "dirichlet", "clients": 4, "alpha": 0.1}
    datasets = [{"name": "npz", "path": "data.npz", "partition": partition}]
    results = sweep(datasets=datasets, seeds=[0, 1, 2], train={"rounds": 1})
    accuracies = 100 * results.clients.pivot(index="run_id", columns="client", values="accuracy")
    worst = accuracies.min(axis=1).mean()
    assert worst < accuracies.mean().min() - 1  # The clients' numbers would flatter it.
    for name in ("ranking", "clients"):
        assert number(results.table(name)["worst client"].iloc[0]) == pytest.approx(
            worst, abs=0.005
        )
    by_place = results.table("each-client").iloc[0].map(number)
    assert list(by_place) == pytest.approx(np.sort(accuracies).mean(0), abs=0.005)

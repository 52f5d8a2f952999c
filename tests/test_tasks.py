"""Inputs that are not images, and a task from a plug-in, through the whole product."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import PLUGINS, assert_identical, largest_gap, only_weights, run_python
from sklearn.metrics import mean_absolute_error, r2_score
from torch import nn
from torch.nn import functional as F

import fedbench
from fedbench.engine.federation import Federation
from fedbench.metrics.catalog import Metric
from fedbench.metrics.means import MeanPredictions
from fedbench.tasks.modality import Arrays, Preprocessor

PLUGIN = """
import numpy as np
from torch import nn

import fedbench

@fedbench.task("dose")
class Dose(fedbench.Task):
    metrics = {"mae": "lower", "r2": "higher"}

    def checked_labels(self, labels):
        if (labels > 1000).any():
            raise fedbench.InputError("a dose is at most 1000")
        return labels.astype(np.float32)

    def loss(self, outputs, labels):
        return (outputs[:, 0] - labels) ** 2

    def measure(self, outputs, labels):
        answers = outputs[:, 0]
        return {"mae": (answers - labels).abs(), "answer": answers, "y": labels, "yy": labels**2}

    def derive(self, means):
        return {"r2": 1 - means["loss"] / (means["yy"] - means["y"] ** 2)}

@fedbench.architecture("flat", inputs="arrays")
def flat(num_classes: int, input_shape):
    layers = [nn.Linear(int(np.prod(input_shape)), 5), nn.Tanh(), nn.Linear(5, num_classes)]
    return nn.Sequential(nn.Flatten(), *layers)
"""
DOSES = {"name": "npz", "path": "doses.npz", "task": "dose", "noun": "visit"}
CLASSES = {"name": "npz", "path": "classes.npz"}


def make_doses():
    rng = np.random.default_rng(0)
    arrays = {}
    for split, size in (("train", 150), ("test", 90)):
        inputs = rng.normal(size=(size, 2, 3))
        arrays[f"x_{split}"] = inputs
        arrays[f"y_{split}"] = 3 + 2 * inputs[:, 0, 0] - inputs[:, 1, 2] + rng.normal(0, 0.3, size)
        arrays[f"client_{split}"] = np.arange(size) ** 2 % 7 % 4
    return arrays


@pytest.fixture
def spec():
    """It replaces the spec of images, for the fixtures `sweep`, `tune` and `spec_file` too."""
    Path("dose.py").write_text(PLUGIN)
    arrays = make_doses()
    np.savez("doses.npz", **arrays)
    np.savez("classes.npz", **arrays | {key: arrays[key] > 3 for key in ("y_train", "y_test")})

    def make(train=None, **changes):
        return {
            "plugins": ["dose.py"],
            "datasets": [DOSES],
            "architectures": ["flat"],
            "algorithms": ["fedavg"],
            "train": {"rounds": 3, "batch_size": 16, "lr": 0.03} | (train or {}),
        } | changes

    return make


def squared_error(outputs, labels):
    return F.mse_loss(outputs[:, 0], labels.float())


def cross_entropy(outputs, labels):
    return F.cross_entropy(outputs, labels.long())


@pytest.mark.parametrize(
    ("dataset", "outputs", "loss"), [(DOSES, 1, squared_error), (CLASSES, 2, cross_entropy)]
)
def test_fedavg_on_arrays_equals_a_plain_loop(sweep, dataset, outputs, loss):
    torch.manual_seed(0)
    model = fedbench.create_model("flat", outputs, input_shape=(2, 3), plugins=["dose.py"])
    torch.save(model.state_dict(), "start.pt")
    train = {"batch_size": 150, "local_epochs": 2, "momentum": 0, "schedule": "constant"}
    results = sweep(
        datasets=[dataset], architectures=[{"name": "flat", "pretrained": "start.pt"}], train=train
    )

    arrays = np.load(dataset["path"])
    inputs = torch.tensor(arrays["x_train"]).float()
    labels = torch.tensor(arrays["y_train"])
    for _ in range(3):
        mean = dict.fromkeys(model.state_dict(), 0)
        for client in np.unique(arrays["client_train"]):
            rows = arrays["client_train"] == client
            local = copy.deepcopy(model)
            optimizer = torch.optim.SGD(local.parameters(), lr=0.03)
            for _ in range(2):
                optimizer.zero_grad()
                loss(local(inputs[rows]), labels[rows]).backward()
                optimizer.step()
            for name, tensor in local.state_dict().items():
                mean[name] = mean[name] + rows.mean() * tensor
        model.load_state_dict(mean)
    assert largest_gap(only_weights(results), model.state_dict()) < 1e-5


@pytest.mark.usefixtures("without_figures")
def test_results_are_right_and_need_no_plug_in(sweep, leaderboard, cli):
    algorithms = ["fedavg", "local", {"name": "fedavg", "label": "still"}]
    still = {"when": {"algorithm": "still"}, "train": {"lr": 0}}
    sweep("out", algorithms=algorithms, overrides=[still], seeds=[0, 1], target=1.2)
    Path("dose.py").unlink()
    arrays = make_doses()

    results = fedbench.load("out")
    run = results.runs.iloc[0]
    answers = results.predictions(run.run_id)
    assert answers.label.to_numpy() == pytest.approx(arrays["y_test"], abs=1e-6)
    assert run.mae == pytest.approx(mean_absolute_error(answers.label, answers.answer))
    assert run.r2 == pytest.approx(r2_score(answers.label, answers.answer), abs=1e-6)
    curve = results.curves[results.curves.run_id == run.run_id]
    assert run.rounds_to_target == curve[curve.mae <= 1.2]["round"].min()
    by_client = [r2_score(rows.label, rows.answer) for _, rows in answers.groupby("client")]
    clients = results.clients[results.clients.run_id == run.run_id]
    assert clients.r2.tolist() == pytest.approx(by_client, abs=1e-5)

    rows = {row["algorithm"]: row for row in leaderboard("json")["entries"]}
    assert [rows["fedavg"]["metric"], rows["still"]["can_win"]] == ["mae", False]
    margin = rows["fedavg"]["sample_high"] - rows["fedavg"]["score"]
    assert margin == pytest.approx(2 * answers.mae.sem(), rel=0.25)
    assert "its classes" not in leaderboard("markdown", "--table", "each-client")
    own_data = leaderboard("json", "--only", "still")["tables"][0]["answer"]
    assert "keeps its own" not in " ".join(own_data)
    guess = np.abs(arrays["y_test"] - arrays["y_train"].mean()).mean()
    page = leaderboard("markdown", "--table", "all")
    assert f"{guess:.3f}"[:-1] in page
    assert "accuracy" not in page.casefold()
    assert "Mae" not in page
    assert "(all)" in leaderboard("markdown", "--by", "client")
    assert cli("leaderboard", "out", "--by", "client", "--metric", "r2").exit_code == 2
    assert cli("leaderboard", "out", "--metric", "auroc").exit_code == 2

    assert cli("publish", "out", "--site", "site").exit_code == 0
    for metric in ("mae", "r2"):
        in_folder, in_site = (
            leaderboard("json", "--metric", metric, folder=folder)["entries"]
            for folder in ("out", "site")
        )
        assert all(row["sample_low"] < row["score"] < row["sample_high"] for row in in_folder)
        for key in ("score", "sample_low", "verdict"):
            assert [row[key] for row in in_site] == [row[key] for row in in_folder]


@pytest.mark.parametrize("size", [1e-3, 1, 1e8])
def test_guessing_finds_the_best_constant_for_labels_of_any_size(size):
    class Distance(fedbench.Task):
        name = "distance"

        def loss(self, outputs, labels):
            return (outputs[:, 0] - labels).abs()

    labels = (size * np.random.default_rng(0).lognormal(size=201)).astype(np.float32)
    task = Distance()
    task.try_out(labels, 1)
    least = np.abs(labels - np.median(labels)).mean()
    assert task.guessed_scores(labels, labels, 1)["loss"].score == pytest.approx(least, rel=1e-3)


def test_the_list_shows_tasks(spec, cli):
    tasks = cli("list", "--plugin", "dose.py").stdout.partition("Tasks")[2].partition("Metrics")[0]
    assert {"segmentation", "dose"} <= set(tasks.split())


def test_a_derived_metric_keeps_its_jackknife():
    values = np.random.default_rng(0).gamma(2, size=(400, 1)).astype(np.float32)
    predictions = MeanPredictions(
        np.zeros(400), values, ("loss",), ("root",), lambda means: {"root": means["loss"] ** 0.5}
    )
    without_each = np.sqrt((values.sum(dtype=float) - values[:, 0]) / 399)
    pseudo_values = 400 * np.sqrt(values.mean(dtype=float)) - 399 * without_each
    assert predictions.kept_outputs[:, 1] == pytest.approx(pseudo_values, abs=0.02)


def test_a_stopped_run_resumes_exactly(sweep, monkeypatch):
    train = {"final_model": "best-validation"}
    whole = sweep(train=train)
    run_round = Federation.run_round

    def stop_in_third_round(federation, executor):
        if federation.round_index == 2:
            raise KeyboardInterrupt
        return run_round(federation, executor)

    with monkeypatch.context() as patch:
        patch.setattr(Federation, "run_round", stop_in_third_round)
        with pytest.raises(KeyboardInterrupt):
            sweep("out", train=train)
    assert_identical(only_weights(sweep("out", train=train)), only_weights(whole))


def test_only_the_tasks_code_gives_new_ids(sweep):
    task, _, architecture = PLUGIN.partition("@fedbench.architecture")
    imports, _, _ = task.partition("@fedbench.task")
    Path("flat.py").write_text(f"{imports}@fedbench.architecture{architecture}")

    def run_id(code, **options):
        Path("dose.py").write_text(code)
        results = sweep(plugins=["dose.py", "flat.py"], datasets=[DOSES | options])
        return results.runs.run_id[0]

    assert run_id(task) == run_id(task, noun="row") != run_id(task.replace("** 2\n", "** 4\n", 1))


def test_folds_of_groups_are_tuned_towards_a_lower_score(tune, leaderboard):
    arrays = make_doses()
    inputs = {key: arrays[key] for key in ("x_train", "y_train")}
    np.savez("doses.npz", **inputs, group_train=np.arange(150) // 3)
    dataset = DOSES | {"folds": 2, "partition": {"name": "dirichlet", "clients": 3}}
    tuned = tune(3, "tuning", datasets=[dataset])
    for _, trials in tuned.trials.groupby("study"):
        assert trials[trials.is_best].mae.item() == trials[trials.rounds_done == 3].mae.min()

    results = fedbench.sweep(tuned, "out", workers=0)
    first, second = (set(results.predictions(run_id).group) for run_id in results.runs.run_id)
    assert len(first) + len(second) == len(first | second) == 50
    (row,) = leaderboard("json")["entries"]
    assert row["sample_low"] < row["score"] == pytest.approx(results.runs.mae.mean())


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"metric": "accuracy"}, "metric"),
        ({"datasets": [CLASSES], "metric": "mae"}, "metric"),
        ({"datasets": [CLASSES, DOSES]}, "metric"),
        ({"datasets": [CLASSES], "target": 1.2}, "target"),
        ({"algorithms": ["fedlc"]}, "algorithms"),
        ({"architectures": [{"name": "resnet", "size": "nano"}]}, "architectures.*uint8"),
        ({"train": {"augment": "flip"}}, "train.augment"),
        ({"train": {"image_size": 8}}, "train.image_size"),
        ({"train": {"label_smoothing": 0.1}}, "train.label_smoothing"),
        ({"datasets": [CLASSES], "train": {"mixup": 1}}, "train.mixup"),
        ({"datasets": [DOSES | {"task": "doze"}]}, "doze"),
        ({"datasets": [DOSES | {"classes": ["a", "b"]}]}, "classes"),
        ({"datasets": [DOSES | {"partition": "feature-skew"}]}, "feature skew"),
        ({"datasets": [DOSES | {"partition": {"name": "iid", "mislabelled": 1}}]}, "mislabelled"),
    ],
)
def test_what_does_not_apply_is_refused_before_training(sweep, trained, changes, key):
    with pytest.raises(fedbench.InputError, match=key):
        sweep(**changes)
    assert not trained


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("(outputs[:, 0] - labels) ** 2", "(outputs - labels) ** 2", "'loss'"),
        ("(outputs[:, 0] - labels) ** 2", "(outputs[:, 0] - labels).square().mean()", "'loss'"),
        ('{"r2": 1', '{"r3": 1', "'r2'"),
        ('"mae": "lower"', '"round": "lower"', "'round'"),
        ("    def checked_labels", '    percentages = ["mae"]\n    def checked_labels', "'mae'"),
        ('"y": labels', '"y": labels / 0', "'y'"),
        ("> 1000", "> 1", "y_train"),
    ],
)
def test_a_mistake_in_a_task_is_named(sweep, right, wrong, named):
    Path("dose.py").write_text(PLUGIN.replace(right, wrong))
    with pytest.raises(fedbench.InputError, match=named):
        sweep()


def test_arrays_must_be_finite_and_may_repeat_only_by_chance(sweep):
    arrays = make_doses()
    arrays["x_test"][:5] = arrays["x_train"][:5]
    np.savez("doses.npz", **arrays)
    assert sweep().runs.status.tolist() == ["done"]

    signals = np.random.default_rng(0).normal(size=(150, 100))
    np.savez("doses.npz", **arrays | {"x_train": signals, "x_test": signals[:90]})
    with pytest.raises(fedbench.InputError, match="overlap"):
        sweep()
    signals[4, 7] = np.nan
    with pytest.raises(fedbench.InputError, match=r"x_train\[4\]"):
        fedbench.Dataset(signals, np.arange(150) % 2)


def test_a_preprocessor_is_fitted_on_the_clients_training_rows_alone(sweep, monkeypatch):
    class Counting(Preprocessor):
        def __init__(self, run):
            super().__init__(run.stored.shape[1:])
            self._sizes = [len(rows) for rows in run.clients]

        def prepared(self, stored, owners):
            owners_by_size[len(stored)] = owners
            return stored

        def fitted(self):
            return {"sizes": self._sizes}

    owners_by_size = {}
    monkeypatch.setattr(Arrays, "preprocessor", lambda _, run: Counting(run))
    sweep("out", train={"final_model": "best-validation"})
    (state,) = Path("out/runs").glob("*/state.json")
    assert sum(json.loads(state.read_text())["fitted"]["sizes"]) == 120
    arrays = make_doses()
    assert owners_by_size[150].tolist() == arrays["client_train"].tolist()
    assert owners_by_size[90].tolist() == arrays["client_test"].tolist()


def test_a_task_takes_images_too(sweep):
    images = np.random.default_rng(0).integers(0, 256, (60, 6, 6, 3), np.uint8)
    np.savez("doses.npz", x_train=images, y_train=images.mean((1, 2, 3)) / 100)
    results = sweep(plugins=[*PLUGINS, "dose.py"], architectures=["net"], train={"augment": "flip"})
    first, *_, last = results.curves.mae
    assert last < first


def test_a_spec_is_inspected_and_estimated(spec_file, cli):
    assert "2x3" in cli("inspect", spec_file()).stdout
    assert cli("inspect", spec_file(), "--sheet", "sheet.png").exit_code == 2
    assert cli("sweep", spec_file(), "--dry-run").exit_code == 0


@pytest.mark.slow
def test_a_worker_finds_a_task_of_a_plug_in_or_of_the_program(sweep):
    assert_identical(only_weights(sweep(workers=1)), only_weights(sweep()))

    @fedbench.task("dose")
    class Absolute(fedbench.Task):
        def checked_labels(self, labels):
            return labels.astype(np.float32)

        def loss(self, outputs, labels):
            return (outputs[:, 0] - labels).abs()

    @fedbench.architecture("flat", inputs="arrays", tasks="dose")
    def flat(num_classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(6, num_classes))

    assert sweep(plugins=[], workers=1).runs.status.tolist() == ["done"]


@pytest.mark.slow
def test_an_export_gives_the_runs_answers(sweep, cli):
    results = sweep("out")
    run_id = results.runs.run_id[0]
    assert cli("export", "out", run_id, "--out", "model").exit_code == 0
    np.save("visit.npy", make_doses()["x_test"][0])
    printed = run_python("model/predict.py", "visit.npy").stdout
    answer = results.predictions(run_id).answer[0]
    assert float(printed.split(",")[1]) == pytest.approx(answer, abs=1e-5)


@pytest.mark.parametrize(
    ("value", "margin", "text"),
    [
        (0.123456, 0.01234, "0.1235 ± 0.0123"),
        (12.3456, 1.2345, "12.35 ± 1.23"),
        (1234.567, 23.456, "1235 ± 23"),
        (1234.567, 0.2345, "1234.57 ± 0.23"),
        (-54321.9, 1234.5678, "-54322 ± 1235"),
        (1.23456e-5, 0, "1.235e-05 ± 0"),
    ],
)
def test_an_authors_metric_has_digits_that_suit_its_size(value, margin, text):
    assert Metric(name="mae", title="mae", is_percent=False).with_margin(value, margin) == text

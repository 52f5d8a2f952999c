"""The docs' examples work, and their tables keep up with the code."""

import re
from pathlib import Path

import pandas as pd
import pytest
import yaml
from helpers import PLUGINS, example, largest_gap, plug_in_example, text
from sklearn.linear_model import LinearRegression
from stand_ins import png, write_files

import fedbench
from fedbench.experiments.planning.planner import plan
from fedbench.registry.lookup import Registry
from fedbench.spec.recipe import PIPELINES, Augment, Train
from fedbench.spec.schema import Spec, Tune
from fedbench.spec.source import read_spec
from fedbench.spec.yaml_text import parse_yaml


@pytest.mark.parametrize(
    ("page", "runs"),
    [("README.md", 54), ("docs/spec.md", 54), ("docs/tuning.md", 18), ("docs/fedml.md", 4)],
)
def test_example_specs_resolve(page, runs):
    Path("spec.yaml").write_text(example(page, "yaml"))
    assert len(plan(read_spec("spec.yaml")).runs) == runs


@pytest.mark.slow
def test_the_tuning_example_tunes():
    spec = parse_yaml(example("docs/tuning.md", "yaml"))
    spec |= {"datasets": {"name": "digits", "limit": 40}, "train": spec["train"] | {"rounds": 1}}
    tuned = fedbench.tune(spec, 1, workers=0)
    assert tuned.trials["architecture.kernel_size"].dropna().tolist() == [9]
    assert [
        name for name in tuned.trials.columns[:8] if f"`{name}`" not in text("docs/tuning.md")
    ] == []


def test_the_reported_example_finds_its_run():
    spec = parse_yaml(example("docs/results.md", "yaml"))
    spec |= {"datasets": "digits", "algorithms": ["fedavg", "share"]}
    spec |= {"architectures": [{"name": "swin", "size": "nano"}]}
    assert [bool(run.cell.reported) for run in plan(read_spec(spec)).runs] == [True, False]


def test_the_plug_in_example_learns():
    Path("mine.py").write_text(example("docs/plugins.md", "python"))
    Path("spec.yaml").write_text(example("docs/plugins.md", "yaml"))
    assert list(fedbench.sweep("spec.yaml", workers=0).runs.accuracy > 0.9) == [True, True]


def test_the_regression_example_comes_near_least_squares():
    Path("regression.py").write_text(example("docs/tasks.md", "python"))
    exec(example("docs/tasks.md", "python", 1), {})
    spec = parse_yaml(example("docs/tasks.md", "yaml")) | {"seeds": [0], "algorithms": ["fedavg"]}
    results = fedbench.sweep(spec, workers=0)
    table = pd.read_csv("diabetes.csv")
    for run in results.runs.itertuples():
        predictions = results.predictions(run.run_id)
        test = table.loc[predictions.id.str.removeprefix("row ").astype(int) - 2]
        errors = predictions.predicted.to_numpy() - test.target
        assert run.mae == pytest.approx(errors.abs().mean(), rel=1e-5)
        assert run.rmse == pytest.approx((errors**2).mean() ** 0.5, rel=1e-5)

        train = table.drop(test.index)
        fit = LinearRegression().fit(train.drop(columns="target"), train.target)
        fit_errors = fit.predict(test.drop(columns="target")) - test.target
        assert run.mae < 1.1 * fit_errors.abs().mean()


HALF_DOWNLOADS = """
@fedbench.algorithm("half-downloads")
class HalfDownloads(fedbench.Algorithm):
    def encode_download(self, server, client, message):
        weights = message.pop("weights")
        return message | {"half": weights.half()}

    def decode_download(self, payload, message, extras):
        message["weights"] = payload["half"].float()
"""


def test_the_examples_of_hooks_pass_their_runs(sweep):
    examples = plug_in_example("two-models", "signs", "two-groups", "pseudo-labels")
    Path("more.py").write_text(examples + HALF_DOWNLOADS)
    results = sweep(plugins=[*PLUGINS, "more.py"], algorithms=["two-models", "signs"])
    others = ["half-downloads", "two-groups", "pseudo-labels"]
    assert set(sweep(plugins=[*PLUGINS, "more.py"], algorithms=others).runs.status) == {"done"}
    assert list(results.runs.status) == ["done", "done"]


# The first keeps the last update of each client on that client, and the second on the server.
CACHES = """
import fedbench


@fedbench.algorithm("cached-updates")
class CachedUpdates(fedbench.Algorithm):
    def asynchrony(self, concurrency):
        return fedbench.Asynchrony(buffer=max(1, concurrency // 2))

    def extras(self):
        return {"last": fedbench.Extra("client"), "mean": fedbench.Extra("server")}

    def adjust_update(self, visit, update):
        change = update - visit.extras["last"]
        visit.extras["last"] = update
        update.copy_(change)

    def aggregate(self, server, replies):
        total = sum(reply.update for reply in replies)
        update = server.extras["mean"] + total / server.cohort_size
        server.extras["mean"] += total / server.clients
        return update


@fedbench.algorithm("server-cache")
class ServerCache(CachedUpdates):
    def extras(self):
        def size(model):
            return 4 * sum(weights.numel() for weights in model.parameters())

        return {"cache": fedbench.Extra("server", size=size)}

    def adjust_update(self, visit, update):
        pass

    def aggregate(self, server, replies):
        cache = server.extras["cache"].view(4, -1)
        update = cache.mean(0)
        for reply in replies:
            update += (reply.update - cache[reply.client]) / server.cohort_size
            cache[reply.client] = reply.update
        return update
"""


def test_updates_that_clients_cache_equal_a_cache_on_the_server():
    Path("cached.py").write_text(CACHES)
    spec = {
        "plugins": ["cached.py"],
        "datasets": [{"name": "digits", "limit": 80, "partition": {"name": "iid", "clients": 4}}],
        "architectures": ["linear"],
        "algorithms": ["cached-updates", "server-cache"],
        "scenarios": [{"speed": 0.001, "speed_spread": 10, "dropout": 0.2}],
        "train": {"rounds": 4},
    }
    results = fedbench.sweep(spec, workers=0)
    on_clients, on_server = map(results.weights, results.runs.run_id)
    assert largest_gap(on_clients, on_server) < 1e-6


def test_the_setting_of_niid_bench_is_accepted():
    spec = parse_yaml(example("docs/other-tools.md", "yaml", 1))
    spec["datasets"][0]["name"] = "digits"
    assert len(plan(read_spec(spec)).runs) == 4


def test_the_metric_example_ranks(sweep):
    Path("top_two.py").write_text(plug_in_example("top-2"))
    spec = {"plugins": [*PLUGINS, "top_two.py"], "metric": "top-2"}
    (run,) = sweep(**spec).runs.to_dict("records")
    assert run["accuracy"] <= run["top-2"] <= 1


def test_the_claims_example_is_accepted():
    assert len(plan(read_spec(parse_yaml(example("docs/statistics.md", "yaml", 1)))).runs) == 12


@pytest.mark.slow
def test_the_python_example_runs_and_its_columns_are_documented():
    names = {}
    exec(example("docs/results.md", "python"), names)
    results = names["results"]
    columns = {*results.runs.columns, *results.curves.columns}
    assert {name for name in columns if f"`{name}`" not in text("docs/results.md")} == set()


def test_a_spreadsheet_becomes_a_leaderboard(cli):
    header, *rows = example("docs/own-data.md", "csv").splitlines()
    rows = [row.replace("/0", f"/{n}").replace("patient", str(n)) for n in range(5) for row in rows]
    images = {row.split(",")[0]: png(1 + ("normal" in row)) for row in rows}
    files = {
        "list.csv": "\n".join([header, *rows]),
        "study.yaml": example("docs/own-data.md", "yaml"),
    }
    write_files(".", images | files)
    assert "Bergen" in cli("inspect", "study.yaml").stdout
    assert cli("sweep", "study.yaml", "--workers=0").exit_code == 0
    assert "in whole groups" in Path("runs/study/leaderboard.md").read_text("utf-8")


def test_a_consortiums_table_is_replayed():
    spec = yaml.safe_load(example("docs/data.md", "yaml"))
    spec |= {"architectures": {"name": "vit", "size": "nano"}, "algorithms": "fedavg"}
    (run,) = plan(read_spec(spec)).runs
    assert (run.record.client_sizes, run.record.classes) == ([100, 175], ["3", "5", "8"])


def test_the_model_example_runs():
    exec(example("docs/architectures.md", "python"), names := {})
    assert names["features"].isfinite().all()


def test_a_table_and_a_figure_for_a_paper_are_written(sweep):
    data = [{"name": "npz", "path": "data.npz", "partition": {"name": "iid", "label": "split-3"}}]
    sweep("runs/study", datasets=data, train={"rounds": 1})
    exec(example("docs/publishing.md", "python"), {})
    assert Path("curves.pdf").read_bytes().startswith(b"%PDF")
    assert r"\label{" in Path("rounds.tex").read_text("utf-8")


def names_in(passage):
    return set(re.findall(r"`([\w-]+)[`=:]", passage))


def passages_about(name, docs):
    """The table rows that name it, and the sections whose heading does."""
    rows = [row for row in re.findall(r"^\|.*", docs, re.MULTILINE) if name in names_in(row)]
    sections = re.split(r"^(?=#+ )", docs, flags=re.MULTILINE)
    return rows + [each for each in sections if name in names_in(each.partition("\n")[0])]


def test_every_key_is_documented():
    for page, names in (
        ("docs/spec.md", [*Spec.model_fields, *Train.model_fields, *Augment.model_fields]),
        ("docs/spec.md", PIPELINES),
        ("docs/tuning.md", Tune.model_fields),
    ):
        assert set(names) - names_in(text(page)) == set()


@pytest.mark.parametrize(
    ("kind", "pages"),
    [
        ("architecture", ["architectures"]),
        ("algorithm", ["algorithms"]),
        ("attack", ["scenarios"]),
        ("dataset", ["data", "own-data", "tables", "text", "segmentation"]),
        ("partition", ["data"]),
    ],
)
def test_every_option_is_documented_for_its_own_entry(kind, pages):
    docs = "".join(text(f"docs/{page}.md") for page in pages)
    missing = []
    for entry in Registry().entries(kind):
        common = entry.common_options(entry.defaults).keys()
        assert common <= names_in(docs)
        own = names_in(" ".join(passages_about(entry.name, docs)))
        wanted = {entry.name, *entry.aliases, *entry.defaults} - common
        missing += [f"{entry.name}: {name}" for name in wanted - own]
    assert missing == []

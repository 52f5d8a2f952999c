"""The tutorials work when their blocks are followed in order.

A block whose first line is a comment with a file's name is saved as that file. Other Python and
shell blocks are run. A text block shows output, whose numbers may differ on another CPU.
"""

import contextlib
import functools
import io
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, example, largest_gap, run_python, text

import fedbench
from fedbench.experiments.planning.planner import plan
from fedbench.spec.source import read_spec

FILE_NAME = re.compile(r"# (\w+\.(?:py|yaml))\n")


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", text(f"docs/tutorials/{page}.md"), re.DOTALL)


def printed_by(function, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        function(*arguments)
    return output.getvalue()


def words(output):
    return " ".join(output.split())


class Reader:
    """Follows a tutorial in this process, and keeps its variables and each step's output."""

    def __init__(self, cli, monkeypatch):
        self.cli, self.monkeypatch = cli, monkeypatch
        self.variables, self.outputs = {}, []

    def follow(self, page, first_block=0):
        for language, block in blocks(page)[first_block:]:
            if name := FILE_NAME.match(block):
                Path(name[1]).write_text(block, "utf-8")
            elif language == "python":
                self.outputs.append(printed_by(exec, block, self.variables))
            elif language == "sh":
                self.outputs += [self.run(line) for line in block.splitlines()]
            elif language == "text":
                for header in re.findall(r"(.*)\n─", block):
                    assert words(header) in words("".join(self.outputs[-2:]))
            else:
                assert language == "csv", f"nothing is done with this block:\n{block}"

    def run(self, line):
        line = re.sub(r"\$\((.*?)\)", lambda inner: self.run(inner[1]).strip(), line)
        match shlex.split(line):
            case ["fedbench", command, *arguments]:
                in_process = ["--workers=0"] * (command == "sweep")
                result = self.cli(command, *arguments, *in_process)
                assert result.exit_code == 0, (line, result.stderr)
                return result.stdout
            case ["python", script, *arguments]:
                with self.monkeypatch.context() as patch:
                    patch.setattr(sys, "argv", [script, *arguments])
                    patch.syspath_prepend(Path(script).parent.resolve())
                    return printed_by(runpy.run_path, script, None, "__main__")
            case ["mkdir", "-p", folder]:
                Path(folder).mkdir(parents=True)
            case ["cd", folder]:
                self.monkeypatch.chdir(folder)
            case _:
                pytest.fail(f"unknown command: {line}")
        return ""


@pytest.fixture
def reader(cli, monkeypatch):
    return Reader(cli, monkeypatch)


@pytest.mark.slow
def test_a_model_is_chosen_and_exported(reader):
    reader.follow("choose-a-model", first_block=2)  # The demonstration has a test of its own.
    page = "docs/tutorials/choose-a-model.md"
    assert Path("images.csv").read_text("utf-8").startswith(example(page, "csv"))
    assert words(example(page, "text", 1)) in words(reader.outputs[1])
    assert Path("sheet.png").stat().st_size
    assert "Best shared model: " in reader.outputs[2]

    results = fedbench.load("runs/study")
    assert list(results.runs.status) == ["done"] * 6
    assert set(results.runs.tuning_trials) == {4}
    assert results.runs.auroc.mean() > 0.75

    chosen = results.runs.set_index("run_id").loc[reader.run("python choose.py").strip()]
    trials = pd.read_csv("runs/study/tuning/trials.csv").query("status == 'done'")
    assert trials.study[trials.auroc.idxmax()] == f"{chosen.architecture} + fedavg"
    answers = pd.read_csv(io.StringIO(reader.outputs[-1]), names=["file", "label", "probability"])
    assert list(answers.file) == ["images/Lima-0-1.png", "images/Lima-69-1.png"]
    assert set(answers.label) <= {"healthy", "sick"}
    assert answers.probability.between(0.5, 1).all()


@pytest.mark.slow
def test_an_algorithm_is_checked_and_compared(reader, monkeypatch, sweep):
    monkeypatch.setattr(fedbench, "sweep", functools.partial(fedbench.sweep, workers=0))
    reader.follow("write-an-algorithm")
    runs = reader.variables["results"].runs
    assert list(runs.status) == ["done"] * 9
    assert set(runs.tuning_trials) == {4}
    assert pd.read_csv("runs/study/tuning/trials.csv")["algorithm.strength"].nunique() == 4

    means = runs.groupby("algorithm").accuracy.mean()
    assert means.min() > 0.2  # twice what guessing gives
    comparison = reader.variables["comparison"].set_index("algorithm")
    assert dict(comparison.lead) == pytest.approx(dict(means.drop("fedavg") - means["fedavg"]))
    assert comparison.verdict["agreement"] == "undecided"

    results = sweep(
        plugins=["agreement.py"],
        architectures=["fedavg-cnn"],
        algorithms=["fedavg", {"name": "agreement", "strength": 0}, "agreement"],
        train={"rounds": 1},
    )
    fedavg, switched_off, default = map(results.weights, results.runs.run_id)
    assert largest_gap(fedavg, switched_off) < 1e-6 < largest_gap(fedavg, default)


def test_the_notebook_has_the_prose_of_its_page_from_the_fourth_step_on():
    """The earlier steps differ, since a notebook's cells save the files."""
    notebook = json.loads(text("docs/tutorials/write-an-algorithm.ipynb"))
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "markdown"]
    in_notebook = " ".join("".join(cell["source"]) for cell in cells)
    page = text("docs/tutorials/write-an-algorithm.md")
    on_page = re.sub(r"```.*?```", "", page, flags=re.DOTALL)
    assert words(in_notebook).split("## 4.")[1] == words(on_page).split("## 4.")[1]


def test_the_notebook_has_the_code_of_its_page_and_no_outputs():
    """So following the page also runs the notebook's code."""
    notebook = json.loads(text("docs/tutorials/write-an-algorithm.ipynb"))
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert ["".join(cell["source"]) + "\n" for cell in cells] == [
        f"%%writefile {name[1]}\n{block}" if (name := FILE_NAME.match(block)) else block
        for language, block in blocks("write-an-algorithm")
        if language != "text"
    ]
    assert [cell for cell in cells if cell["outputs"] or cell["execution_count"]] == []


@pytest.mark.slow
def test_a_table_is_reproduced(reader, without_figures):
    site = "leaderboards/cifar10-nano/site"
    shutil.copytree(ROOT / site, site)
    reader.follow("reproduce-a-table")
    # The first step trains nothing, so its numbers are the same on every CPU.
    shown = example("docs/tutorials/reproduce-a-table.md", "text")
    assert words(shown) in words(reader.outputs[0])
    runs = fedbench.load(ROOT / site).runs
    best = runs.query(
        "partition == 'split-3' and architecture == 'resnet' and algorithm == 'share'"
    )
    assert list(best.accuracy) == pytest.approx([0.445, 0.462, 0.4645])

    original, again = fedbench.load("runs/small"), fedbench.load("rerun")
    published = fedbench.load("site").runs.query("algorithm == 'fedavg'")
    assert len(again.runs) == 3
    assert dict(again.runs[["run_id", "accuracy"]].values) == dict(
        published[["run_id", "accuracy"]].values
    )
    for run_id in again.runs.run_id:
        assert largest_gap(original.weights(run_id), again.weights(run_id)) == 0

    (replica,) = pd.read_csv("runs/replica/leaderboard.csv").itertuples()
    assert replica.reported_accuracy == 0.3653
    assert replica.accuracy > published.accuracy.mean() + 0.05


def test_a_papers_spec_is_checked_before_its_data_is_downloaded(cli):
    Path("paper.yaml").write_text("""\
datasets: [{name: cifar10, partition: {name: dirichlet, clients: 10, alpha: 0.5, min_size: 10}}]
architectures: [lenet]
algorithms: [fedavg, {name: fedprox, mu: 0.001}]
seeds: [0, 1, 2]
reported:
  source: the README of NIID-Bench
  figures: [{algorithm: fedavg, accuracy: 0.682}, {algorithm: fedprox, accuracy: 0.679}]
""")
    assert "6 waiting for data" in cli("sweep", "paper.yaml", "--dry-run", "--workers=0").stdout


@pytest.mark.demo
def test_the_demonstration_teaches_what_the_first_tutorial_says():
    printed = run_python("-m", "fedbench", "sweep", check=True).stdout
    assert "not evidence" in printed
    shown = example("docs/tutorials/choose-a-model.md", "text")
    verdicts = re.findall(r"^(.*) points of accuracy", shown, re.MULTILINE)
    assert [verdict.split()[-1] for verdict in verdicts] == ["held", "undecided"]
    for verdict in verdicts:
        assert words(verdict) in words(printed)

    runs = fedbench.load("runs/demo").runs
    assert list(runs.status) == ["done"] * 40
    assert set(runs.tuning_trials) == {5}
    assert (runs.rounds_to_target < float("inf")).mean() > 0.8
    comparison = fedbench.compare("runs/demo", baseline="fedavg")
    against_fedavg = comparison.set_index(["architecture", "algorithm"]).verdict
    assert against_fedavg["MLP", "Share"] == "better"
    assert against_fedavg["Linear", "SCAFFOLD"] == "undecided"
    assert "nothing to train" in run_python("-m", "fedbench", "sweep", check=True).stdout


@pytest.mark.parametrize(
    ("change", "runs"),
    [
        ("train.rounds=5", 40),
        ("seeds=[0,1]", 16),
        ("algorithms.1.mu=0.1", 40),
        ("architectures=[{name: resnet, size: nano}]", 20),
    ],
)
def test_the_demonstration_can_be_changed_with_set(change, runs):
    assert len(plan(read_spec("demo", [change])).runs) == runs

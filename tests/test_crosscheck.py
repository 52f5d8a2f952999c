"""`fedbench crosscheck`. FedML pins old packages, so it runs in an environment of its own."""

import re
import subprocess
import venv
from pathlib import Path

import pytest
from helpers import ROOT, example
from isolation import run_isolated

FEDML_RECIPE = {"momentum": 0, "schedule": "constant"}
MISTRANSLATED = """
import fedbench

@fedbench.algorithm("mistranslated")
class Mistranslated(fedbench.Algorithm):
    def fedml_arguments(self):
        return {"learning_rate": 0.051}
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    venv.create(home := tmp_path_factory.mktemp("fedml"), with_pip=True)
    for package in ("fedml==0.9.6", ".[fedml]"):
        install = [home / "bin/pip", "install", "--quiet", "--no-compile", package]
        subprocess.run(install, cwd=ROOT, check=True)
    yield home / "bin/fedbench"
    subprocess.run(["rm", "-rf", home], check=True)  # gigabytes, which pytest would keep


def rows(output):
    return re.findall(r"^net.* (\S+e\S+) +(\S+e\S+) +(\S+%) +(\S+%) +(\w+)", output, re.MULTILINE)


@pytest.mark.fedml
def test_fedml_agrees_on_batch_norm_and_unequal_clients_and_opens_no_connection(command, spec_file):
    algorithms = [
        "fedavg",
        {"name": "fedprox", "mu": 0.5},
        {"name": "share", "fraction": 0.3},
        {"name": "fedprox+share", "mu": 0.5, "fraction": 0.3},
        {"name": "fedavgm", "grid": {"nesterov": [False, True]}},
        {"name": "fedadagrad", "tau": 0.01},
        "central",
    ]
    sampled = {"clients_per_round": 2, "local_epochs": 2, "augment": "crop-flip"}
    file = spec_file(
        architectures=["net", {"name": "net", "dropout": 0.3, "label": "net, at random"}],
        algorithms=algorithms,
        train=FEDML_RECIPE,
        overrides=[{"when": {"architecture": "net, at random"}, "train": sampled}],
    )
    done = run_isolated(command, "crosscheck", file)
    assert done.returncode == 0, done.stdout + done.stderr
    found = rows(done.stdout)
    assert len(found) == 16
    for _, gap, ours, theirs, verdict in found:
        assert (float(gap) < 1e-5, ours, verdict) == (True, theirs, "agree")
    assert "Your own FedML baselines may carry it" in done.stdout


@pytest.mark.fedml
def test_the_example_agrees(command):
    Path("check.yaml").write_text(example("docs/fedml.md", "yaml"))
    done = run_isolated(command, "crosscheck", "check.yaml")
    assert (done.returncode, done.stdout.count("agree")) == (0, 4), done.stdout + done.stderr


@pytest.mark.fedml
def test_a_difference_is_found(command, spec_file, spec):
    Path("wrong.py").write_text(MISTRANSLATED)
    plugins = [*spec()["plugins"], "wrong.py"]
    file = spec_file(plugins=plugins, algorithms=["mistranslated"], train=FEDML_RECIPE)
    done = run_isolated(command, "crosscheck", file)
    assert (done.returncode, rows(done.stdout)[0][-1]) == (1, "differ"), done.stderr


@pytest.mark.fedml
def test_the_other_commands_work_under_fedmls_pins(command, spec_file):
    for arguments in (["--help"], ["sweep", "--help"], ["sweep", spec_file(), "--set=seeds=[1]"]):
        done = run_isolated(command, *arguments)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("algorithm", "train", "message"),
    [
        ("fedavg", {"momentum": 0.9, "agc": 1}, "train.momentum: FedML's clients take plain SGD"),
        ("fedavg", {"schedule": "cosine"}, "set {schedule: constant}"),
        ("yogi", {}, "algorithms[0]: FedML's simulator has no equal of yogi"),
        ("fedbn", {}, "no equal of fedbn"),
        ("fedprox+fedavgm", {}, "no equal of fedavgm+fedprox"),
        ({"name": "fedprox", "squared": False}, {}, "algorithms[0].squared: FedML has only"),
        ({"name": "fedadagrad", "beta1": 0.5}, {}, "algorithms[0].beta1"),
        ("fedavg", {}, "pip install '.[fedml]'"),
    ],
)
def test_what_fedml_cannot_express_is_named(cli, spec_file, algorithm, train, message):
    result = cli("crosscheck", spec_file(algorithms=[algorithm], train=FEDML_RECIPE | train))
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr

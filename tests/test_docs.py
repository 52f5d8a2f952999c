"""The docs' examples work, and their tables keep up with the code."""

import re
from pathlib import Path

import pytest
from helpers import ROOT

import fedbench
from fedbench.registry.catalog import Catalog
from fedbench.runner.plan import plan
from fedbench.spec.recipe import PIPELINES, Augment, Train
from fedbench.spec.schema import Spec
from fedbench.spec.source import read_spec


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def example(page, language):
    (block,) = re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)
    return block


@pytest.mark.parametrize(("page", "runs"), [("README.md", 54), ("docs/spec.md", 54)])
def test_example_specs_resolve(page, runs):
    Path("spec.yaml").write_text(example(page, "yaml"))
    assert len(plan(read_spec("spec.yaml")).runs) == runs


def test_the_plug_in_example_learns():
    Path("mine.py").write_text(example("docs/plugins.md", "python"))
    Path("spec.yaml").write_text(example("docs/plugins.md", "yaml"))
    assert list(fedbench.sweep("spec.yaml", workers=0).runs.accuracy > 0.9) == [True, True]


def test_the_python_example_runs_and_its_columns_are_documented():
    names = {}
    exec(example("docs/results.md", "python"), names)
    results = names["results"]
    columns = {*results.runs.columns, *results.curves.columns}
    assert {name for name in columns if f"`{name}`" not in text("docs/results.md")} == set()


def test_the_model_example_runs():
    exec(example("docs/architectures.md", "python"), names := {})
    assert names["features"].isfinite().all()


def test_figure_6_is_drawn(sweep):
    sweep("runs/paper-communication", architectures=["net", "one-pixel"])
    exec(example("docs/paper.md", "python"), names := {})
    assert names["table"].shape == (3, 2)
    assert Path("figure-6.png").stat().st_size


def test_every_key_and_option_is_documented():
    docs = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    names = [*Spec.model_fields, *Train.model_fields, *Augment.model_fields, *PIPELINES]
    for kind in ("architecture", "algorithm", "dataset", "partition"):
        for entry in Catalog().entries(kind):
            names += [entry.name, *entry.aliases, *entry.defaults]
    assert [name for name in names if not re.search(f"`{name}[`=]", docs)] == []

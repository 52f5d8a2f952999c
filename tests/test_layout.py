"""The rules that keep built-ins honest plug-ins."""

import ast

from helpers import ROOT

import fedbench
from fedbench.hashing import DIGEST_LENGTH
from fedbench.registry.catalog import Catalog


def nodes(pattern):
    return [node for file in ROOT.glob(pattern) for node in ast.walk(ast.parse(file.read_bytes()))]


def test_built_ins_use_only_the_public_api():
    found = [
        node
        for kind in ("architectures", "algorithms", "datasets")
        for node in nodes(f"{kind}/*.py")
    ]
    imported = {node.module for node in found if isinstance(node, ast.ImportFrom)}
    imported |= {node.name for node in found if isinstance(node, ast.alias)}
    used = {
        node.attr
        for node in found
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "fedbench"
    }
    assert {name for name in imported if name.startswith("fedbench")} == {"fedbench"}
    assert used <= set(fedbench.__all__)


def test_the_harness_names_no_algorithm_or_architecture():
    names = {*Catalog().names("algorithm"), *Catalog().names("architecture")} - {"timm"}
    constants = {node.value for node in nodes("fedbench/**/*.py") if isinstance(node, ast.Constant)}
    assert not names & constants


def test_every_public_name_exists():
    assert [name for name in fedbench.__all__ if not callable(getattr(fedbench, name))] == []


def test_built_ins_are_recorded_as_shipped():
    """After editing one, see "Run ids" in docs/development.md."""
    kinds = ("architecture", "algorithm", "dataset")
    entries = [entry for kind in kinds for entry in Catalog().entries(kind)]
    assert [entry.name for entry in entries if len(entry.version) == DIGEST_LENGTH] == []

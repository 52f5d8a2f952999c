"""Built-ins are honest plug-ins, imports run one way, and what is public is documented."""

import ast
import graphlib
import re
from collections import Counter

import pytest
from helpers import ROOT, run_python

import fedbench
from fedbench.registry.lookup import Registry
from fedbench.utils.hashing import DIGEST_LENGTH


def nodes(pattern, but=None):
    files = (file for file in ROOT.glob(pattern) if file.parent.name != but)
    return [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]


def test_built_ins_use_only_the_public_api():
    found = [
        node
        for kind in ("architectures", "algorithms", "attacks", "datasets")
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
    names = {*Registry().names("algorithm"), *Registry().names("architecture")}
    names -= {"timm", "transformers", "local"}  # Two libraries, and an address of Ray's.
    # The store's migration knows what built-ins once did.
    found = nodes("fedbench/**/*.py", but="migration")
    constants = {node.value for node in found if isinstance(node, ast.Constant)}
    assert not names & constants


def imports():
    """Of each module, with those inside functions and those for the type checker."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts): file
        for file in ROOT.glob("fedbench/**/*.py")
    }
    del files["fedbench.tools.check_plugin"]  # a plug-in, which is loaded by its path
    found = {}
    for module, file in files.items():
        names = set()
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        found[module] = (names | {f"{name}.__init__" for name in names}) & files.keys()
    return found


def test_imports_follow_the_documented_order():
    docs = (ROOT / "docs/development.md").read_text("utf-8")
    table = docs.partition("| in `fedbench/` | job |")[2].partition("\n\n")[0]
    order = re.findall(r"`(\w+)/?`", " ".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE)))
    found = imports()
    assert set(order) == {module.split(".")[1] for module in found}
    place = {module: order.index(module.split(".")[1]) for module in found}
    assert [
        (one, other) for one in found for other in found[one] if place[other] > place[one]
    ] == []


def test_no_test_module_imports_another():
    imported = {node.module for node in nodes("tests/*.py") if isinstance(node, ast.ImportFrom)}
    imported |= {node.names[0].name for node in nodes("tests/*.py") if isinstance(node, ast.Import)}
    assert "helpers" in imported
    assert [name for name in imported if name.startswith("test_")] == []


def test_no_modules_import_one_another_in_a_circle():
    order = list(graphlib.TopologicalSorter(imports()).static_order())
    assert order.index("fedbench.utils.errors") < order.index("fedbench.cli")


def test_the_public_names_are_those_that_the_docs_use():
    docs = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    assert [name for name in fedbench.__all__ if not callable(getattr(fedbench, name))] == []
    assert [name for name in fedbench.__all__ if not re.search(rf"[`.]{name}\b", docs)] == []
    used = set(re.findall(r"(?<![\w./-])fedbench\.([A-Za-z]\w+)", docs)) - {"json"}
    assert used <= set(fedbench.__all__)


def test_built_ins_are_recorded_as_shipped():
    """After editing one, see "Adding without breaking" in docs/development.md."""
    kinds = ("architecture", "algorithm", "attack", "dataset")
    entries = [entry for kind in kinds for entry in Registry().entries(kind)]
    assert [entry.name for entry in entries if len(entry.version) == DIGEST_LENGTH] == []


@pytest.mark.slow
def test_a_spec_is_read_without_torch():
    """A worker starts once the spec is read, and then imports torch while its sweep does."""
    modules = "fedbench.spec.source, fedbench.experiments.workers.pool, fedbench.report.terminal"
    assert (
        run_python("-c", f"import sys, {modules}; sys.exit('torch' in sys.modules)").returncode == 0
    )


def test_one_name_is_one_class():
    classes = [node for node in nodes("fedbench/**/*.py") if isinstance(node, ast.ClassDef)]
    names = Counter(node.name.lstrip("_") for node in classes)
    assert names["Task"] == 1
    assert [name for name, times in names.items() if times > 1] == []

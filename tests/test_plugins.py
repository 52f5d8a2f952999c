from pathlib import Path

import pytest
import torch
from helpers import ROOT, run_python

import fedbench
from fedbench.registry.lookup import Registry

LINEAR = """\
import torch
import fedbench

@fedbench.architecture("mine", version=1)
def mine(num_classes, width=2):
    layers = [torch.nn.Flatten(), torch.nn.LazyLinear(width), torch.nn.Linear(width, num_classes)]
    return torch.nn.Sequential(*layers)
"""
MINE = {"plugins": ["mine.py"], "architectures": ["mine"]}


def test_an_edited_plug_in_never_reuses_a_result(sweep):
    Path("mine.py").write_text(LINEAR)
    first = sweep(out="out", **MINE).runs.iloc[0]
    Path("mine.py").write_text(LINEAR.replace("Flatten(),", "Tanh(), torch.nn.Flatten(),"))
    second = sweep(out="out", **MINE)
    assert second.runs.run_id[0] != first.run_id
    assert "3.weight" in second.weights(second.runs.run_id[0])


@pytest.mark.parametrize("module", ["my_sizes", "my_parts.torch"])
def test_nor_does_an_edited_module_that_it_imports(sweep, module):
    code = f"from {module} import WIDTH\n" + LINEAR.replace("(width", "(WIDTH")
    Path("mine.py").write_text(code)
    Path("my_parts").mkdir()
    for width in (2, 10):
        Path(module.replace(".", "/") + ".py").write_text(f"WIDTH = {width}")
        results = sweep(out="out", **MINE)
        assert len(results.weights(results.runs.run_id[0])["1.bias"]) == width
        assert results.runs.parameters[0] == 112 * width + 3


def test_nor_does_a_notebooks_redefined_helper(sweep):
    notebook, ids = {"__name__": "notebook"}, []
    exec(LINEAR.replace("Flatten()", "Flatten(), activation()"), notebook)
    for name in ("ReLU", "ReLU", "Tanh"):
        exec(f"def activation(): return torch.nn.{name}()", notebook)
        ids.append(sweep(architectures=["mine"]).runs.run_id[0])
    assert ids[0] == ids[1] != ids[2]


def test_nor_does_an_edited_copy_of_a_built_in(tmp_path, monkeypatch):
    monkeypatch.setattr("fedbench.registry.lookup.BUILTIN", tmp_path)
    Path("algorithms").mkdir()
    code, versions = (ROOT / "algorithms/fedprox.py").read_text(), []
    for text in (code, code.replace("alpha=", "alpha=2 * "), code.replace("alpha=", "alpha=3 * ")):
        Path("algorithms/mine.py").write_text(text)
        versions.append(Registry().find("algorithm", "fedprox").version)
    assert versions[0] == "1"
    assert len(set(versions)) == 3


def test_one_plug_in_may_import_another(sweep):
    Path("mine.py").write_text(LINEAR)
    Path("more.py").write_text(
        "import functools, fedbench, mine\n"
        "fedbench.architecture('wide')(functools.partial(mine.mine, width=9))"
    )
    results = sweep(plugins=["more.py", "mine.py"], architectures=["mine", "wide"])
    assert list(results.runs.parameters) == [112 * 2 + 3, 112 * 9 + 3]


def test_a_librarys_factory_gets_the_number_of_classes():
    fedbench.architecture("squeeze")(lambda **options: torch.nn.Linear(1, options["num_classes"]))
    assert fedbench.create_model("squeeze", 7).out_features == 7


def test_logits_for_other_classes_fail_the_run(sweep):
    Path("mine.py").write_text(LINEAR.replace("(width, num_classes)", "(width, 1000)"))
    assert "logits of shape (7, 1000), not (7, 3)" in sweep(**MINE).runs.error[0]


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("def adjust_gradients(self, visit): ...", {}, "did you mean 'adjust_gradient'"),
        ("def aggregate_fit(self, results): ...", {}, "aggregate_fit is not a hook"),
        ("def __init__(self, mu=1): self.mu = mu", {}, "has no __init__"),
        ("mu = 0.1", {"mu": 1}, "mu: is no option until it has a type"),
    ],
)
def test_an_algorithm_is_never_fedavg_by_mistake(sweep, body, options, message):
    head = "import fedbench\n@fedbench.algorithm('a')\nclass A(fedbench.Algorithm):\n    "
    Path("mine.py").write_text(head + body)
    with pytest.raises(fedbench.InputError, match=message):
        sweep(plugins=["mine.py"], architectures=["resnet"], algorithms=[{"name": "a"} | options])


def test_a_specs_plug_ins_are_its_own(sweep):
    Path("mine.py").write_text(LINEAR)
    sweep(**MINE)
    with pytest.raises(fedbench.InputError, match="unknown architecture 'mine'"):
        sweep(architectures=["mine"])


@pytest.mark.parametrize(
    ("size", "expected"), [("image_size", 6), ("image_size=12", 12), ("image_size=None", 6)]
)
def test_an_architecture_may_ask_for_the_image_size(sweep, size, expected):
    code = LINEAR.replace("width=2", f"{size}, width=2")
    Path("mine.py").write_text(code.replace("LazyLinear(", "Linear(3 * (image_size or 6) ** 2, "))
    results = sweep(**MINE)
    assert results.weights(results.runs.run_id[0])["1.weight"].shape == (2, 3 * expected**2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import torch", "import torch\n1 / 0", r"plugins\[0\]: .*mine\.py, line 2: ZeroDivision"),
        ("import torch", "import torch (", r"plugins\[0\]: .*SyntaxError.*mine\.py, line 1"),
        ('@fedbench.architecture("mine", version=1)', "", "defines no entry"),
        ('("mine", version=1)', "", "give the architecture a name"),
        ("width=2", "width=2, label=''", "option 'label', which is a spec key"),
        ("torch.nn.Sequential(*layers)", "layers", "should return a torch.nn.Module, not list"),
        ("torch.nn.Sequential(*layers)", "layers[0]", "no parameters to train"),
        ("Flatten()", "Flaten()", r"architectures\[0\]: .*mine\.py, line 6: AttributeError"),
    ],
)
def test_a_broken_plug_in_is_refused_with_its_line(sweep, old, new, message):
    Path("mine.py").write_text(LINEAR.replace(old, new))
    with pytest.raises(fedbench.InputError, match=message):
        sweep(**MINE)


def test_an_algorithm_cannot_keep_state_on_itself(sweep):
    @fedbench.algorithm("hoarder")
    class Hoarder(fedbench.Algorithm):
        def finish_visit(self, visit):
            self.last = visit.weights

    assert "FrozenInstanceError" in sweep(algorithms=["hoarder"]).runs.error[0]


SCRIPT = """\
import numpy as np, torch, fedbench

class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1))

@fedbench.architecture("my-net")
def my_net(num_classes: int) -> torch.nn.Module:
    return Net(3, num_classes)

@fedbench.algorithm("half")
class Half(fedbench.Algorithm):
    rate: float = 0.5
    def update_server(self, server):
        server.weights.add_(server.update, alpha=self.rate)

@fedbench.dataset("dark-or-light")
def dark_or_light(count: int = 40) -> fedbench.Dataset:
    y = np.arange(count) % 2
    x = (255 * y).astype(np.uint8).reshape(-1, 1, 1)
    return fedbench.Dataset(x, y, x, y)

spec = {"datasets": ["dark-or-light"], "architectures": ["my-net"], "algorithms": ["half"]}
runs = fedbench.sweep(spec | {"train": {"rounds": 5, "lr": 1}}, out="out", workers=1).runs
print(runs.status[0], runs.accuracy[0])
"""


@pytest.mark.parametrize("arguments", [["script.py"], ["-c", SCRIPT]], ids=["script", "no file"])
@pytest.mark.slow
def test_a_program_sweeps_its_own_entries_with_no_main_guard(arguments):
    Path("script.py").write_text(SCRIPT)
    done = run_python(*arguments)
    assert done.stdout.endswith("done 1.0\n"), done.stdout + done.stderr


def test_list_shows_built_ins_and_plug_ins_with_their_options(cli):
    listed = cli("list", "--plugin", str(ROOT / "tests/plugins/nets.py")).stdout
    for expected in ("fedconv", "block=invertup", "fedavg-share", "dirichlet", "one-pixel", "demo"):
        assert expected in listed


def test_list_shows_the_ranges_that_tuning_searches(cli):
    rows = {line.split()[0]: line for line in cli("list").stdout.splitlines() if line.strip()}
    assert "Tuning searches server_lr from 0.03 to 3 (log), beta from 0 to 0.99." in rows["fedavgm"]
    assert "Tuning" not in rows["fedavg"]


def test_an_algorithm_that_changes_the_model_it_is_shown_changes_no_other_entry(sweep):
    @fedbench.algorithm("measures")
    class Measures(fedbench.Algorithm):
        def check_setting(self, setting):
            next(setting.model.parameters()).requires_grad_(False)
            return ""

    alone = sweep("alone", algorithms=["fedavg"]).runs
    together = sweep("together", algorithms=["measures", "fedavg"]).runs
    assert together.parameters_sent[1] == alone.parameters_sent[0]

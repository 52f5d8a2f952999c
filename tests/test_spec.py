import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import make_arrays
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fedbench
from fedbench.experiments.planning.planner import plan
from fedbench.spec.recipe import Train
from fedbench.spec.schema import Spec
from fedbench.spec.source import read_spec
from fedbench.spec.yaml_text import parse_yaml

CLEAN = """\
datasets:
  - {name: digits, partition: split-3}
architectures:
  - {name: fedconv, size: nano, block: invertup}
algorithms: [fedavg, {name: fedprox, mu: 0.0005}, share, yogi]
train:
  rounds: 10
  optimizer: adamw
"""


def records(spec, *assignments):
    return [run.record for run in plan(read_spec(spec, assignments)).runs]


def ids(spec, *assignments):
    return [record.run_id for record in records(spec, *assignments)]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace("0.0005", "5e-4").replace("10", "010").encode(),
        lambda text: text.replace("0.0005", "'5e-4'").encode(),
        lambda text: text.upper().encode(),
        lambda text: text.replace("share", "FedAVG-Share").replace("yogi", "fedyogi").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n# a title\n\n{text}overrides:\nseeds: [0]\n".encode(),
        lambda text: text.replace("  rounds: 10", "  <<: {rounds: 10, lr: 0.01}").encode(),
        lambda text: text.replace("  - {", "  {").encode(),
    ],
)
def test_a_spec_means_the_same_however_it_is_typed(rewrite):
    Path("clean.yaml").write_text(CLEAN)
    Path("typed.yaml").write_bytes(rewrite(CLEAN))
    assert ids("typed.yaml") == ids("clean.yaml")


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["{!r}", "{:.17E}"]))
def test_any_number_reads_back(number, form):
    assert parse_yaml(f"lr: {form.format(number)}") == {"lr": number}


@pytest.mark.parametrize("label", ["no", "1.10", "007", "2026-01-01", "1e3"])
def test_a_label_is_text(label):
    assert parse_yaml(f"label: {label}") == {"label": label}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("fedavg", "fedavgg", ["algorithms[0]", "did you mean 'fedavg'"]),
        ("mu:", "muu:", ["algorithms[1].muu", "did you mean 'mu'"]),
        ("0.0005", "-1", ["algorithms[1].mu", "greater than or equal to 0"]),
        ("0.0005", "1, mu: 2", ["line 5", "'mu' is repeated"]),
        ("0.0005", "1, MU: 2", ["algorithms[1].mu", "repeated"]),
        ("mu: 0.0005", "grid: {m: [1]}", ["algorithms[1].grid.m", "did you mean 'mu'"]),
        ("mu: 0.0005", "grid: {mu: 1}", ["algorithms[1].grid.mu", "should be a list"]),
        ("mu: 0.0005", "grid: {mu: []}", ["algorithms[1].grid.mu", "is empty"]),
        ("mu: 0.0005", "grid: {mu: [1, 1.0]}", ["algorithms[1]", "another value of its grid"]),
        ("0.0005", "1, grid: {mu: [2]}", ["algorithms[1].grid.mu", "also set outside"]),
        ("yogi", "FedAvg", ["algorithms[3]", "same runs as algorithms[0]"]),
        ("yogi", "{name: yogi, label: share}", ["algorithms[3]", "its own label"]),
        ("yogi", "{tau: 1}", ["algorithms[3].name", "is missing"]),
        ("rounds", "round", ["train.round", "did you mean 'rounds'"]),
        ("10", "0", ["train.rounds", "greater than or equal to 1"]),
        ("10", "true", ["train.rounds", "should be a number"]),
        ("10", "2.5", ["train.rounds", "integer"]),
        ("adamw", "adam", ["train.optimizer", "did you mean 'adamw'"]),
        ("rounds: 10", "lr: .nan", ["train.lr", "finite"]),
        ("rounds: 10", "lr: 0x_", ["cannot be read"]),
        ("rounds: 10", "lr: 0,01", ["train.lr", "'0,01'"]),
        ("rounds: 10", "clip_norm: off", ["train.clip_norm", "write null"]),
        ("rounds: 10", "mean: [1, 2]", ["train.mean", "3 items"]),
        ("rounds: 10", "clients_per_round: 6", ["train.clients_per_round", "has 5 clients"]),
        ("rounds: 10", "augment: imagenett", ["train.augment", "did you mean 'imagenet'"]),
        ("rounds: 10", "augment: {rotat: 5}", ["train.augment.rotat", "did you mean 'rotate'"]),
        ("rounds: 10", "augment: {resized_crop: [1, 0.1]}", ["resized_crop", "the least and"]),
        ("train:", "exclude: {algorithm: yog}\ntrain:", ["exclude[0].algorithm", "'yogi'"]),
        ("train:", "exclude: {architecture_options: {stm: 1}}\ntrain:", ["exclude[0]", "'stem'"]),
        ("train:", "exclude: {architecture_options: {stem: swim}}\ntrain:", ["stem", "'swin'"]),
        ("train:", "exclude: {architecture_options: {stem: [swin, conv]}}\ntrain:", ["no run"]),
        ("nano", "nano, keep_norm: off", ["keep_norm", "none, all"]),
        ("train:", "exclude: {dataset: digits}\ntrain:", ["exclude", "leaves no run"]),
        (
            "train:",
            "reported: {source: a, figures: [{accuracy: 95}]}\ntrain:",
            ["reported.figures[0].accuracy", "0.9 for 90%"],
        ),
        (
            "train:",
            "reported: {source: a, figures: [{accuracy: 1}, {algorithm: yogi}]}\ntrain:",
            ["reported.figures[1]", "same runs as figures[0]"],
        ),
        ("  rounds", "\trounds", ["line 7", "replace tabs"]),
        ("datasets:\n", "name: a\nnote:\xa0b\ndatasets:\n", ["line 3", "no-break spaces"]),
        ("train:", "target: 90\ntrain:", ["target", "0.9 for 90%"]),
        ("train:", "seeds: 3\ntrain:", ["seeds", "should be a list"]),
        ("train:", "seeds: [1, 1]\ntrain:", ["seeds", "repeated"]),
        ("train:", "plugins: [mine.py]\ntrain:", ["plugins[0]", "mine.py does not exist"]),
        ("train:", "x: !!python/name:os.system\ntrain:", ["line 6", "not valid YAML"]),
        ("algorithms", "algoritms", ["algoritms", "did you mean 'algorithms'"]),
        ("train:", "rule: pooled\ntrain:", ["rule", "unknown key", "remove it"]),
        ("split-3", "split3", ["datasets[0].partition", "did you mean 'split-3'"]),
        ("split-3", "natural", ["datasets[0].partition", "no natural partition"]),
        ("split-3", "[iid, split-3]", ["datasets[0].partition", "grid"]),
        ("split-3", "{name: iid, client: 3}", ["partition.client", "did you mean 'clients'"]),
        ("digits", "folder, path: scans", ["datasets[0].path", "scans does not exist"]),
        ("nano", "nanno", ["architectures[0].size", "did you mean 'nano'"]),
        ("nano", "nano, pretraind: true", ["architectures[0].pretraind", "'pretrained'"]),
        ("nano", "nano, pretrained: true", ["architectures[0].pretrained", "no weights"]),
        (
            "train:",
            "overrides: [{when: {architecture: fedcon}, train: {lr: 1}}]\ntrain:",
            ["overrides[0].when.architecture", "did you mean 'fedconv'"],
        ),
        (
            "train:",
            "overrides: [{when: {algorithm: yogi}, algorithm: {mu: 1}}]\ntrain:",
            ["overrides[0].algorithm.mu", "server_lr"],
        ),
        (CLEAN, "", ["is not a spec"]),
    ],
)
def test_a_wrong_spec_exits_2_with_file_key_and_mend(cli, old, new, expected):
    Path("study.yaml").write_text(CLEAN.replace(old, new))
    result = cli("sweep", "study.yaml", "--out", "out")
    assert result.exit_code == 2
    assert result.stderr.startswith("error: study.yaml: ")
    assert all(part in result.stderr for part in expected), result.stderr
    assert not Path("out").exists()


def test_grids_multiply_and_name_their_entries(spec):
    dirichlet = {"name": "dirichlet", "clients": 3, "grid": {"alpha": [0.1, 1]}}
    found = records(
        spec(
            datasets=[
                {"name": "npz", "path": "data.npz", "grid": {"partition": ["iid", dirichlet]}}
            ],
            architectures=[{"name": "net", "grid": {"dropout": [0, 0.1], "batch_norm": [False]}}],
            algorithms=[{"name": "yogi", "label": "Y", "beta1": 0, "grid": {"tau": [0.004, 1]}}],
            seeds=[0, 1],
        )
    )
    assert len({record.run_id for record in found}) == len(found) == 3 * 2 * 2 * 2
    assert {record.labels.algorithm for record in found} == {"Y (tau=0.004)", "Y (tau=1.0)"}
    assert {record.labels.architecture for record in found} == {
        "net (batch_norm=false, dropout=0.0)",
        "net (batch_norm=false, dropout=0.1)",
    }
    assert {record.labels.partition for record in found} == {
        "iid",
        "dirichlet (clients=3, alpha=0.1)",
        "dirichlet (clients=3, alpha=1.0)",
    }


def test_overrides_apply_in_order_and_only_where_they_match(spec, notices):
    overrides = [
        {"when": {"architecture": "net"}, "train": {"lr": 0.2, "clip_norm": None}},
        {"when": {"architecture": "Mine", "algorithm": ["fedprox"]}, "train": {"lr": 0.3}},
        {"when": {"architecture": "net", "algorithm": "fedprox"}, "algorithm": {"mu": 5}},
        {"when": {"partition": "iid"}, "train": {"lr": 9}},
    ]
    found = records(
        spec(
            architectures=["one-pixel", {"name": "net", "label": "mine"}],
            algorithms=["fedavg", {"name": "fedprox", "squared": False}],
            train={"clip_norm": 1},
            overrides=overrides,
        )
    )
    assert "overrides[3] matches no run" in notices.text
    recipes = [record.settings.train.as_dict() for record in found]
    assert [(train["lr"], train["clip_norm"], train["rounds"]) for train in recipes] == [
        (0.05, 1, 3),
        (0.05, 1, 3),
        (0.2, None, 3),
        (0.3, None, 3),
    ]
    assert [record.settings.algorithm.options for record in found[1::2]] == [
        {"mu": 0.01, "squared": False},
        {"mu": 5, "squared": False},
    ]


def test_set_is_the_same_as_editing_the_spec(spec):
    edited = spec(train={"lr": 3e-4}, seeds=[4], architectures=[{"name": "net", "dropout": 0.5}])
    original = spec()
    assert ids(original, "Train.LR=3e-4", "seeds=[4]", "architectures[0].dropout=.5") == ids(edited)
    assert original == spec()


def test_set_reaches_every_entry_and_into_a_pipeline(spec):
    original = spec(
        algorithms=["fedprox", {"name": "fedprox", "squared": False}], train={"augment": "x-ray"}
    )
    found = records(original, "algorithms.*.mu=3", "train.augment.rotate=0")
    assert [each.settings.algorithm.options["mu"] for each in found] == [3, 3]
    augment = found[0].settings.train.as_dict()["augment"]
    assert (augment["rotate"], augment["resized_crop"]) == (0, [0.8, 1.2])


def test_a_runs_id_ignores_paths_labels_targets_and_spelt_out_defaults(spec):
    np.savez("copy.npz", **make_arrays())
    same = spec(
        name="other",
        target=0.1,
        datasets=[{"name": "npz", "path": "copy.npz", "partition": "natural", "label": "d"}],
        algorithms=[{"name": "FedProx", "mu": 0.01, "label": "a"}],
        train={"momentum": 0.9, "image_size": 6, "mean": 0.5, "weight_decay": 0},
    )
    assert ids(same) == ids(spec(algorithms=["fedprox"]))


def test_a_runs_id_follows_its_data_and_weights(spec, start):
    pretrained = spec(architectures=[{"name": "net", "pretrained": "start.pt"}])
    found = ids(spec()) + ids(pretrained)
    start[0].weight.data[0, 0, 0, 0] += 1
    torch.save(start.state_dict(), "start.pt")
    found += ids(pretrained)
    for key in make_arrays():
        arrays = make_arrays()
        arrays[key].flat[0] = (arrays[key].flat[0] + 1) % 3
        np.savez("data.npz", **arrays)
        found += ids(spec())
    assert len(set(found)) == 8


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in itertools.pairwise("abcdefghij")
)
WIDE = str(list(range(1, 61)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "#" * 2**18, "over 256 KiB"),
        (CLEAN + "note: " + "[" * 5000 + "]" * 5000, "line 9: nested over 32 deep"),
        (BOMB + CLEAN, "line 6: with its aliases"),
        (CLEAN + "seeds: &s [*s]", "inside its own anchor"),
        (CLEAN + f"seeds: {list(range(25_001))}", "1 × 1 × 4 × 25001 runs, and the limit"),
        (
            CLEAN.replace(
                "block: invertup", f"grid: {{layer_scale: {WIDE}, depths: {[[1]] * 999}}}"
            ),
            "architectures: has over 5,000 entries",
        ),
        (CLEAN.replace("split-3", "{name: iid, clients: 100001}"), "less than or equal to 100000"),
    ],
    ids=range(7),
)
def test_a_spec_past_a_limit_is_refused(cli, text, message):
    Path("study.yaml").write_text(text)
    result = cli("sweep", "study.yaml")
    assert result.exit_code == 2
    assert message in result.stderr


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 9) | st.floats() | st.text("ab1. -", max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["name", "grid", "when", "path", "label", 1]), inner, max_size=3
        )
    ),
    max_leaves=5,
)
PLACES = [
    *Spec.model_fields,
    *(f"train.{key}" for key in Train.model_fields),
    *(f"datasets.0.{key}" for key in ("name", "partition", "grid", "limit", "classes", "label")),
    *("algorithms.0", "architectures.0.norm", "architectures.0.pretrained", "architectures.0.grid"),
]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(PLACES), ANYTHING)
def test_any_value_anywhere_is_planned_or_refused_with_its_place(spec, place, value):
    assignment = f"{place}={yaml.safe_dump(value, default_flow_style=True)}"
    try:
        planned = plan(read_spec(spec(), [assignment]))
    except fedbench.InputError as error:
        assert error.source
        assert error.key
    else:
        assert len({run.record.run_id for run in planned.runs}) == len(planned.runs) > 0


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.permutations(["fedavg", "yogi", "share"]),
    st.lists(st.integers(0, 9), min_size=1, unique=True),
)
@pytest.mark.slow
def test_a_runs_id_does_not_depend_on_the_rest_of_its_spec(spec, algorithms, seeds):
    together = ids(spec(algorithms=algorithms, seeds=seeds))
    assert len(set(together)) == 3 * len(seeds)
    assert ids(spec(algorithms=algorithms[-1:], seeds=seeds[-1:])) == together[-1:]


def test_ids_stay_the_same_from_release_to_release():
    """If this fails, users' sweeps would train again: see docs/development.md."""
    Path("clean.yaml").write_text(CLEAN)
    assert ids("clean.yaml")[1] == "b616778e082432ee"

"""All that is published in leaderboards/ follows from the records that are committed there."""

import itertools
import json
import re
import runpy
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, contents, text
from scipy import stats
from stand_ins import png, write_files

import fedbench
from docs.mkdocs_hooks import built_site
from fedbench.experiments.planning.planner import plan
from fedbench.registry.lookup import Registry
from fedbench.spec.labels import Labels
from fedbench.spec.recipe import PLAIN_PREPROCESSING, Train
from fedbench.spec.schema import seed_steps_of
from fedbench.spec.source import read_spec
from fedbench.store.folders import OutputFolder
from fedbench.store.ledger import Ledger
from fedbench.utils.hashing import digest

STUDIES = ROOT / "leaderboards"
PUBLISHED = {
    "batchnorm-nano": "tuned.yaml",
    "cifar10-finetuned-nano": "tuned.yaml",
    "cifar10-nano": "tuned.yaml",
    "cifar10-pretrained": "tuned.yaml",
    "fedconv-ablation-nano": "spec.yaml",
    "fedconv-clipping-nano": "spec.yaml",
    "heart-disease": "tuned.yaml",
    "heart-disease-flamby": "spec.yaml",
    "niid-bench": "spec.yaml",
    "pacs": "tuned.yaml",
    "pacs-scenarios": "tuned.yaml",
    "retina-vessels": "tuned.yaml",
}
# Only a part of this study is trained. These are the `--set` values that choose the part.
PARTS = {
    "niid-bench": ["seeds=[0]", "exclude=[{partition: shards}, {algorithm: [fedprox, fednova]}]"]
}
# Planning these needs pretrained weights or large images. Each has this number of cells.
COSTLY_TO_PLAN = {
    "cifar10-finetuned-nano": 15,
    "cifar10-pretrained": 90,
    "pacs": 220,
    "pacs-scenarios": 48,
    "retina-vessels": 15,
}
WITHOUT_CLAIMS = {"heart-disease-flamby", "niid-bench"}
KEPT_IN_GIT = re.compile(
    r"/site/(leaderboard\.md|(fedbench|published|samples/\w+|runs/\w+/(run|state))\.json)$"
)

each_study = pytest.mark.parametrize("name", PUBLISHED)


def published_source(name, *changes):
    if changes and PUBLISHED[name] == "tuned.yaml":  # The tests plan it on other images.
        changes = (*changes, "tuned.allow_changes=true")
    return read_spec(STUDIES / name / PUBLISHED[name], [*PARTS.get(name, []), *changes])


def published_spec(name):
    return published_source(name).spec


def records(name):
    return [
        (json.loads(text(run / "run.json")), json.loads(text(run / "state.json")))
        for run in (STUDIES / name / "site/runs").iterdir()
    ]


def test_every_site_is_checked_here():
    assert {site.parent.name for site in STUDIES.glob("*/site")} == PUBLISHED.keys()


def pictures_that_pages_show():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *STUDIES.glob("*/README.md")]
    pictures = set()
    for page in pages:
        for link in re.findall(r"\]\(([^)]*site/figures/[^)]*)\)", text(page)):
            pictures.add((page.parent / link).resolve())
    return pictures


@pytest.mark.packaging
def test_git_holds_only_the_records_the_tables_and_the_pictures_that_pages_show():
    listed = subprocess.check_output(["git", "ls-files", "*/site/*"], cwd=STUDIES, text=True)
    others = {STUDIES / file for file in listed.splitlines() if not KEPT_IN_GIT.search(file)}
    assert others == pictures_that_pages_show()


@each_study
def test_publish_may_replace_the_committed_files(name):
    site = STUDIES / name / "site"
    files = contents(site).keys() - {"published.json"}
    Ledger(site / "published.json", "--site").refuse_foreign(files)


def records_and_tables(site):
    files = [site / "leaderboard.md", site / "fedbench.json"]
    files += [*site.glob("runs/*/*"), *site.glob("samples/*")]
    return {file.relative_to(site): text(file) for file in files}


@pytest.mark.slow
@each_study
def test_the_committed_tables_follow_from_the_committed_records(name):
    """If this fails, see "Publishing a study here" in leaderboards/README.md."""
    committed = records_and_tables(STUDIES / name / "site")
    rebuilt = records_and_tables(built_site(name))
    assert rebuilt.keys() == committed.keys()
    for file, content in committed.items():
        assert rebuilt[file] == content, file


@pytest.mark.slow
def test_each_picture_that_a_page_shows_is_a_figure_of_its_site():
    """Its bytes follow matplotlib's release, so they are not compared."""
    for picture in pictures_that_pages_show():
        study = picture.relative_to(STUDIES).parts[0]
        assert (built_site(study) / "figures" / picture.name).exists()


@pytest.mark.slow
@each_study
def test_the_tables_have_the_means_of_the_raw_records(name):
    metric = "dice" if name == "retina-vessels" else "accuracy"
    scores = {}
    for record, state in records(name):
        assert record["run_id"] == digest(record["settings"])
        train = record["settings"]["train"]
        rounds = range(train["eval_every"], train["rounds"] + 1, train["eval_every"])
        if record["settings"]["algorithm"]["name"] == "fed3r":
            rounds = [1]
        assert (state["status"], state["curve"]["round"]) == ("done", list(rounds))
        # Each fold has its own settings, so the folds of a cell share only their labels.
        cell = record["labels"]["algorithm"] if record.get("folds") else record["settings_id"]
        scores.setdefault(cell, []).append(state["curve"][metric][-1])
    table = pd.read_csv(built_site(name) / "leaderboard.csv", dtype={"settings_id": str})
    seeds = published_spec(name).seeds
    folds = published_spec(name).datasets[0].get("folds", 1)
    sizes = {folds * count for count in seed_steps_of(seeds) or [len(seeds)]}
    assert set(map(len, scores.values())) <= sizes
    cells = table.algorithm if folds > 1 else table.settings_id
    means = table.score if metric == "dice" else table.accuracy
    assert dict(zip(cells, means, strict=True)) == pytest.approx(
        {key: statistics.mean(each) for key, each in scores.items()}
    )


def write_images(folder, classes):
    images = {
        f"{split}/{n % classes}/{n}.png": png(n % 5)
        for split in ("train", "test")
        for n in range(100)
    }
    write_files(folder, images)


def write_patients(file):
    """Random patients, with the columns that heart-disease/prepare.py writes."""
    rng = np.random.default_rng(0)
    columns = {}
    for name in ("age", "trestbps", "chol", "thalach", "oldpeak"):
        columns[name] = rng.integers(0, 40, 200)
    for name, values in {"sex": 2, "fbs": 2, "exang": 2, "cp": 4, "ca": 4}.items():
        columns[name] = rng.integers(0, values, 200)
    for name in ("restecg", "slope", "thal"):
        columns[name] = rng.integers(0, 3, 200)
    columns["disease"] = rng.choice(["no", "yes"], 200)
    columns["hospital"] = rng.choice(["Cleveland", "Hungary", "Long Beach", "Switzerland"], 200)
    file.parent.mkdir(parents=True)
    patients = pd.DataFrame(columns)
    # As in the real table. Each column with a missing value adds an input to the model.
    for name in patients.columns.drop(["age", "sex", "cp", "disease", "hospital"]):
        patients[name] = patients[name].mask(rng.random(200) < 0.04)
    patients.to_csv(file, index=False, float_format="%g")


@pytest.mark.parametrize("name", [name for name in PUBLISHED if name not in COSTLY_TO_PLAN])
def test_the_records_are_of_the_committed_spec(name):
    def without_digests(settings):
        blanked = {kind: settings[kind] | {"digest": None} for kind in ("dataset", "partition")}
        return json.dumps(settings | blanked, sort_keys=True)

    path = Path(published_spec(name).datasets[0]["path"])
    changes = [f"root={Path.cwd()}"]
    if name == "heart-disease":  # Other patients have other folds, which tuned values refuse.
        changes.append("tuned.entries.*.basis=null")
    if path.suffix == ".csv":
        write_patients(path)
    else:
        write_images(path, classes=len(records(name)[0][0]["classes"]))
    for plugin in published_spec(name).plugins:
        shutil.copy(STUDIES / name / plugin, plugin)
    runs = plan(published_source(name, *changes)).runs
    assert sorted(without_digests(run.record.settings.as_dict()) for run in runs) == sorted(
        without_digests(record["settings"]) for record, _ in records(name)
    )


@pytest.mark.parametrize("name", COSTLY_TO_PLAN)
def test_the_records_have_the_values_of_the_tuned_spec(name):
    spec = yaml.safe_load(text(STUDIES / name / "tuned.yaml"))
    architectures = {each["label"]: each for each in spec["architectures"]}
    entries = {Labels(**each["cell"]): each for each in spec["tuned"]["entries"]}
    seen = set()
    for record, _ in records(name):
        seen.add(cell := Labels(**record["labels"]))
        settings, entry = record["settings"], entries[cell]
        label = record["label_parts"]["architecture"]["title"]
        asked, model = architectures[label], settings["architecture"]
        train = dict(spec["train"])
        for override in spec.get("overrides", []):
            if {label, asked["name"]} & set(np.ravel(override["when"]["architecture"])):
                train |= override["train"]
        train |= entry["train"]
        recipe = Train.model_validate(train).model_dump(mode="json", include=set(train))
        assert recipe.items() <= (PLAIN_PREPROCESSING | settings["train"]).items()
        assert entry.get("algorithm", {}).items() <= settings["algorithm"]["options"].items()
        has_weights = "pretrained" in asked or "model" in asked
        assert (model["name"], bool(model["weights"])) == (asked["name"], has_weights)
        assert model["options"].get("trainable") == asked.get("trainable")
        for key in ("limit", "test_limit"):
            assert settings["dataset"]["options"].get(key) == spec["datasets"][0].get(key)
    assert seen == entries.keys()
    assert len(seen) == COSTLY_TO_PLAN[name]


def test_the_headline_study_trains_only_heads_in_every_cell_of_its_grid():
    spec = published_spec("cifar10-pretrained")
    runs = [record for record, _ in records("cifar10-pretrained")]
    assert {run["settings"]["architecture"]["options"]["trainable"] for run in runs} == {"head"}
    cells = {frozenset(run["labels"].items()) for run in runs}
    assert len(cells) == 2 * len(spec.architectures) * len(spec.algorithms)


def test_the_finetuned_models_start_from_the_pretraining_of_its_spec():
    spec = read_spec("cifar100-pretrain-nano").spec
    started_from = set()
    for record, _ in records("cifar10-finetuned-nano"):
        if not record["is_from_scratch"]:
            weights = record["labels"]["architecture"].partition(", pretrained ")[2]
            started_from.add((record["settings"]["architecture"]["name"], weights[:-7]))
    pretraining = f"{spec.train.rounds} rounds on CIFAR-100"
    assert started_from == {(model["name"], pretraining) for model in spec.architectures}


def test_the_finetuning_page_has_the_drift_of_the_records():
    page = text(STUDIES / "cifar10-finetuned-nano/README.md")
    results = fedbench.load(STUDIES / "cifar10-finetuned-nano/site")
    runs = results.runs.query("partition == 'split-3'")
    rows = []
    for label, seeds in runs.groupby("architecture_label"):
        model, is_pretrained, _ = label.partition(" pre-trained")
        if is_pretrained:
            lr = results.settings(seeds.run_id.iloc[0])["train"]["lr"]
            rounds = results.curves[results.curves.run_id.isin(seeds.run_id)]
            drift, agreement = rounds.drift.mean(), rounds.agreement.mean()
            rows.append(f"| {model} | {lr} | {drift:.2f} | {agreement:.2f} |")
    assert [row in page for row in rows] == [True] * 5


@pytest.mark.parametrize("name", PARTS)
def test_a_page_prints_the_command_for_its_part_of_a_study(name):
    options = " ".join(f"--set '{change}'" for change in PARTS[name])
    assert f"fedbench sweep {name} {options}\n" in text(STUDIES / name / "README.md")


@pytest.mark.parametrize("name", [name for name in PUBLISHED if PUBLISHED[name] == "tuned.yaml"])
def test_the_tuned_spec_is_the_protocol_with_the_best_trials_values(name):
    study = STUDIES / name
    tuned, protocol = read_spec(study / "tuned.yaml").spec, read_spec(study).spec
    tune = tuned.tune.model_copy(update={"trials": protocol.tune.trials})  # The budgets hold it.
    untuned = {"name": None, "root": None, "tuned": None, "tune": tune}
    assert tuned.model_copy(update=untuned) == protocol
    assert (study / tuned.root).resolve() == ROOT
    trials = pd.read_csv(study / "trials.csv")
    assert set(trials.groupby("study").size()) == {
        each.budget.trials for each in tuned.tuned.entries
    }
    # Each study fills the column of its own score.
    scores = trials.filter(regex="accuracy|dice").bfill(axis=1).iloc[:, 0]
    is_done = trials.status == "done"
    best = trials.loc[scores[is_done].groupby(trials.study).idxmax()]
    best = best.set_index("study").filter(regex=r"\.")
    for entry in yaml.safe_load(text(study / "tuned.yaml"))["tuned"]["entries"]:
        title = "{architecture} + {algorithm}".format(**entry["cell"])
        if len(protocol.datasets) > 1 or "grid" in protocol.datasets[0]:
            title += ", {dataset} on {partition}".format(**entry["cell"])
        if "scenario" in entry["cell"]:
            title += ", {scenario}".format(**entry["cell"])
        if "fold" in entry:
            title += f", fold {entry['fold']}"
        recipe = title.replace(f"+ {entry['cell']['algorithm']}", "+ FedAvg")
        stages = [title, f"{recipe}: recipe", f"{title}: options", f"{title}: clients' models"]
        assert dict(best.reindex(stages).ffill().iloc[-1].dropna()) == {
            f"{kind}.{key}": value
            for kind in ("train", "algorithm")
            for key, value in entry.get(kind, {}).items()
        }


@each_study
def test_the_site_judges_the_claims_of_the_spec(name):
    spec = published_spec(name)
    stored = OutputFolder(STUDIES / name / "site").sweep_record()
    assert (stored.claims, stored.ordered) == (spec.claims, spec.ordered)
    assert bool(spec.claims) == (name not in WITHOUT_CLAIMS)


def tables_as_columns(page):
    header = r"^\| (?:algorithm|architecture|claim|entry|step) \|.*\n"
    tables = re.findall(rf"{header}(?:\|.*\n)+", text(page), re.MULTILINE)
    return [
        set(zip(*(row.split("|") for row in table.splitlines()), strict=True)) for table in tables
    ]


@each_study
def test_a_pages_tables_are_columns_of_the_published_ones(name):
    shown = tables_as_columns(STUDIES / name / "README.md")
    published = tables_as_columns(STUDIES / name / "site/leaderboard.md")
    assert shown
    assert [each for each in shown if not any(each <= whole for whole in published)] == []


def test_runs_that_two_studies_each_trained_are_the_same():
    first, second = (
        {record["run_id"]: state["curve"] for record, state in records(f"fedconv-{name}-nano")}
        for name in ("ablation", "clipping")
    )
    assert [first[key] == second[key] for key in first.keys() & second.keys()] == [True] * 6


def test_the_gpu_study_is_the_same_comparison():
    nano, small = (read_spec(f"cifar10-{size}").spec for size in ("nano", "small"))
    for key in ("algorithms", "exclude", "seeds", "overrides", "claims"):
        assert getattr(small, key) == getattr(nano, key)
    assert [each | {"size": "nano"} for each in small.architectures] == nano.architectures
    assert small.datasets[0]["grid"] == nano.datasets[0]["grid"]


def test_the_ablation_goes_one_change_at_a_time_to_fedconv():
    results = fedbench.load(STUDIES / "fedconv-ablation-nano/site")
    runs = results.runs.query("seed == 0").sort_values("architecture_label")
    steps = [results.settings(run_id)["architecture"]["options"] for run_id in runs.run_id]
    assert [
        [key for key in after if after[key] != before[key]]
        for before, after in itertools.pairwise(steps)
    ] == [["activation"], ["keep_activation"], ["keep_norm"], ["stem"], ["kernel_size"]]
    defaults = dict(Registry().find("architecture", "fedconv").defaults)
    del defaults["trainable"], defaults["lora"]  # They are in no record while they are unused.
    assert steps[-1] == defaults | {"size": "nano", "block": "normal", "depths": [1, 1, 1]}
    models = [fedbench.create_model("resnet-m", 10, **step) for step in steps]
    own = fedbench.create_model("fedconv", 10, size="nano", block="normal")
    assert {(each.width, each.depths) for each in models} == {(own.width, own.depths)}


def test_only_the_original_heart_disease_files_are_prepared():
    prepare = runpy.run_path(str(STUDIES / "heart-disease/prepare.py"))["prepare"]
    with pytest.raises(SystemExit, match=r"cleveland\.data is missing"):
        prepare(Path.cwd())
    Path("processed.cleveland.data").write_text("50,1,1,120,200,0,0,150,0,1,1,0,3,0\n")
    with pytest.raises(SystemExit, match=r"cleveland\.data is not the original"):
        prepare(Path.cwd())
    assert not Path("hospitals.csv").exists()


def test_the_flamby_page_sets_each_reported_figure_beside_ours():
    study = STUDIES / "heart-disease-flamby"
    row = r"^\|.*(Pooled|FedAvg|FedYogi)[^|]*\| (\S+ ± \S+) \| (\S+) \|$"
    shown = re.findall(row, text(study / "README.md"), re.MULTILINE)
    answers = text(study / "site/leaderboard.md").partition("## More tables")[0]
    assert sorted(shown) == sorted(re.findall(row, answers, re.MULTILINE))
    assert len(shown) == len(published_spec(study.name).reported.figures)


@pytest.mark.parametrize("metric", ["accuracy", "auroc"])
def test_the_heart_disease_page_has_the_gains_of_the_records(cli, metric):
    study = STUDIES / "heart-disease"
    rows = {}
    for entry in ("FedAvg", "FedAvg-FT"):
        options = ["--table=joining", f"--only={entry}", f"--metric={metric}", "--format=markdown"]
        table = cli("leaderboard", str(study / "site"), *options).stdout
        for row in re.findall(r"^\| (.*) \| undecided \|$", table, re.MULTILINE):
            hospital, patients, ill, _, alone, gain, _ = row.split(" | ")
            rows.setdefault(hospital, [hospital, patients, ill, alone]).append(gain)
    page = text(study / "README.md").splitlines()
    assert [f"| {' | '.join(row)} |" in page for row in rows.values()] == [True] * 4


def test_the_retinas_page_has_the_gains_of_the_records(cli):
    study = STUDIES / "retina-vessels"
    options = ["--table=joining", "--only=FedAvg", "--format=markdown"]
    table = cli("leaderboard", str(study / "site"), *options).stdout.replace("\\_", "_")
    rows = re.findall(r"^(\| .* \|)[^|]*\| undecided \|$", table, re.MULTILINE)
    assert [row in text(study / "README.md").splitlines() for row in rows] == [True] * 2


def test_a_mean_that_only_the_seeds_decide_says_why_it_is_undecided(cli):
    site = STUDIES / "retina-vessels/site"
    table = cli("leaderboard", str(site), "--table=architectures", "--format=markdown").stdout
    assert table.count("| undecided | may not hold on other patients |") == 4
    assert "more seeds" not in table


def test_the_retinas_table_keeps_each_childs_eyes_in_one_split():
    script = runpy.run_path(str(STUDIES / "retina-vessels/prepare.py"))
    with pytest.raises(SystemExit, match=r"01_test\.tif is missing"):
        script["prepare"](Path.cwd())
    for eye in (*script["drive"](), *script["chase"]()):
        write_files(Path.cwd(), {eye.path: b"", eye.mask: b""})
    script["prepare"](Path.cwd())
    eyes = pd.read_csv("masks.csv")
    assert eyes.groupby(["client", "split"]).size().to_dict() == {
        ("CHASE_DB1", "test"): 8,
        ("CHASE_DB1", "train"): 20,
        ("DRIVE", "test"): 20,
        ("DRIVE", "train"): 20,
    }
    children = eyes.path.str.extract(r"Image_(\d+)")[0]
    assert set(eyes.groupby(children).split.nunique()) == {1}
    assert eyes.groupby(children).group.first().nunique() == 14


def test_backbones_that_crop_share_one_note():
    tables = text(STUDIES / "pacs/site/leaderboard.md")
    assert tables.count("sees no image's edges") == 1
    assert "Each of ResNet-50, ViT-S, Swin-T, ConvNeXt-T and DINOv2-S sees no" in tables


def test_the_readme_and_the_pacs_page_have_fedavgs_means_of_the_records():
    scores = {}
    for record, state in records("pacs"):
        if record["labels"]["algorithm"] == "FedAvg":
            backbone = record["label_parts"]["architecture"]["title"]
            by_dataset = scores.setdefault(backbone, {})
            accuracy = 100 * state["curve"]["accuracy"][-1]
            by_dataset.setdefault(record["labels"]["dataset"], []).append(accuracy)
    for backbone in ("ResNet-50", "ViT-S", "Swin-T", "ConvNeXt-T", "DINOv2-S"):
        own, *unseen = (seeds for _, seeds in sorted(scores[backbone].items()))
        headline = f"| {backbone} | {np.mean(own):.1f} | {np.mean(unseen):.1f} |"
        assert headline in text(ROOT / "README.md")
        margins = stats.t.ppf(0.975, 2) * stats.sem(unseen, axis=1)
        columns = " | ".join(map("{:.2f} ± {:.2f}".format, np.mean(unseen, axis=1), margins))
        row = f"| {backbone} | {columns} | {np.mean(unseen):.2f} |"
        assert row in text(STUDIES / "pacs/README.md")

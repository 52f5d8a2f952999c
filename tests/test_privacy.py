"""What a published site withholds by default, and that its results stay the same without it."""

import json
import re
import shutil
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, contents, make_arrays
from PIL import Image
from stored import store

import fedbench
from fedbench.report.site.small_counts import without_small_numbers
from fedbench.report.site.withholding import without_examples

pytestmark = pytest.mark.filterwarnings("ignore:.*(, such as |In both the)")
MARK = "zqx"  # No word, digest or number has these letters in a row.


@pytest.fixture
def publish(cli, monkeypatch):
    def run(*arguments, site="site", figures=False):
        with monkeypatch.context() as patch:
            if not figures:
                patch.setattr("fedbench.report.plots.files.charts", lambda *_: ())
            result = cli("publish", *(arguments or ["out"]), "--site", site)
        assert result.exit_code == 0, result.stderr
        return result

    return run


def holders(text, site="site"):
    """Return the files whose name or content has the text. Pixels are not searched."""
    found = []
    for name, content in contents(site).items():
        parts = [name.encode(), content]
        if name.endswith(".png"):
            parts[1] = repr(Image.open(Path(site, name)).info).encode()
        if name.endswith(".svg"):
            parts[1] = re.sub(rb"base64,[^\"]*", b"", content)
        if name.endswith(".pdf"):
            streams = re.findall(rb"(?s)stream\r?\n(.*?)endstream", content)
            parts[1] = re.sub(rb"(?s)stream\r?\n.*?endstream", b"", content)
            for stream in streams:
                with suppress(zlib.error):
                    # A PDF's text may have two bytes a letter, and a spacing between any two.
                    page = zlib.decompress(stream).replace(b"\0", b"")
                    if b" Tf" in page:
                        parts.append(re.sub(rb"\)\s*-?[\d.]*\s*\(", b"", page))
        if any(text.lower().encode() in part.lower() for part in parts):
            found.append(name)
    return found


def records(site="site", name="run.json"):
    return [json.loads(file.read_bytes()) for file in sorted(Path(site).glob(f"runs/*/{name}"))]


def write_manifest(file, rows, header="path,label,client,group,split"):
    """A row's image follows from its number, unless it is a copy of row 0."""
    for number, (path, *_) in enumerate(rows):
        (image := Path(file).parent / path).parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(0 if "copy" in path else number)
        Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).save(image)
    Path(file).write_text("\n".join([header, *map(",".join, rows)]))


@pytest.fixture
def marked(sweep, start):
    """A sweep in which every name that the user did not choose to publish has the mark."""
    rows = [
        (
            f"{MARK}-scans/{MARK}{n}{'-copy' * (n == 59)}.png",
            ("normal", "tumour")[n % 2],
            f"{MARK}-site-{'abc'[n // 24]}",
            f"{MARK}-patient-{n // 4}",
            "test" if n >= 48 or n % 8 > 5 else "train",
        )
        for n in range(60)
    ]
    write_manifest(f"{MARK}-data/{MARK}.csv", rows, f"path,label,{MARK}_site,group,split")
    Path(f"{MARK}-counts.csv").write_text(f"client,normal,tumour\n{MARK}-n,7,2\n{MARK}-s,3,9")
    data = {"name": "manifest", "path": f"{MARK}-data/{MARK}.csv"}
    data["columns"] = {"client": f"{MARK}_site"}
    tables = [
        {"name": "table", "counts": {f"{MARK}-north": [7, 3], f"{MARK}-south": [2, 8]}},
        {"name": "table", "counts": {f"{MARK}-north": [7, 4], f"{MARK}-south": [2, 8]}},
        {"name": "table", "path": f"{MARK}-counts.csv"},
    ]
    claim = {"claim": "Ours is better", "ahead": "natural"}
    claim["behind"] = f"table (path={MARK}-counts.csv)"
    named = data | {"label": "Scans"}
    datasets = [named, named | {"grid": {"partition": tables}}, data | {"resize": 6}]
    return sweep("out", datasets=datasets, claims=[claim], seeds=[0, 1], train={"rounds": 1})


def verdicts(cli, folder, *arguments):
    board = json.loads(cli("leaderboard", folder, "--format", "json", *arguments).stdout)
    cells = pd.DataFrame(board["entries"])
    judged = cells.filter(regex="^(accuracy|balanced|score|verdict|p_corrected|more_seeds|tms)")
    winners = [table["answer"][0] for table in board["tables"]]
    return judged.to_json(), winners, [claim["verdict"] for claim in board["claims"]]


def test_no_name_is_in_any_byte_of_a_site_and_its_results_are_the_same(marked, publish, cli):
    printed = publish().stdout
    assert holders(MARK) == []
    assert MARK not in printed
    assert "  class names: normal | tumour\n" in printed
    assert re.search(r"labels: Scans \| natural .* manifest \(resize=6\) \[\w{6}\]", printed)
    assert "files: " in printed and "dataset-path.csv" in printed
    assert any(
        b"options in the spec are withheld" in page for page in contents("site/cells").values()
    )
    assert verdicts(cli, "site") == verdicts(cli, "out")
    assert len(fedbench.load("site").runs.groupby(["dataset_label", "partition_label"])) == 5
    markdown = Path("site/leaderboard.md").read_text("utf-8")
    assert re.search(r"[+-][\d.]+ ± [\d.]+ over table \\?\[\w{6}", markdown)

    for folders in (["site"], ["site", "out"], ["out", "site"]):
        publish(*folders, site="again")
        assert contents("again") == contents("site")

    publish("out", "--disclose", "all", site="open")
    for text in (f"{MARK}-site-c", f"{MARK}59-copy.png", f"{MARK}-north", f"{MARK}-data/"):
        assert holders(text, "open")
    publish("open", site="closed")
    assert holders(MARK, "closed") == []


@pytest.mark.slow
def test_no_name_is_in_a_figure(marked, publish):
    publish(figures=True)
    assert holders(MARK) == []
    # The search does find text in each kind of figure.
    assert {Path(name).suffix for name in holders("tumour")} >= {".svg", ".pdf"}


def test_a_leaked_image_is_reported_without_its_name(sweep, spec_file, publish, cli):
    rows = [
        (f"img/{n}.png", ("tumour", "normal")[n % 2], f"Site {'AB'[n // 10]}", f"MRN-{n // 2}")
        for n in range(20)
    ]
    rows = [(*row, "test" if n % 5 == 4 else "train") for n, row in enumerate(rows)]
    write_manifest("m/leak.csv", [*rows, ("img/SURNAME-copy.png", *rows[0][1:3], "MRN-99", "test")])
    datasets = [{"name": "manifest", "path": "m/leak.csv"}]
    warnings.simplefilter("always")
    for arguments in (["manifest", "--set", "path=m/leak.csv"], [spec_file(datasets=datasets)]):
        warned = cli("inspect", *arguments).stderr
        assert warned.count("Identical to a training image: 1 of 5 test images, such as") == 1
    with pytest.warns(UserWarning):
        sweep("out", datasets=datasets, train={"rounds": 1})
    publish()
    assert [holders(text) for text in ("SURNAME", "MRN-", "Site A", "leak.csv")] == [[]] * 4
    assert (
        "Identical to a training image: at most 10 of at most 10 test images."
        in records()[0]["data_notes"]
    )
    publish("out", "--disclose", "examples")
    assert holders("SURNAME") and not holders("Site A")


def test_a_held_out_site_is_named_only_on_request(sweep, publish):
    rows = [(f"{n}.png", "ab"[n % 2], f"Site {'ABC'[n // 24]}", str(n), "train") for n in range(72)]
    write_manifest("loso.csv", [(*r[:4], "test") if r[2] == "Site B" else r for r in rows])
    sweep("out", datasets=[{"name": "manifest", "path": "loso.csv"}], train={"rounds": 1})
    assert "client-names: the clients' names" in publish().stdout.partition("Withheld")[2]
    assert holders("Site B") == []
    assert list(fedbench.load("site").clients.client) == ["0", "1", "2"]
    assert records()[0]["class_counts"] == [[12, 12], [12, 12]]  # Nothing here is small.
    printed = publish("out", "--disclose", "Client-Names").stdout
    assert "clients' names: Site A | Site C | Site B" in printed
    assert "| Site B |" in Path("site/leaderboard.md").read_text("utf-8")


def test_a_released_folder_loses_its_names_and_small_counts(publish, cli):
    shutil.copytree(ROOT / "tests/releases/format-1/out", "out")
    for file in Path("out/runs").glob("*/run.json"):
        record = json.loads(file.read_bytes())
        record["data_notes"] = [
            f"Identical to a training image: 12 of 30 test images, such as {MARK}.png and b.png."
        ]
        file.write_text(json.dumps(record))
    publish()
    assert holders(MARK) == holders("partition.json") == []
    assert {n for each in records() for row in each["class_counts"] for n in row} == {10, 20}
    assert verdicts(cli, "site") == verdicts(cli, "out")


def test_a_small_count_does_not_follow_by_subtraction(publish):
    counts = {"class_counts": [[40, 3], [57, 0], [11, 30]], "client_sizes": [43, 57, 41]}
    facts = counts | {"classes": ["a", "b"], "test_sizes": [31, 22], "ks": 3 / 43}
    store("net", [0.7] * 3, record=facts, state={"client_accuracies": [0.1, 0.2, 0.3]})
    publish()
    (record,), (state,) = records(), records(name="state.json")
    assert record["class_counts"] == [[40, 10], [60, 0], [20, 30]]
    assert (record["client_sizes"], record["ks"]) == ([50, 60, 50], 0.07)
    assert (record["test_sizes"], state["client_accuracies"]) == ([31, 22], [0.1, 0.2, 0.3])
    publish("out", "--disclose", "small-counts")
    assert records()[0].items() >= facts.items()
    # The totals of another partition of the same images would give it away too.
    even = facts | {"class_counts": [[54, 16], [54, 17]], "client_sizes": [70, 71]}
    store("net", [0.7] * 3, partition="iid", record=even)
    publish()
    assert [[60, 20], [60, 20]] in [each["class_counts"] for each in records()]


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "sensitivity:rare"])
def test_a_tiny_class_loses_its_count_and_scores_but_no_verdict_changes(publish, cli, metric):
    facts = {"classes": ["usual", "rare", "other"], "test_sizes": [85, 3, 12]}
    facts["client_sizes"] = [50, 50]
    # Guessing gives 85%, and would give 75% by the rounded counts. Equal seeds need the floor.
    for name, score, recalls in (
        ("weak", 0.8, [0.8, 2 / 3, 0.75]),
        ("constant", 0.86, [1, 0, 0]),
        ("good", 0.93, [0.95, 1 / 3, 0.75]),
        ("better", 0.94, [0.95, 2 / 3, 0.75]),
    ):
        for seed in range(3):
            store(name, [score] * 3, seed, record=facts, state={"class_accuracy": recalls})
    assert "has a class with at most 10 test images" in publish("out", "--metric", metric).stderr
    assert verdicts(cli, "site") == verdicts(cli, "out", "--metric", metric)
    classes = fedbench.load("site").classes
    assert list(classes.test_images[:3]) == [90, 10, 20]
    shown = set(classes.dropna(subset="accuracy")["class"])
    assert shown == ({"usual", "rare"} if "rare" in metric else {"usual"})
    assert "Measured on at most 120 test images" in Path("site/leaderboard.md").read_text("utf-8")


def test_a_client_with_few_test_images_has_no_score(sweep, publish):
    arrays = {name: np.concatenate([each] * 3) for name, each in make_arrays().items()}
    np.savez("owned.npz", **arrays, client_test=np.repeat([0, 1, 2], [47, 40, 3]))
    datasets = [{"name": "npz", "path": "owned.npz"}]
    results = sweep("out", datasets=datasets, train={"rounds": 1})
    publish()
    site = fedbench.load("site")
    # Client 0, with 21 training images, is the next smallest.
    assert list(site.clients.accuracy.fillna(-1)) == [-1, results.clients.accuracy[1], -1]
    assert site.runs.worst_client_accuracy.isna().all()
    assert site.runs.client_accuracy[0] == results.runs.client_accuracy[0]


def test_a_rare_finding_and_a_client_that_is_left_out(sweep, publish, cli):
    arrays = {name: np.concatenate([each] * 3) for name, each in make_arrays().items()}
    for split, images in (("y_train", 180), ("y_test", 90)):
        arrays[split] = np.stack([np.arange(images) % n == 0 for n in (2, 3, 25, 4)], 1).astype(int)
    arrays["client_train"] = np.repeat([f"{MARK}-{name}" for name in "abc"], 60)
    np.savez(f"{MARK}.npz", **arrays)
    datasets = [{"name": "npz", "path": f"{MARK}.npz", "test_client": "each"}]
    results = sweep("out", datasets=datasets, train={"rounds": 1})
    publish()
    assert holders(MARK) == []
    assert verdicts(cli, "site") == verdicts(cli, "out")
    assert "| entry | mean | worst | #0 | #1 | #2 |" in Path("site/leaderboard.md").read_text(
        "utf-8"
    ).replace("\\", "")
    site = fedbench.load("site")
    assert list(site.classes.test_images[:4]) == [30, 20, 10, 20]
    assert list(site.classes.auroc[:4].fillna(-1)) == [*results.classes.auroc[:2], -1, -1]
    assert not [c for c in records(name="state.json")[0]["curve"] if c.endswith((":2", ":3"))]


def test_a_plug_ins_ids_and_other_routes_are_closed(sweep, publish, start):
    @fedbench.dataset("mine")
    def mine(skip: list[int] | None = None, ward: str = MARK) -> fedbench.Dataset:
        return fedbench.Dataset(**make_arrays())

    datasets = [{"name": "mine", "skip": [7654321], "ward": f"{MARK}), limit=3"}]
    sweep("first", datasets=datasets, train={"rounds": 1})
    Path(MARK).mkdir()
    shutil.copy("start.pt", MARK)
    nets = [{"name": "net", "pretrained": each} for each in ("first", f"{MARK}/start.pt")]
    sweep("out", datasets=datasets, architectures=nets, train={"rounds": 1})
    publish()
    assert holders(MARK) == holders("7654321") == []
    assert "start.pt" in records()[0]["files"] + records()[1]["files"]


def test_changes_to_a_study_keep_only_safe_values(publish):
    given = ["train.lr=0.1", "datasets.0.limit=50", f"datasets.0.partition.counts.{MARK}=[1]"]
    changes = [f"--set {each}" for each in (*given, f"root={MARK}")]
    reported = {"source": "a paper", "target": 0.9, "figures": {}, "changes": changes}
    store("net", [0.5] * 3, record={"reported": reported})
    publish()
    withheld = ["--set datasets=withheld", "--set root=withheld"]
    assert records()[0]["reported"]["changes"] == changes[:2] + withheld


@pytest.mark.parametrize(
    ("note", "published"),
    [
        ("Only tested: 1 client, such as 'A.\nB'.", "Only tested: 1 client."),
        ("In both splits: 1 group.", "In both splits: at most 10 groups."),
        (
            "Black: 7 of 1,005 in 12-bit, 0.5 or 3%.",
            "Black: at most 10 of 1,005 in 12-bit, 0.5 or 3%.",
        ),
        ("Give each image's group.", "Give each image's group."),
        ("A later note on 'Site A' and more.", "A later note on ..."),
        ("A later note on scans/17 and more.", "A later note on ..."),
        ("A later note on 17.png and more.", "A later note on ..."),
    ],
)
def test_a_note_on_the_data(note, published):
    for text in (note, published):
        assert without_small_numbers(without_examples(text)) == published


def test_an_unknown_choice_writes_nothing(cli):
    store("net", [0.5] * 3)
    result = cli("publish", "out", "--site", "site", "--disclose", "client-name")
    assert (result.exit_code, Path("site").exists()) == (2, False)
    assert "did you mean 'client-names'" in result.stderr

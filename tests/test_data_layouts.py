"""Tables and folders as hospitals export them: labels, splits, patients and companions."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom.data
import pytest
from helpers import example, make_arrays, read_dataset
from PIL import Image
from stand_ins import png, write_files

import fedbench
from fedbench.spec.yaml_text import parse_yaml

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def manifest(header, *rows, **options):
    """Row n lists n.png, whose brightness says n."""
    lines = [f"path,{header}", *(f"{at}.png,{row}" for at, row in enumerate(rows))]
    images = {f"{at}.png": png(at) for at in range(len(rows))}
    write_files(".", images | {"list.csv": "\n".join(lines)})
    return read_dataset("manifest", path="list.csv", **options)


def folder(*names, **options):
    write_files("scans", {name: png(at % 6) for at, name in enumerate(names)})
    return read_dataset("folder", path="scans", **options)


def parquet(split, labels, feature):
    table = pa.table({"image": [png(at) for at in range(len(labels))], "label": labels})
    described = json.dumps({"info": {"features": {"label": feature}}})
    Path("hub").mkdir(exist_ok=True)
    pq.write_table(
        table.replace_schema_metadata({"huggingface": described}), f"hub/{split}.parquet"
    )


def shades(pixels):
    return (pixels[:, 0, 0, 0] // 50).tolist()


def test_the_documented_values(notices):
    rows = ["No,1,NA,PA", "1.0,2,NA,PA", "YES,3.0,a,PA", "0,4,b,PA", "-1.0,1,c,PA", "0,1,d,Lateral"]
    data = manifest(
        "label,split,group,View", *rows, **parse_yaml(example("docs/own-data.md", "yaml", 1))
    )
    no_group, skipped = data.notes
    assert "2 images, such as row 2" in no_group
    assert "2 rows, such as 1 with the view 'Lateral', 1 with the label '-1.0'" in skipped
    assert "No row has the label ''" in notices.text
    assert (data.classes, data.y_train.tolist(), shades(data.x_test)) == (("0", "1"), [0, 1], [3])
    assert list(data.group_train) == ["", ""]
    assert (shades(data._validation.x_test), data._validation.y_test.tolist()) == ([2], [1])


@pytest.mark.parametrize(
    ("header", "rows", "options", "message"),
    [
        ("label,group", ["a,NA", "b,NA"], {}, r"row 2 has no group, only 'NA'"),
        ("label", ["1.0", "0.0", "-1.0"], {}, r'row 4 .*\{"-1.0": skip\}'),
        ("label", ["a", "b", "a; b"], {}, 'row 4 .* label_separator: ";"'),
        ("label", ["a|x", "b|y"], {}, "looks like several"),
        (
            "label,split",
            ["a,train", "b,train", "a,test", "c,val"],
            {},
            "row 5 has the validation class",
        ),
    ],
)
def test_what_may_be_misread_is_refused(header, rows, options, message):
    with pytest.raises(fedbench.InputError, match=message):
        manifest(header, *rows, **options)


def test_how_label_columns_were_read_is_noted():
    data = manifest("a,b,c", "1,0,0", "0,1,0", columns={"label": [*"abc"]})
    assert (data.classes, data.notes[0].endswith("such as c.")) == (("a", "b"), True)
    data = manifest("a,b", "1,0", "0,1", "0,0", columns={"label": [*"ab"]})
    assert (data.is_multi_label, data.notes[0].endswith("such as row 4.")) == (True, True)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (["a", ""], {"label_separator": "|"}, r'row 3 has no label.*\{"": skip\}'),
        (["a", "\u200b"], {}, "row 3 has no label"),
        (["a", "b"], {"values": {"lable": {"a": "b"}}}, "no column 'lable'.* values"),
        (["a", "b"], {"values": {"label": {"1": "a", "1.0": "b"}}}, "two meanings"),
        (["a", "b"], {"columns": {"group": "{path/2}"}}, "row 2 .* has no part 2"),
        (["a", "b"], {"columns": {"group": "{site}-{path}"}}, "no column 'site'"),
        (["a", "b"], {"columns": {"group": ["path", "label"]}}, "give the group one column"),
        (["a", "b"], {"test_path": "list.csv"}, "row 2 and row 2 both list .* split"),
        (["a", "b"], {"test_path": "test.txt"}, "line 2 of test.txt has '7.png', and no row"),
    ],
)
def test_a_wrong_option_or_cell_is_refused(rows, options, message):
    Path("test.txt").write_text("0.png\n7.png\n")
    with pytest.raises(fedbench.InputError, match=message):
        manifest("label", *rows, **options)


def test_a_bar_may_be_part_of_a_name_and_an_empty_cell_no_finding():
    assert manifest("label", "a", "a|b", label_separator="").classes == ("a", "a|b")
    data = manifest("label", "B | a|", "", "b", label_separator="|", values={"label": {"": None}})
    assert (data.classes, data.y_train.tolist()) == (("a", "B"), [[1, 1], [0, 0], [0, 1]])


def test_spacing_and_invisible_characters_make_no_new_name():
    rows = ["no  tumour,Site\u00a0A,P 1", "no tumour,Site A,P1\u200b", "ill\ufeff,SiteA,p1"]
    data = manifest("label,client,group", *rows, "ill,Site B,P2")
    assert (data.classes, data.y_train.tolist()) == (("ill", "no tumour"), [1, 1, 0, 0])
    assert data.client_train.tolist() == ["Site A"] * 3 + ["Site B"]
    assert data.group_train.tolist() == ["P 1"] * 3 + ["P2"]


def test_a_template_tells_apart_the_patients_of_two_sites():
    rows, columns = ["a,X,1", "b,Y,1", "a,X,", "b,X,"], {"group": "{client}-{id}"}
    data = manifest("label,client,id", *rows, columns=columns)
    assert "2 images" in data.notes[0]
    groups = data.group_train.tolist()
    assert groups == ["X-1", "Y-1", "", ""]


def test_validation_rows_change_nothing_in_a_sweep():
    rows = ["a,train,x", "b,train,y", "a,test,"]
    plain, data = (manifest("label,split,client", *own) for own in (rows, [*rows, "B,val,Y"]))
    assert (data.digest, data.classes, plain._validation) == (plain.digest, ("a", "b"), None)
    validation = data._validation
    assert (shades(validation.x_test), *validation.y_test, *validation.client_test) == ([3], 1, "y")


def test_one_file_for_each_split():
    tables = {"t/test.csv": "Label;Path\nb;x.png", "val.jsonl": '{"path": "y.png", "label": "a"}'}
    write_files(".", tables | {"t/x.png": png(4), "y.png": png(5)})
    data = manifest("label", "a", "b", test_path="t/test.csv", val_path="val.jsonl")
    assert (shades(data.x_train), shades(data.x_test), *data.y_test) == ([0, 1], [4], 1)
    assert (shades(data._validation.x_test), *data._validation.y_test) == ([5], 0)


def test_an_id_that_fits_two_files_is_refused_until_one_is_ignored():
    images = {"one/a.1.PNG": png(1), "two/b.png": png(2), "masks/b.png": png(0), "b.txt": "x"}
    write_files(".", images | {"list.csv": "path,label\na.1,x\nB,y"})
    Path("one/loop").symlink_to("..")
    with pytest.raises(fedbench.InputError, match=r"row 3 .* masks/b.png or two/b.png.* ignore"):
        read_dataset("manifest", path="list.csv")
    assert shades(read_dataset("manifest", path="list.csv", ignore=["Masks/"]).x_train) == [1, 2]


def test_an_image_that_alone_needs_a_search_is_refused():
    write_files(
        ".", {"a.png": png(1), "old/b.png": png(2), "l.csv": "path,label\na.png,x\nb.png,y"}
    )
    with pytest.raises(fedbench.InputError, match=r"row 3\. .*old.b\.png"):
        read_dataset("manifest", path="l.csv")


def test_ignore_leaves_out_rows():
    data = manifest("label", "a", "a", "b", ignore=["1.*"])
    assert (shades(data.x_train), "1 row" in data.notes[0]) == ([0, 2], True)


def test_hugging_faces_image_folder():
    rows = "\n".join(json.dumps({"file_name": f"{n}.png", "label": "ba"[n]}) for n in range(2))
    files = {"train/metadata.jsonl": rows, "test/metadata.csv": "file_name,label\n0.png,a"}
    files |= {"train/0.png": png(1), "train/1.png": png(2), "test/0.png": png(3)}
    data = read_dataset("manifest", path=write_files("hub", files))
    assert (shades(data.x_train), data.y_train.tolist()) == ([1, 2], [1, 0])
    assert (shades(data.x_test), data.y_test.tolist()) == ([3], [0])
    with pytest.raises(fedbench.InputError, match="use the dataset manifest"):
        read_dataset("folder", path="hub")
    Path("hub/train/metadata.jsonl").write_text(rows + "\n[1]")
    with pytest.raises(fedbench.InputError, match=r"metadata\.jsonl: row 3 is not JSON"):
        read_dataset("manifest", path="hub")


def test_parquet_with_hidden_test_labels():
    for split, labels in (("train", [0, 1, 2]), ("validation", [1, 0]), ("test", [-1])):
        parquet(split, labels, {"names": ["well", "ill", "unsure"]})
    data = read_dataset("parquet", path="hub")
    assert "hidden (-1): 1 test image" in data.notes[0]
    assert (len(data.y_test), data._validation.y_test.tolist()) == (0, [1, 0])
    values = {"split": {"test": "skip", "validation": "test"}, "label": {"unsure": "ill"}}
    data = read_dataset("parquet", path="hub", values=values)
    assert "1 row" in data.notes[0]
    assert data.classes == ("ill", "well")
    assert (data.y_train.tolist(), data.y_test.tolist()) == ([1, 0, 0], [0, 1])


def test_parquet_with_splits_and_no_patients_says_that_they_are_unchecked():
    parquet("train", [0, 1], {"names": ["well", "ill"]})
    parquet("test", [1, 0], {"names": ["well", "ill"]})
    notes = read_dataset("parquet", path="hub").notes
    assert any("not checked that each patient" in note for note in notes)


def parquet_from_files(paths):
    images = [{"bytes": png(at % 6), "path": path} for at, path in enumerate(paths)]
    labels = [at // 4 % 2 for at in range(len(paths))]
    pq.write_table(pa.table({"image": images, "label": labels}), "scans.parquet")


@pytest.mark.parametrize(
    "pattern", ["patient{}_view{}.png", "scans/P{}/view{}.png", "C:\\scans\\P{}\\view{}.png"]
)
def test_parquet_has_the_patients_of_the_paths_that_it_keeps(pattern):
    parquet_from_files([pattern.format(at // 2, at % 2) for at in range(16)])
    groups = read_dataset("parquet", path="scans.parquet").group_train.tolist()
    assert groups[0::2] == groups[1::2]
    assert len(set(groups)) == 8
    declined = read_dataset("parquet", path="scans.parquet", columns={"group": None})
    assert declined.group_train is None


def test_patients_are_found_in_folders_of_several_depths():
    roots = ["north"] * 8 + ["south/2020/scans"] * 8
    parquet_from_files([f"{root}/P{at // 2}/{at}.png" for at, root in enumerate(roots)])
    groups = read_dataset("parquet", path="scans.parquet").group_train.tolist()
    assert groups == [f"P{at // 2}" for at in range(16)]


def test_an_image_without_a_path_hides_no_other_images_patient():
    parquet_from_files([*(f"case{at // 2}_{at}.png" for at in range(15)), None])
    data = read_dataset("parquet", path="scans.parquet")
    assert data.group_train.tolist()[:15] == [f"case{at // 2}" for at in range(15)]
    assert any("No patient was found for 1 image." in note for note in data.notes)


@pytest.mark.parametrize("paths", [["1.png", "2.png"], ["1.png", None], ["", "."], [None, None]])
def test_parquet_whose_paths_name_no_patient_has_no_groups(paths):
    parquet_from_files(paths * 4)
    assert read_dataset("parquet", path="scans.parquet").group_train is None


def test_parquet_asks_about_folders_that_may_be_patients():
    names = [
        "Ahn",
        "Berg",
        "Cruz",
        "Diaz",
        "Eng",
        "Fox",
        "Gray",
        "Holt",
        "Ito",
        "Jung",
        "Kim",
        "Li",
    ]
    parquet_from_files([f"{name}/{view}.png" for name in names for view in "ab"])
    with pytest.raises(fedbench.InputError, match=r"patients\? If so, write each image's patient"):
        read_dataset("parquet", path="scans.parquet")


def test_parquet_with_a_list_of_labels():
    parquet("train", [[0, 1], [], [1]], {"feature": {"names": ["Mass", "Edema"]}})
    data = read_dataset("parquet", path="hub")
    assert (data.classes, data.y_train.tolist()) == (("Mass", "Edema"), [[1, 1], [0, 0], [0, 1]])


def test_training_testing_and_val_folders():
    data = folder("Training/a/0.png", "Training/b b/1.png", "Testing/a/2.png", "val/B  b/3.png")
    assert (shades(data.x_train), shades(data.x_test)) == ([0, 1], [2])
    assert (shades(data._validation.x_test), *data._validation.y_test) == ([3], 1)


def test_an_empty_val_folder_is_no_split_and_a_faulty_one_is_refused():
    Path("scans/val").mkdir(parents=True)
    assert folder("train/a/0.png", "train/b/1.png", "test/a/2.png")._validation is None
    with pytest.raises(fedbench.InputError, match="validation class 'images'"):
        folder("val/images/3.png")
    assert folder(ignore=["val"])._validation is None


@pytest.mark.parametrize("layout", ["{client}/{split}/{name}", "{split}/{client}/{name}"])
def test_each_clients_val_folder(layout):
    places = [("x", "train", "a"), ("y", "train", "b"), ("x", "test", "a"), ("y", "val", "b")]
    places += [("y", "test", "b")]
    names = (layout.format(client=c, split=s, name=f"{n}/i.png") for c, s, n in places)
    validation = folder(*names, by_client=True)._validation
    assert (shades(validation.x_test), *validation.client_test) == ([3], "y")


@pytest.mark.parametrize(("by_group", "layout"), [("above", "{1}/{0}"), ("below", "{0}/{1}")])
def test_a_patient_level(by_group, layout):
    places = [("a", "p1"), ("a", "p1"), ("b", "p1"), ("b", "p2")]
    names = [f"{layout.format(*place)}/{at}.png" for at, place in enumerate(places)]
    data = folder(*names, by_group=by_group)
    assert (shades(data.x_train), data.y_train.tolist()) == ([0, 1, 2, 3], [0, 0, 1, 1])
    assert data.group_train.tolist() == ["p1", "p1", "p1", "p2"]
    if by_group == "above":
        with pytest.raises(fedbench.InputError, match="by_group: above"):
            folder()
    with pytest.raises(fedbench.InputError, match=r"by_group: .*loose\.png is not in"):
        folder(names[0].split("/")[0] + "/loose.png", by_group=by_group)


def test_masks_are_refused_or_ignored():
    names = ["a/a (1).png", "a/a (1)_mask.png", "b/b (1).png", "b/b (1)_mask.png"]
    with pytest.raises(fedbench.InputError, match="ignore"):
        folder(*names)
    assert shades(folder(ignore=["*_MASK*"]).x_train) == [0, 2]
    with pytest.raises(fedbench.InputError, match=r"ignore: nothing .* 'b/x'"):
        folder(ignore=["*_mask*", "b/x"])


def test_dicom_folders_with_a_window_and_tags():
    header = pydicom.dcmread(pydicom.data.get_testdata_file("CT_small.dcm", download=False))
    header.WindowCenter, header.WindowWidth = 40, 400
    header.save_as(file := io.BytesIO())
    scan = file.getvalue()
    write_files("scans", {"a/0.DCM": scan, "a/IM0001": scan, "b/2.dicom": scan})
    options = {
        "window": [-5000, 10000],
        "tags": {"client": "InstitutionName", "group": "PatientID"},
    }
    data = folder(**options)
    assert (data.y_train.tolist(), data.x_train.min()) == ([0, 0, 1], 232)
    assert (data.client_train[0], data.group_train[0]) == ("JFK IMAGING CENTER", "1CT1")
    Path("list.csv").write_text("path,label\n0,a\nIM0001,a\n2,b")
    assert read_dataset("manifest", path="list.csv", **options).digest == data.digest
    with pytest.raises(fedbench.InputError, match=r"preview\.png is among DICOM files"):
        folder("a/preview.png")
    assert folder(ignore=["*.png"], **options).digest == data.digest


def test_every_loader_of_files_can_pad():
    Image.new("L", (8, 4), 200).save(wide := io.BytesIO(), "png")
    files = {"a/0.png": wide.getvalue(), "b/1.png": wide.getvalue()}
    write_files("scans", files | {".list.csv": "path,label\n0,a\n1,b"})
    pq.write_table(pa.table({"image": list(files.values()), "label": [0, 1]}), "a.parquet")
    paths = {"folder": "scans", "manifest": "scans/.list.csv", "parquet": "a.parquet"}
    for name, path in paths.items():
        column = read_dataset(name, path=path, fit="pad").x_train[0, :, 0, 0]
        assert column.tolist() == [0, 0, 200, 200, 200, 200, 0, 0]


def test_the_validation_keys_of_an_npz():
    arrays = make_arrays()
    own = {"x_val": arrays["x_test"][:2], "client_val": [1, 0], "group_val": ["p", "q"]}
    np.savez("good.npz", **arrays, **own, y_val=[2, 0])
    validation = read_dataset("npz", path="good.npz")._validation
    assert np.array_equal(validation.x_test, own["x_val"])
    assert (*validation.y_test, *validation.client_test) == (2, 0, 1, 0)
    assert validation.group_test.tolist() == ["p", "q"]
    np.savez("bad.npz", **arrays, **own, y_val=[9, 0])
    with pytest.raises(fedbench.InputError, match="y_val has the label 9"):
        read_dataset("npz", path="bad.npz")


@pytest.mark.parametrize(
    ("key", "fix"),
    [("patient_ids_train", "group_train"), ("PatientID", "group_train"), ("x_val", "y_val")],
)
def test_an_npz_key_that_would_be_lost_is_refused(key, fix):
    np.savez("data.npz", **make_arrays(), **{key: [1, 2]})
    with pytest.raises(fedbench.InputError, match=f"{key}.* {fix}"):
        read_dataset("npz", path="data.npz")


def test_other_npz_keys_are_noted():
    np.savez("data.npz", **make_arrays(), composite=[1, 2])
    (note,) = read_dataset("npz", path="data.npz").notes
    assert note.endswith(", such as composite.")


@pytest.mark.parametrize(
    ("stray", "pattern"),
    [
        ("train/loose.png", "loose.png"),
        ("extra/a/3.png", "extra"),
        ("train/a/photo.HEIC", "*.heic"),
        ("train/a/no_suffix", "no_suffix"),
    ],
)
def test_no_image_is_left_out_unless_asked(stray, pattern):
    with pytest.raises(fedbench.InputError, match="ignore"):
        folder("train/a/0.png", "train/b/1.png", "test/a/2.png", stray)
    data = folder(ignore=[pattern])
    assert (shades(data.x_train), shades(data.x_test), data.notes) == ([0, 1], [2], ())


def test_imagenets_unlabelled_test_folder_gives_way_to_test_folder():
    data = folder("train/a/0.png", "train/b/1.png", "val/a/2.png", "test/3.png", test_folder="val")
    assert (shades(data.x_test), len(data.notes)) == ([2], 1)


@pytest.mark.parametrize("name", ["unknown", "Unlabeled", "N_A", "not labelled"])
def test_a_folder_of_images_without_a_label_is_no_class_unless_confirmed(name):
    with pytest.raises(fedbench.InputError, match=name):
        folder("a/0.png", "b/1.png", f"{name}/2.png")
    skipped = folder(values={"label": {name: "skip"}})
    assert (skipped.classes, shades(skipped.x_train)) == (("a", "b"), [0, 1])
    assert "1 image" in skipped.notes[0]
    assert folder(values={"label": {name: name}}).classes == ("a", "b", name)


def test_clients_whose_classes_do_not_meet_are_asked_about():
    with pytest.raises(fedbench.InputError, match="'benign', 'malignant' at x; '0', '1' at y"):
        folder("x/benign/0.png", "x/malignant/1.png", "y/0/2.png", "y/1/3.png", by_client=True)
    matched = parse_yaml("{by_client: true, values: {label: {0: benign, 1: malignant}}}")
    data = folder(**matched)
    assert (data.classes, data.y_train.tolist()) == (("benign", "malignant"), [0, 1, 0, 1])
    assert folder(by_client=True, disjoint_classes=True).num_classes == 4
    assert folder("z/1/4.png", "z/benign/5.png", by_client=True).num_classes == 4


def test_a_shared_test_folder_or_an_empty_class_folder_joins_the_clients_classes():
    names = ["x/a/0.png", "x/b/1.png", "y/c/2.png", "y/d/3.png"]
    assert folder(*names, "test/a/4.png", "test/c/5.png", by_client=True).num_classes == 4
    for empty in ("y/a", "y/e"):
        Path("scans", empty).mkdir()
    data = folder(by_client=True, ignore=["test"])
    assert (data.classes, data.y_train.tolist()) == (tuple("abcde"), [0, 1, 2, 3])


def test_the_names_of_folders_are_not_read_as_typed_cells():
    data = folder("NA/2/0.png", "NA/10/1.png", "other/2/2.png", "other/2.0/3.png", by_client=True)
    assert (data.classes, data.y_train.tolist()) == (("10", "2", "2.0"), [0, 1, 1, 2])
    assert folder(by_client=True, values={"label": {"2": "skip"}}).classes == ("10", "2.0")


def test_a_skipped_folder_has_no_say_in_the_layout():
    names = ["a/P1/0.png", "b/P2/1.png", "unknown/misc/2.png"]
    data = folder(*names, values={"label": {"Unknown": "skip"}})
    assert data.group_train.tolist() == ["P1", "P2"]
    with pytest.raises(fedbench.InputError, match=r"values: .*'unknwn'"):
        folder(values={"label": {"unknwn": "skip"}})


def test_a_plug_ins_rows_become_a_dataset():
    rows = [
        {"label": "well", "client": 7, "group": "P 1"},
        {"label": "ill", "client": 8, "group": "p1"},
        {"label": "?", "client": 8},
        {"label": "Healthy", "split": "test", "group": "P2"},
        {"label": "ILL", "split": "val", "group": "P3"},
    ]
    data = fedbench.read_rows(
        ({"path": png(shade), **row} for shade, row in enumerate(rows)),
        values={"label": {"healthy": "well", "?": "skip"}},
        resize=3,
    )
    assert (data.classes, data.image_shape) == (("ill", "well"), (3, 3))
    assert (shades(data.x_train), data.y_train.tolist()) == ([0, 1], [1, 0])
    assert (shades(data.x_test), data.y_test.tolist()) == ([3], [1])
    assert (data.client_train.tolist(), data.group_train.tolist()) == (["7", "8"], ["P 1", "P 1"])
    assert data._validation.y_test.tolist() == [0]


@pytest.mark.parametrize(
    "change",
    [
        {"patient": "P1"},
        {"label": None},
        {"label": "N/A"},
        {"label": float("nan")},
        {"label": ["a", "b"]},
        {"label": "c", "split": "test"},
        {"split": "holdout"},
        {"client": ""},
    ],
)
def test_a_plug_ins_wrong_row_is_refused(change):
    rows = [{"path": png(1), "label": label, "client": "x"} for label in "aba"]
    rows[2] |= change
    with pytest.raises(fedbench.InputError, match="row 3 "):
        fedbench.read_rows(rows)

"""How image files become pixels, and what the audit finds in them."""

import io
import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

import fedbench
from fedbench.data import image_files, image_reading
from fedbench.data.audit import findings
from fedbench.utils.hashing import digest

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
RAMP = np.arange(20, 180).reshape(10, 16)  # 160 grey levels, with a mean of 99.5
COLOUR = np.dstack([RAMP, RAMP + 30, RAMP[::-1]])


def read(file, **options):
    return fedbench.ImageFiles([file, file], [0, 1], **options).x_train[0]


def dataset(files, **options):
    return fedbench.ImageFiles(files, np.arange(len(files)) % 2, **options)


def audit(data):
    return [each for each in findings(data) if not each.startswith("With no test image")]


def png(values, dtype=np.uint16):
    Image.fromarray(values.astype(dtype)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def item(**tags):
    made = pydicom.Dataset()
    made.update(tags)
    return made


def dicom(values, kind="MONOCHROME2", **tags):
    header = item(SOPClassUID="1.2.840.10008.5.1.4.1.1.7", **tags)
    header.set_pixel_data(values, kind, 8 * values.itemsize)
    header.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


# Each range is that of pydicom's output: the stored bits after the rescale, or else the image's.
@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("CT_small", None),
        ("rtdose_1frame", None),
        ("liver_1frame", None),
        ("JPEG2000", None),
        ("MR_small", (-32768, 32767)),
        ("MR_small_RLE", (-32768, 32767)),
        ("MR_small_bigendian", (-32768, 32767)),
        ("MR_small_implicit", (-32768, 32767)),
        ("MR_small_jp2klossless", (-32768, 32767)),
        ("693_J2KI", (-8192 - 1024, 8191 - 1024)),
        ("examples_overlay", (0, 4095)),
        ("image_dfl", (0, 255)),
        ("examples_palette", (0, 65535)),
        ("examples_rgb_color", (0, 255)),
        ("ExplVR_BigEnd", (0, 255)),
        ("SC_rgb_jpeg_dcmtk", (0, 255)),
        ("SC_ybr_full_422_uncompressed", (0, 255)),
        ("SC_rgb_rle_16bit", (0, 65535)),
    ],
)
def test_pydicoms_samples_are_read_as_it_renders_them(name, limits):
    header = pydicom.dcmread(file := SAMPLES / f"{name}.dcm")
    if header.PhotometricInterpretation == "PALETTE COLOR":
        rendered = apply_color_lut(header.pixel_array, header)
    else:
        rendered = apply_voi_lut(apply_modality_lut(header.pixel_array, header), header)
    expected = np.interp(rendered, limits or (rendered.min(), rendered.max()), (0, 255))
    pixels = image_reading.read_image(str(file), None, 65535)
    assert np.ptp(pixels) > 100
    assert np.abs(pixels - np.atleast_3d(expected)).max() < 0.501


HU = np.array([[-1000, -160, -60, 140, 240, 900]])
STORED = ((HU + 1000) // 2).astype(np.uint16)
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -1000}
WINDOW = {"WindowCenter": [40.5, -600], "WindowWidth": [401, 1500]}
SOFT_TISSUE = [0, 0, 64, 191, 255, 255]
ENHANCED = item(
    PixelValueTransformationSequence=[item(**RESCALE)], FrameVOILUTSequence=[item(**WINDOW)]
)


@pytest.mark.parametrize(
    ("tags", "window", "expected"),
    [
        (RESCALE | WINDOW, None, SOFT_TISSUE),
        (RESCALE, (40, 400), SOFT_TISSUE),
        (RESCALE | WINDOW, (-490, 1020), [0, 210, 235, 255, 255, 255]),
        ({"SharedFunctionalGroupsSequence": [ENHANCED]}, None, SOFT_TISSUE),
        (RESCALE | {"WindowCenter": None, "WindowWidth": None}, None, [0, 113, 126, 153, 166, 255]),
    ],
)
def test_a_ct_is_rescaled_then_windowed_then_inverted(tags, window, expected):
    assert read(dicom(STORED, **tags), window=window)[0, :, 0].tolist() == expected
    negative = read(dicom(STORED, "MONOCHROME1", **tags), window=window)
    assert (255 - negative[0, :, 0]).tolist() == expected


def test_a_voi_lut_comes_before_the_files_window():
    table = item()
    table.add_new("LUTDescriptor", "US", [3, 10, 12])
    table.add_new("LUTData", "US", [0, 819, 4095])
    file = dicom(np.array([[0, 10, 11, 12, 99]], np.uint16), VOILUTSequence=[table], **WINDOW)
    assert read(file)[0, :, 0].tolist() == [0, 0, 51, 255, 255]


def test_dicom_needs_no_suffix_and_no_preamble():
    header = pydicom.dcmread(io.BytesIO(whole := dicom(STORED, **RESCALE, **WINDOW)))
    Path("IM0001").write_bytes(whole)
    item(**{each.keyword: each.value for each in header}).save_as("IM0002", implicit_vr=True)
    assert b"DICM" not in Path("IM0002").read_bytes()
    assert dataset(["IM0001", "IM0002"]).x_train[:, 0, :, 0].tolist() == [SOFT_TISSUE] * 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rtdose", "a stack of 15 frames"),
        ("reportsi", "holds no image"),
        ("JPEG2000-embedded-sequence-delimiter", "no installed decoder .* JPEG 2000.* pip install"),
        ("MR_truncated", "less than expected"),
    ],
)
def test_dicom_that_is_not_one_image_is_refused(name, message, monkeypatch):
    decoder = pydicom.pixels.get_decoder(pydicom.uid.JPEG2000)
    monkeypatch.setattr(decoder, "_available", {})
    with pytest.raises(fedbench.InputError, match=f"{name}.dcm .*{message}"):
        read(SAMPLES / f"{name}.dcm")


def test_tags_give_clients_and_groups_only_on_request():
    files = [dicom(STORED, InstitutionName="AB"[n % 2], PatientID=f"00{n}") for n in range(4)]
    assert (dataset(files).client_train, dataset(files).group_train) == (None, None)
    tags = {"client": "InstitutionName", "group": "PatientID"}
    data = fedbench.ImageFiles(files[:2], [0, 1], files[2:3], [0], tags=tags)
    assert (data.client_train.tolist(), data.client_test.tolist()) == (["A", "B"], ["A"])
    assert (data.group_train.tolist(), data.group_test.tolist()) == (["000", "001"], ["002"])
    validation = data.with_validation(iter(files[3:]), [1])._validation
    assert (validation.client_test.tolist(), validation.group_test.tolist()) == (["B"], ["003"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tags": {"client": "InstitutionName"}}, r"a\.dcm \(it has no InstitutionName"),
        ({"tags": {"client": "StationName"}}, r"a\.dcm \(it has no StationName"),
        ({"tags": {"group": "PatientID"}}, r"b\.png \(it is not DICOM"),
        ({"tags": {"group": "PatientID"}, "group_train": [1, 2]}, "group is already given"),
        ({"tags": {"group": "Patient ID"}}, "not a DICOM keyword"),
        ({"tags": {"site": "PatientID"}}, "site"),
        ({"window": (40, 0)}, "a width above 0"),
        ({"window": (40, np.nan)}, "a width above 0"),
        ({"window": (40, 400), "white_level": 4095}, "keep one"),
        ({"fit": "padd"}, "padd"),
    ],
)
def test_wrong_options_are_refused(options, message):
    Path("a.dcm").write_bytes(dicom(STORED, PatientID="1", StationName=""))
    Path("b.png").write_bytes(png(RAMP))
    with pytest.raises(fedbench.InputError, match=message):
        dataset(["a.dcm", "b.png"], **options)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "float16", "float32", "float64"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_signed_and_floating_tiff_needs_a_window(dtype, byteorder, compression):
    file = tiff((RAMP - 100).astype(dtype), byteorder=byteorder, compression=compression)
    assert (read(file, window=(27.5, 255)) == RAMP[..., None]).all()
    with pytest.raises(fedbench.InputError, match="set window"):
        read(file)


def test_nan_is_refused_and_a_window_applies_to_8_bits_too():
    with pytest.raises(fedbench.InputError, match="NaN"):
        read(tiff(np.full((4, 6), np.nan, np.float32)), window=(0, 1))
    assert (read(png(RAMP, np.uint8), window=(147.5, 255)) == RAMP[..., None] - 20).all()


def test_sixteen_bit_colour_tiff_honours_white_level():
    deep = np.rint(COLOUR * (4095 / 255)).astype(np.uint16)
    planar = tiff(np.moveaxis(deep, 2, 0), photometric="rgb", planarconfig="separate")
    turned = tiff(np.rot90(deep), photometric="rgb", extratags=[(274, "H", 1, 6)])
    for file in (plain := tiff(deep, photometric="rgb"), planar, turned):
        assert (read(file, white_level=4095) == COLOUR).all()
    assert (read(plain) == deep >> 8).all()  # The first release gave these pixels.
    assert audit(dataset([plain] * 2))[0].endswith("set white_level to 4095.")


def test_a_tiff_stack_is_pointed_out_and_a_preview_is_not():
    image = RAMP.astype(np.uint8)
    stack = tiff(np.stack([image, image // 2]), photometric="minisblack")
    assert (read(stack) == RAMP[..., None]).all()
    assert "Only the first page" in audit(dataset([stack] * 2))[0]
    with pytest.raises(fedbench.InputError, match="a stack of 5 frames"):
        read(tiff(np.stack([image] * 5).astype(np.float64), photometric="minisblack"))
    with tifffile.TiffWriter("pyramid.tif") as writer:
        writer.write(image)
        writer.write(image[::2, ::2], subfiletype=1)
    assert (read("pyramid.tif") == RAMP[..., None]).all()
    assert audit(dataset(["pyramid.tif"] * 2)) == []


@pytest.mark.parametrize(
    ("options", "side", "height", "width"),
    [
        ({"resize": 60}, 60, 40, 20),
        ({"resize": 60, "fit": "pad"}, 60, 20, 20),
        ({"resize": 30, "fit": "crop"}, 30, 20, 20),
        ({"fit": "pad"}, 120, 40, 40),
        ({"fit": "crop"}, 60, 40, 40),
    ],
)
def test_pad_and_crop_keep_a_disc_round_and_central(options, side, height, width):
    y, x = np.mgrid[:60, :120] + 0.5
    image = read(png(np.where(np.hypot(y - 30, x - 60) < 20, 200, 50), np.uint8), **options)
    rows, columns = np.nonzero(image[..., 0] > 125)
    assert (image.shape, np.ptp(rows) + 1, np.ptp(columns) + 1) == ((side, side, 3), height, width)
    assert rows.mean() == columns.mean() == (side - 1) / 2
    assert image[0, 0, 0] == (0 if options.get("fit") == "pad" else 50)


def test_each_option_has_its_own_cache_and_the_default_keeps_the_releases(monkeypatch):
    monkeypatch.setattr(image_files, "MAX_BYTES_IN_MEMORY", 0)
    files = [png(RAMP * 16)] * 2
    default = dataset(files)
    assert default.images.file.parent.name == digest([default._content(), None, 65535, 1])
    others = [{"white_level": 4095}, {"window": (0, 9)}, {"window": (9, 4000)}, {"fit": "pad"}]
    assert len({dataset(files, **options).digest for options in [{}, *others]}) == 5


def test_an_exported_reader_gives_the_same_pixels():
    Path("ct.dcm").write_bytes(dicom((RAMP * 4).astype(np.uint16), **RESCALE))
    data = dataset(["ct.dcm"] * 2, window=(-200, 900), fit="pad")
    copy = runpy.run_path(shutil.copy(image_reading.__file__, "."))
    recorded = json.loads(json.dumps(data._reading))
    assert (copy["read_image"]("ct.dcm", **recorded) == data.x_train[0]).all()


def test_a_ct_with_an_offset_is_named_with_a_window_that_shows_it():
    files = [png(RAMP * 2 - 160 + 32768)] * 2
    for options in ({}, {"fit": "pad"}, {"window": (40, 400)}):
        (finding,) = audit(dataset(files, **options))
        assert "from about 32648 to 32966; set window: [32807, 318]" in finding
    shown = dataset(files, window=(32807, 318))
    assert (len(np.unique(shown.x_train)), audit(shown)) == (160, [])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([png(RAMP * 16)] * 4, "4 of the 4 images .* set white_level to 4095"),
        ([png(RAMP * 64)] * 4, "4 of the 4 images .* set white_level to 16383"),
        ([png(RAMP * 16)] + [png(RAMP * 257)] * 3, "1 of the 4 images .* 12-bit files are mixed"),
        ([png(RAMP // 20 + 120, np.uint8)] * 4, "few grey levels: 4 of the 4 .* fill 0 to 255"),
        ([dicom(STORED, **RESCALE)] * 2, "no window of its own: 2 of the 2 .* set window"),
        (
            [png(RAMP, np.uint8), png((RAMP > 99) * 255, np.uint8)],
            r"If masks .* 1 of the 2 images that were looked at, such as training image 1\.$",
        ),
    ],
    ids=["12 bits", "14 bits", "mixed", "faint", "no window", "masks"],
)
def test_suspect_pixels_are_named(files, message):
    (finding,) = audit(dataset(files))
    assert re.search(message, finding)


def test_sound_pixels_are_not_named():
    blank, faint = png(RAMP * 0), png(RAMP // 20 + 240, np.uint8)
    assert audit(dataset([png(RAMP * 257), png(RAMP * 257), blank, faint])) == []
    assert audit(dataset([dicom(STORED, **RESCALE, **WINDOW)] * 2)) == []
    assert audit(dataset([png((RAMP > 30) * 255, np.uint8)] * 2)) == []


@pytest.mark.parametrize(
    ("scan", "mask", "pattern"),
    [
        ("a/benign (1).png", "a/benign (1)_mask.png", "*_mask*"),
        ("a/benign (1).png", "a/benign (1)_mask_1.png", "*_mask*"),
        ("a/ISIC_1.jpg", "a/ISIC_1_Segmentation.png", "*_Segmentation*"),
        ("a/1.png", "a/gt-1.png", "gt-*"),
        ("a/images/1.png", "a/masks/1.png", "masks"),
        ("a/1.png", "a/masks/1_mask.png", "masks"),
    ],
)
def test_a_mask_beside_its_scan_is_refused(scan, mask, pattern):
    with pytest.raises(fedbench.InputError, match=re.escape(f'ignore: ["{pattern}"]')):
        fedbench.ImageFiles([scan, "b/2.png"], [0, 1], [mask], [0])
    with pytest.raises(fedbench.InputError, match="1 of the files are masks"):
        dataset(["1.png", "2.png"]).with_validation([scan, mask], [0, 0])
    # With another label it is a class, and without its scan it is the data.
    assert dataset([scan, mask]).num_classes == dataset(["b/2.png", "b/3.png", mask]).num_classes


def arrays(train=(0, 1), test=(0, 1), **options):
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8)
    return fedbench.Dataset(images[:2], train, images[2:], test, **options)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("00001", "1"),
        ("P007", "p7"),
        ("12.0", "12"),
        ("A 1", "A1 "),
        ("A\u200b1", "A\xa01"),
        ("\ufeff7", "7"),
    ],
)
def test_one_patient_spelt_in_two_ways(one, other):
    (finding,) = audit(arrays(group_train=[one, "x"], group_test=[other, "y"]))
    public, examples = finding.split(", such as ")
    assert public.endswith("Spelt in several ways: 1 group (1 in more than one split)")
    assert repr(one) in examples and repr(other) in examples
    (finding,) = audit(arrays(client_train=[one, other]))
    assert "Spelt in several ways: 1 client, such as" in finding


def test_other_names_and_blank_groups_are_no_finding():
    assert audit(arrays(group_train=["10", "1.05"], group_test=["1", "1.5"])) == []
    assert audit(arrays(group_train=["101", ""], group_test=["11", ""])) == []


def test_groups_that_the_validation_split_shares():
    data = arrays(group_train=["a", "1"], group_test=["c", "d"])
    data = data.with_validation(np.zeros((3, 8, 8), np.uint8), [0] * 3, groups=["a", "c", "01"])
    training, test, alike = audit(data)
    assert training == "In both the training and the validation split: 1 group."
    assert test == "In both the validation and the test split: 1 group."
    assert alike.endswith("such as '01' and '1'.")


def test_absent_classes_with_several_labels_an_image():
    data = arrays([[1, 1, 0], [0, 1, 0]], [[0, 1, 1], [0, 0, 0]], classes="abc")
    assert list(findings(data)) == [
        "With no training image: 1 of the classes, such as 'c'.",
        "With no test image: 1 of the classes, such as 'a'.",
    ]

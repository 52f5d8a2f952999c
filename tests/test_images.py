"""How image files become pixels, and what the audit finds in them."""

import io
import json
import os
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
from fedbench.data import decoding, image_files, image_reading
from fedbench.data.audit import findings
from fedbench.experiments.planning.planner import plan
from fedbench.spec.source import read_spec
from fedbench.statistics.grouping import table_of

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"
RAMP = np.arange(20, 180).reshape(10, 16)  # 160 grey levels, with a mean of 99.5
COLOUR = np.dstack([RAMP, RAMP + 30, RAMP[::-1]])


def read(file, **options):
    return fedbench.ImageFiles([file, file], [0, 1], **options).x_train[0]


def dataset(files, **options):
    return fedbench.ImageFiles(files, np.arange(len(files)) % 2, **options)


def audit(data):
    return [each for each in map(str, findings(data)) if not each.startswith("With no test image")]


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


# Each range is that of pydicom's output: the stored bits after the rescale, or else the dataset's.
@pytest.mark.parametrize(
    ("name", "limits"),
    [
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
    reading = dataset([file] * 2)._reading | {"shape": None}
    pixels = image_reading.read_image(str(file), **reading)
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
        ("JPEG2000-embedded-sequence-delimiter", "decoder .* JPEG 2000.* pip install"),
        ("MR_truncated", "less than expected"),
    ],
)
def test_dicom_that_is_not_one_image_is_refused(name, message, monkeypatch):
    decoder = pydicom.pixels.get_decoder(pydicom.uid.JPEG2000)
    monkeypatch.setattr(decoder, "_available", {})
    with pytest.raises(fedbench.InputError, match=f"{name}.dcm .*{message}"):
        read(SAMPLES / f"{name}.dcm")


def test_tags_give_clients_and_groups():
    files = [dicom(STORED, InstitutionName="AB"[n % 2], PatientID=f"00{n}") for n in range(4)]
    assert dataset(files).client_train is None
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
    assert np.corrcoef(read(plain).ravel(), COLOUR.ravel())[0, 1] > 0.9999
    assert np.ptp(read(plain)) > 220
    assert (read(tiff(deep * 16, photometric="rgb")) == deep >> 4).all()


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_a_file_with_several_frames_is_refused(kind):
    first, second = (Image.fromarray(values.astype(np.uint8)) for values in (RAMP, RAMP // 2))
    with pytest.raises(fedbench.InputError, match="a stack of 2 frames"):
        read(saved(first, kind, save_all=True, append_images=[second]))


def test_a_preview_is_not_a_frame_and_an_image_after_it_is():
    image = RAMP.astype(np.uint8)
    for name, pages in (("pyramid", [image, image[::2, ::2]]), ("late", [image[::2, ::2], image])):
        with tifffile.TiffWriter(f"{name}.tif") as writer:
            for page in pages:
                writer.write(page)
    assert (read("pyramid.tif") == RAMP[..., None]).all()
    for stack in ("late.tif", tiff(np.stack([image] * 2), imagej=True, truncate=True)):
        with pytest.raises(fedbench.InputError, match="a stack of 2 frames"):
            read(stack)
    flat, depth = Image.new("RGB", (8, 8), (90,) * 3), Image.new("RGB", (8, 8))
    assert (read(saved(flat, "MPO", save_all=True, append_images=[depth])) == 90).all()


def test_a_fourth_band_neither_bleaches_the_image_nor_is_dropped():
    bands = np.dstack([COLOUR, RAMP]).astype(np.uint8)
    sparse, hidden, cut_out = bands.copy(), bands.copy(), bands.copy()
    sparse[1:, :, 3] = hidden[..., 3] = 0
    cut_out[..., 3] = np.where(RAMP < 100, 0, 255)
    unmarked = tiff(bands, photometric="rgb", extrasamples=["unspecified"])
    for file in (tiff(bands), tiff(sparse), unmarked, png(bands, "u1"), png(hidden, "u1")):
        with pytest.raises(fedbench.InputError, match="band"):
            read(file)
    for file in (tiff(cut_out), png(cut_out, "u1")):
        assert (read(file) == np.where(RAMP[..., None] < 100, 255, COLOUR)).all()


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


@pytest.fixture
def on_disk(monkeypatch):
    monkeypatch.setattr(image_files, "MAX_BYTES_IN_MEMORY", 0)


def test_each_option_has_its_own_cache(on_disk):
    files = [png(RAMP * 16)] * 2
    others = [{"white_level": 4095}, {"white_level": 65535}, {"window": (9, 4000)}, {"fit": "pad"}]
    assert len({dataset(files, **options).digest for options in [{}, *others]}) == 5


@pytest.mark.skipif(os.name != "posix", reason="it reads POSIX permissions")
def test_only_the_user_can_open_decoded_images(on_disk):
    Path("cache/images").mkdir(parents=True)
    Path("cache/images").chmod(0o755)
    file = dataset([png(RAMP)] * 2).images.file
    assert [path.stat().st_mode & 0o077 for path in (file, *file.parents[:2])] == [0, 0, 0]


def ct(values, **tags):
    return dicom(values.astype(np.int16), Modality="CT", **tags)


def stretched(values, black, white):
    return np.rint(np.interp(values, (black, white), (0, 255)))


@pytest.mark.parametrize("make", [ct, png])
@pytest.mark.parametrize("max_bytes", [0, 2**26])
def test_files_without_a_scale_share_one_in_every_split(make, max_bytes, monkeypatch):
    monkeypatch.setattr(image_files, "MAX_BYTES_IN_MEMORY", max_bytes)
    values = np.array([RAMP, RAMP + 45, RAMP + 352, RAMP + 400])
    files = list(map(make, values))
    expected = stretched(values, 20, 531)
    for _ in range(2):  # The second time, the scale comes from the cache.
        data = fedbench.ImageFiles(files[:2], [0, 1], files[2:3], [0])
        data = data.with_validation(files[3:], [1])
        early_subset = data._subset(np.array([0]), np.array([1]), held_out=True)
        assert np.abs(early_subset.x_test[..., 0] - expected[1]).max() <= 1
        assert np.abs(data._validation.x_test[..., 0] - expected[3]).max() <= 1
        assert np.abs(data.x_train[..., 0] - expected[:2]).max() <= 1
        assert re.search("20 .black.*531 .white", audit(data)[-1])


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ([ct(HU)] * 2, {}, "-1000 to 900; set window"),
        ([png(HU + 32768)] * 2, {}, "31768 to 33668; set window"),
        ([ct(HU, **WINDOW), ct(HU, WindowCenter=-600, WindowWidth=1500)], {}, "one grey scale"),
        ([ct(HU, **WINDOW), ct(HU)], {}, "image 1 has no window"),
        ([png(RAMP * 16)] + [png(RAMP * 257)] * 3, {}, "flatten 1 of the images: image 0"),
        ([png(RAMP + 32768)] * 2, {"window": (40, 400)}, r"set window: \[32867.5, 159\]"),
        ([ct(RAMP + 1000, **WINDOW)] * 2, {}, "own window shows nothing"),
        ([ct(HU), png(RAMP, np.uint8)], {"window": (40, 400)}, "8-bit pictures such as image 1"),
    ],
    ids=["wide", "offset", "two windows", "one window", "depths", "missed", "stale", "screenshot"],
)
def test_a_scale_that_would_hide_the_images_is_refused(files, options, message):
    with pytest.raises(fedbench.InputError, match=message):
        _ = dataset(files, **options).x_train


def test_sixteen_bits_that_are_used_keep_their_whole_range():
    assert (read(png(RAMP * 257)) == RAMP[..., None]).all()


STEPS = np.linspace(0, 4095, 12).astype(np.uint16)[None]


def table(entries, first, bits, dtype="<u2"):
    made = item()
    made.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    made.add_new("LUTData", "OW", np.rint(entries).astype(dtype).tobytes())
    return [made]


@pytest.mark.parametrize(
    "tags",
    [
        {"VOILUTSequence": table(np.linspace(0, 255, 4096), 0, 8)},
        {"VOILUTSequence": table(np.linspace(0, 255, 4096), 0, 8, "u1")},
        {"VOILUTSequence": table(np.linspace(0, 511, 4096), 0, 9)},
        {"VOILUTSequence": table(np.arange(4096), 2**16 - 1024, 12), "RescaleIntercept": -1024},
        {"ModalityLUTSequence": table(np.arange(4096) * 2, 0, 16)},
        {"WindowCenter": 2048, "WindowWidth": 4096, "VOILUTFunction": ""},
        {"WindowCenter": 2048, "WindowWidth": 4096, "RescaleSlope": None, "RescaleIntercept": None},
        {"WindowCenter": 0, "WindowWidth": 0},
        {
            "PresentationLUTSequence": table(np.arange(4096)[::-1], 0, 12),
            "PresentationLUTShape": "INVERSE",
        },
    ],
)
def test_a_ramp_stays_a_ramp(tags):
    header = pydicom.dcmread(io.BytesIO(dicom(STEPS)))
    header.update(tags)
    header.add_new("PixelPaddingValue", "US", None)
    header.save_as(file := io.BytesIO())
    assert np.abs(read(file.getvalue())[..., 0] - STEPS / 4095 * 255).max() < 1.01


def test_a_sigmoid_window_is_the_standards():
    file = dicom(STEPS, WindowCenter=2048, WindowWidth=2000, VOILUTFunction="SIGMOID")
    expected = 255 / (1 + np.exp(-4 * (STEPS - 2048.0) / 2000))
    assert (read(file)[..., 0] == np.rint(expected)).all()


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("vr", "value", "limit"), [("SS", -2000, -1990), ("US", 63536, 63546)])
def test_padding_is_black_and_sets_no_scale(kind, vr, value, limit):
    padded = np.vstack([np.tile([-2000, -1995], 8), RAMP]).astype(np.int16)
    header = pydicom.dcmread(io.BytesIO(dicom(padded, kind)))
    header.add_new("PixelPaddingValue", vr, value)
    header.add_new("PixelPaddingRangeLimit", vr, limit)
    header.save_as(file := io.BytesIO())
    pixels, body = read(file.getvalue())[..., 0], stretched(RAMP, 20, 179)
    assert not pixels[0].any()
    assert (pixels[1:] == (body if kind == "MONOCHROME2" else 255 - body)).all()


@pytest.mark.parametrize(("tag", "bits"), [("FloatPixelData", 32), ("DoubleFloatPixelData", 64)])
@pytest.mark.parametrize("width", [1000, 1, None])
def test_floating_dicom(tag, bits, width):
    shares = np.linspace(0, 1, 12)[None]
    header = pydicom.dcmread(io.BytesIO(dicom(STEPS)))
    del header.PixelData, header.BitsStored, header.HighBit, header.PixelRepresentation
    header.update(
        {"BitsAllocated": bits, tag: (shares * (width or 3)).astype(f"f{bits // 8}").tobytes()}
    )
    if width:
        header.update({"WindowCenter": width / 2, "WindowWidth": width})
    header.save_as(file := io.BytesIO())
    assert np.abs(read(file.getvalue())[..., 0] - shares * 255).max() < 1


def test_an_exported_reader_gives_the_same_pixels_or_refuses():
    reader = runpy.run_path(shutil.copy(image_reading.__file__, "."))["read_image"]

    def exported(file, data):
        return reader(file, **json.loads(json.dumps(data._reading)), is_for_model=True)

    plain, windowed = ct(RAMP), ct(RAMP, **WINDOW)
    for data in (dataset([plain, ct(RAMP * 4)]), dataset([plain] * 2, window=(9, 900), fit="pad")):
        assert (exported(plain, data) == data.x_train[0]).all()
    data = dataset([windowed] * 2)
    assert (exported(windowed, data) == data.x_train[0]).all()
    for other in (plain, ct(RAMP, WindowCenter=-600, WindowWidth=1500)):
        with pytest.raises(ValueError, match="window"):
            exported(other, data)


@pytest.mark.parametrize("max_bytes", [0, 2**26])
def test_a_subset_of_decoded_files_decodes_nothing(max_bytes, monkeypatch):
    monkeypatch.setattr(image_files, "MAX_BYTES_IN_MEMORY", max_bytes)
    whole = dataset([png(RAMP + 10 * number, np.uint8) for number in range(5)])
    hashes = whole.hashes
    monkeypatch.delattr(decoding, "decode_each")
    subset = whole._subset(np.array([1, 2, 4]), np.array([0]), held_out=True)
    smaller = subset._subset(np.array([0, 2]), np.array([1]), held_out=True)
    assert smaller.x_train[:, 0, 0, 0].tolist() == [30, 60]
    assert smaller.x_test[:, 0, 0, 0].tolist() == [40]
    assert subset.hashes.tolist() == hashes[[1, 2, 4, 0]].tolist()


SIZED = """
import fedbench
from torch import nn

@fedbench.architecture("sized")
def sized(num_classes: int, side: int = 32):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, num_classes))
    model.image_size = side
    return model
"""


def test_each_model_gets_the_detail_that_its_input_can_hold(spec):
    stripes = np.tile([0, 200], (300, 150))
    for split, count in (("train", 4), ("val", 2), ("test", 2)):
        for number in range(count):
            file = Path(f"scans/{split}/{number % 2}/{number}.png")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(png(stripes + number + 10 * len(split) + count, np.uint8))
    Path("sized.py").write_text(SIZED)

    def runs(sides, train=None, **options):
        folder = {"name": "folder", "path": "scans", "partition": {"name": "iid", "clients": 2}}
        models = [{"name": "sized", "side": side} for side in sides]
        made = spec(train, datasets=[folder | options], architectures=models, plugins=["sized.py"])
        return plan(read_spec(made, ())).runs

    small, large, too_large = runs([224, 280, 512])
    assert [run.data.image_shape[0] for run in (small, large, too_large)] == [256, 280, 300]
    assert (np.diff(too_large.data.x_test[0, 0, :2, 0].astype(int)) == 200).all()
    assert large.record.reading["shape"] == large.data._validation.image_shape == (280, 280)
    assert table_of(small.record) == table_of(large.record)
    assert runs([224])[0].record.run_id == small.record.run_id
    assert runs([32], {"image_size": 300})[0].data.image_shape == (300, 300)
    assert runs([512], resize=64)[0].data.image_shape == (64, 64)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([png(RAMP // 20 + 120, np.uint8)] * 4, "grey levels: 4 of the 4"),
        (
            [png(RAMP, np.uint8), png((RAMP > 99) * 255, np.uint8)],
            r"masks .* 1 of the 2 .* training image 1\.$",
        ),
    ],
    ids=["faint", "masks"],
)
def test_odd_pixels_are_named(files, message):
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
    for columns in (
        {"group_train": [one, "x"], "group_test": [other, "y"]},
        {"client_train": [one, other]},
    ):
        with pytest.raises(fedbench.InputError) as refusal:
            audit(arrays(**columns))
        assert repr(one) in refusal.value.problem and repr(other) in refusal.value.problem


def test_other_names_and_blank_groups_are_no_finding():
    assert audit(arrays(group_train=["10", "1.05"], group_test=["1", "1.5"])) == []
    assert audit(arrays(group_train=["101", ""], group_test=["11", ""])) == []


def test_groups_that_the_validation_split_shares():
    data = arrays(group_train=["a", "1"], group_test=["c", "d"])
    data = data.with_validation(np.zeros((3, 8, 8), np.uint8), [0] * 3, groups=["a", "c", "01"])
    assert audit(data) == []  # A sweep does not read it.
    with_training, with_test = audit(data.with_official_split())
    assert re.search("training .* validation .* 2 groups.*'1' and '01'", with_training)
    assert re.search("validation .* test .* 1 group.*'c'", with_test)


def test_absent_classes_with_several_labels_an_image():
    data = arrays([[1, 1, 0], [0, 1, 0]], [[0, 1, 1], [0, 0, 0]], classes="abc")
    untrained, untested = map(str, findings(data))
    assert re.search("no training image: 1 .*'c'", untrained)
    assert re.search("no test image: 1 .*'a'", untested)


@pytest.mark.parametrize(("kind", "is_noted"), [("mask", 1), ("inverted mask", 1), ("drawing", 0)])
def test_masks_among_photographs_are_noted_and_drawings_are_not(kind, is_noted):
    pixels = np.random.default_rng(0).integers(1, 255, (40, 32, 32, 3), np.uint8)
    for row, image in enumerate(pixels[:10]):
        image[:] = 0 if kind == "mask" else 255
        if kind == "drawing":
            image[row, :30] = 120
            image[row, :3] = 0
        else:
            image[row : row + 6, :6] = 255 - image[0, -1]
    labels = np.arange(40) % 2
    data = fedbench.Dataset(pixels[:30], labels[:30], pixels[30:], labels[30:])
    assert sum("as masks are: 10 of the 40" in note for note in audit(data)) == is_noted

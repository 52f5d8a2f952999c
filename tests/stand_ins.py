"""Published datasets' layouts, filled with made-up pixels."""

import io
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

# COVID-FL's training images of each class (Yan et al., 2023).
HOSPITALS = {
    "bimcv": (0, 0, 1979),
    "cohen": (9, 84, 240),
    "eurorad": (6, 32, 206),
    "gz": (187, 312, 0),
    "ml-workgroup": (2, 0, 146),
    "ricord_c": (0, 0, 856),
    "rsna-0": (708, 1442, 0),
    "rsna-1": (1416, 962, 0),
    "rsna-2": (2124, 962, 0),
    "rsna-3": (1416, 481, 0),
    "rsna-4": (1416, 962, 0),
    "sirm": (1, 0, 95),
}


def write_files(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)


def write_archive(file, files):
    Path(file).parent.mkdir(exist_ok=True)
    with tarfile.open(file, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return Path(file)


def png(label):
    """Its brightness says its label."""
    buffer = io.BytesIO()
    Image.new("L", (8, 8), 50 * label).save(buffer, "png")
    return buffer.getvalue()


def cifar_batches(classes):
    """Rows of red, then green, then blue, by the name of their batch."""
    rng = np.random.default_rng(0)
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    return {
        name: (rng.integers(0, 256, (classes, 3072), np.uint8), rng.permutation(classes).tolist())
        for name in (names if classes == 10 else ["train", "test"])
    }


def cifar_binary(classes):
    folder = "cifar-10-batches-bin" if classes == 10 else "cifar-100-binary"
    names_file = "batches.meta.txt" if classes == 10 else "fine_label_names.txt"
    files = {f"{folder}/{names_file}": "".join(f"c{n}\n" for n in range(classes)).encode() + b"\n"}
    for name, (rows, labels) in cifar_batches(classes).items():
        files[f"{folder}/{name}.bin"] = b"".join(
            bytes([label] if classes == 10 else [label // 5, label]) + row.tobytes()
            for row, label in zip(rows, labels, strict=True)
        )
    return files


def cifar_python(classes):
    folder = "cifar-10-batches-py" if classes == 10 else "cifar-100-python"
    meta, key = ("batches.meta", "label") if classes == 10 else ("meta", "fine_label")
    dicts = {meta: {f"{key}_names": [f"c{n}" for n in range(classes)]}}
    for name, (rows, labels) in cifar_batches(classes).items():
        dicts[name] = {"data": rows, f"{key}s": labels}
    return {f"{folder}/{name}": pickle.dumps(content, 3) for name, content in dicts.items()}


def fashion_files():
    rng, files, arrays = np.random.default_rng(0), {}, []
    for split, count in (("train", 20), ("t10k", 10)):
        images = rng.integers(0, 256, (count, 28, 28), np.uint8)
        labels = (np.arange(count) % 10).astype(np.uint8)
        files[f"{split}-images-idx3-ubyte"] = (
            struct.pack(">4I", 2051, *images.shape) + images.tobytes()
        )
        files[f"{split}-labels-idx1-ubyte"] = struct.pack(">2I", 2049, count) + labels.tobytes()
        arrays += [images, labels]
    return files, arrays


def covid_files(hospitals, test=(1, 1, 1)):
    files, labels, images = {}, ["unlisted.png,1.0"], [png(label) for label in range(3)]
    for owner, counts in (hospitals | {"test": test}).items():
        names = {
            f"{owner}-{label}-{n}.png": label
            for label, count in enumerate(counts)
            for n in range(count)
        }
        is_test = owner == "test"
        files["test.csv" if is_test else f"12_clients/split_real/{owner}.csv"] = "\n".join(names)
        labels += [f"{name},{label}.0" for name, label in names.items()]
        folder = "test" if is_test else "train"
        files |= {f"{folder}/{name}": images[label] for name, label in names.items()}
    return files | {"labels.csv": "\r\n".join(labels)}


def inaturalist_files(clients):
    files = {}
    for split, owners in (("train", clients), ("val", 3)):
        rows = ["client_id,data_path,label_name,label_id"]
        for client in range(owners):
            image, label = f"train_val2019/Birds/{split}{client}.jpg", client % 3
            rows.append(f"{client + 8},{image},species {label},{label}")
            files[image] = png(label)
        files[f"client_data_mapping/{split}.csv"] = "\n".join(rows)
    return files


def imagenet_files():
    return {
        f"{split}/n0{label}/{number}.JPEG": png(label)
        for split in ("train", "val")
        for label in range(4)
        for number in range(2)
    }

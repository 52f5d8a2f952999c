import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np

import fedbench

KEYS = [
    f"{column}_{split}" for split in ("train", "test") for column in ("x", "y", "client", "group")
]
MEDMNIST = {
    "train_images": "x_train",
    "train_labels": "y_train",
    "test_images": "x_test",
    "test_labels": "y_test",
}


@fedbench.dataset("npz", version=1)
def npz(path: Path) -> fedbench.Dataset:
    """A NumPy archive of x_train, y_train, x_test, y_test and client_train, or MedMNIST's."""
    if not zipfile.is_zipfile(path):
        raise fedbench.InputError(f"{path} is not an .npz file; save it with numpy.savez", "path")
    try:
        with np.load(path) as archive:
            keys = {MEDMNIST.get(key.lower(), key.lower()): key for key in archive.files}
            others = [key for name, key in keys.items() if name not in KEYS]
            # An unknown key may be a test split with another name, so no test set is held out.
            is_only_training = not (others or any(name.endswith("_test") for name in keys))
            needed = ["x_train", "y_train"]
            if not is_only_training:
                needed += ["x_test", "y_test"]
            if missing := [key for key in needed if key not in keys]:
                raise fedbench.InputError(
                    f"it has {', '.join(archive.files)}; add {', '.join(missing)}"
                )
            if others:
                warnings.warn(f"left out {', '.join(others)} of {path}", stacklevel=1)
            return fedbench.Dataset(**{name: archive[keys[name]] for name in KEYS if name in keys})
    except fedbench.InputError as error:
        raise fedbench.InputError(f"{path}: {error}", "path") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise fedbench.InputError(
            f"{path} cannot be read ({error}); save it again, with arrays of numbers or of str",
            "path",
        ) from None
    except MemoryError as error:
        raise fedbench.InputError(
            f"{path} does not fit in memory ({error}); save its images as a folder", "path"
        ) from None

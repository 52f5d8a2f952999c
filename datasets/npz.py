import zipfile
import zlib
from pathlib import Path

import numpy as np

import fedbench

REQUIRED = ("x_train", "y_train", "x_test", "y_test")


@fedbench.dataset("npz", version=1)
def npz(path: Path) -> fedbench.Dataset:
    """A NumPy archive of x_train, y_train, x_test, y_test and, optionally, client_train."""
    if not zipfile.is_zipfile(path):
        raise fedbench.InputError(f"{path} is not an .npz file; save it with numpy.savez", "path")
    try:
        with np.load(path) as archive:
            keys = {key.lower(): key for key in archive.files}
            if missing := [key for key in REQUIRED if key not in keys]:
                raise fedbench.InputError(
                    f"it has {', '.join(archive.files)}; add {', '.join(missing)}"
                )
            wanted = [key for key in (*REQUIRED, "client_train") if key in keys]
            return fedbench.Dataset(*(archive[keys[key]] for key in wanted))
    except fedbench.InputError as error:
        raise fedbench.InputError(f"{path}: {error}", "path") from None
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise fedbench.InputError(
            f"{path} cannot be read ({error}); save it again, with arrays of numbers or of str",
            "path",
        ) from None

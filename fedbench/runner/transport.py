"""How a job travels to a worker. Nothing here is ever stored."""

import inspect
import io
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cloudpickle

from fedbench.errors import InputError
from fedbench.registry.entry import Entry
from fedbench.registry.plugins import home_of, load_file
from fedbench.runner.job import Job


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Entry) and value.plugin:
            return _load_again, (value.plugin, value.kind, value.name, value.version)
        return super().reducer_override(value)


def pack(job: Job) -> bytes:
    """An entry from a file goes as its path. One that the program defined goes as its code,
    so that a script needs no `__main__` guard and a notebook needs no file."""
    own = [entry for entry in (job.blueprint.entry, job.algorithm) if not entry.plugin]
    modules = {
        inspect.getmodule(entry.factory) for entry in own if home_of(entry.factory) == entry.file
    }
    buffer = io.BytesIO()
    with ExitStack() as stack:
        for module in filter(None, modules):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(buffer).dump(job)
        except Exception as error:  # whatever an object's own __reduce__ raises
            raise InputError(
                f"{job.blueprint.entry.name} with {job.algorithm.name} cannot be sent to a worker "
                f"({error}); move your entries to a file under `plugins:`, or pass workers=0"
            ) from error
    return buffer.getvalue()


def _load_again(file: Path, kind: str, name: str, version: str) -> Entry:
    for entry in load_file(file):
        if (entry.kind, entry.name, entry.version) == (kind, name, version):
            return entry
    raise RuntimeError(f"{file} changed after the sweep began; sweep again to train the new code")

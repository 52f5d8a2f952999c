"""The entries of installed packages that name a module under the entry point `fedbench`."""

import contextvars
import dataclasses
import warnings
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from fedbench.registry.entry import Entry
from fedbench.registry.plugins import program_entries
from fedbench.registry.sources import package_digest, package_files

GROUP = "fedbench"


@cache
def installed_entries() -> list[Entry]:
    """Return the installed entries. Their version is the digest of their package's code."""
    found = []
    for point in entry_points(group=GROUP):
        before = dict(program_entries)
        try:
            # A new context keeps these entries out of a plug-in file that is being loaded.
            contextvars.Context().run(import_module, point.module)
        except Exception as error:  # A broken package must not stop studies that do not use it.
            program_entries.clear()
            program_entries.update(before)
            warnings.warn(
                f"the entries of the installed {point.module} are left out, since importing it "
                f"raised {type(error).__name__}: {error}",
                stacklevel=1,
            )
            continue
        files = package_files(package := point.module.partition(".")[0])
        facts: dict[str, Any] = {"version": package_digest(package), "package": package}
        facts["sources"] = {}
        for key in [key for key, entry in program_entries.items() if entry.file in files]:
            found.append(dataclasses.replace(program_entries.pop(key), **facts))
    return found

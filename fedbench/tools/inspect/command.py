"""`fedbench inspect` from start to end: print what was found, and write the files asked for."""

from collections.abc import Sequence
from pathlib import Path

from fedbench.report.terminal import make_console
from fedbench.tools.inspect.architectures import print_architectures
from fedbench.tools.inspect.partitions import ClassCounts, write_csv, write_partition, write_plot
from fedbench.tools.inspect.selection import Selection
from fedbench.utils.errors import InputError


def inspect(
    name: str,
    selection: Selection,
    assignments: Sequence[str],
    plugins: Sequence[Path],
    *,
    plot: Path | None,
    csv: Path | None,
    export: Path | None,
    sheet: Path | None,
) -> None:
    for flag, file in (("--plot", plot), ("--sheet", sheet)):
        if file and file.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{file} should end in .png, .svg or .pdf", flag)
    selection.add(name, assignments, plugins)
    if (selection.classes or (selection.image_size and not sheet)) and not selection.architectures:
        raise InputError("--classes and --image-size are for an architecture; remove them")
    console = make_console()
    for counts in selection.partitions:
        counts.print(console)
    if selection.architectures:
        print_architectures(console, selection.architectures)
    for flag, file, write in (
        ("--plot", plot, write_plot),
        ("--csv", csv, write_csv),
        ("--export", export, write_partition),
        ("--sheet", sheet, _write_sheet),
    ):
        if not file:
            continue
        if not selection.partitions:
            raise InputError(f"is for a partition, and {name} has none here; remove it", flag)
        try:
            write(selection.partitions, file.expanduser())
        except OSError as error:
            raise InputError(f"cannot write {file} ({error.strerror})", flag) from None
        console.print(f"Written to {file}", soft_wrap=True)


def _write_sheet(partitions: Sequence[ClassCounts], file: Path) -> None:
    from fedbench.tools.inspect.contact_sheet import write_sheet  # matplotlib is slow to load.

    write_sheet(partitions, file)

"""The last look at a manifest's clients and groups, once its dataset is assembled.

It comes last because DICOM files may name the patients that the table does not.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from fedbench.data.findings import PublicNote
from fedbench.data.image_files import ImageFiles
from fedbench.data.manifests.columns import RowReader
from fedbench.data.manifests.owner_columns import refuse_patients_as_sites
from fedbench.data.manifests.rows import OWNERS, SPLITS, Row, SplitRows
from fedbench.data.manifests.tables import ManifestTable
from fedbench.data.names import letters_key, name_key
from fedbench.data.patients_in_paths import (
    BATCH_FOLDER,
    are_groups,
    read_patients,
    read_patients_of_pieces,
)
from fedbench.utils.errors import InputError
from fedbench.utils.notices import inform
from fedbench.utils.text import count, plain_name


def with_owners_checked(
    data: ImageFiles,
    splits: SplitRows,
    reader: RowReader,
    tables: Sequence[ManifestTable],
    *,
    expects_patients: bool,
) -> ImageFiles:
    """Ask about doubtful columns, take patients from the paths, and note what is unknown.

    `expects_patients` says that one patient usually has several examples, as with images.
    """
    for role in _unsettled_roles(data, reader):
        reader.ask_about_likely_column(role, tables)
    if "group" in _unsettled_roles(data, reader):
        data = _with_patients_in_paths(data, splits, reader, tables)
    if "client" in reader.evident_columns:
        refuse_patients_as_sites(reader.evident_columns["client"], data)

    unsettled = _unsettled_roles(data, reader)
    if unsettled and reader.unused_columns:
        inform(
            f"These columns are not used: {', '.join(reader.unused_columns)}. If one is the "
            f"{' or the '.join(unsettled)}, set columns: {{{unsettled[-1]}: ...}}."
        )
    if data.group_train is not None:
        return data.with_notes(*_note_on_shared_ids(splits, reader))
    if "group" in reader.declined:
        note = PublicNote(
            f"The {reader.noun}s have no groups, as columns says, so one patient may be in several "
            "splits."
        )
        return data.with_notes(note)
    if expects_patients and splits.test:
        note = PublicNote(
            "The table gives splits and no patients, so it was not checked that each patient is "
            "in one split."
        )
        return data.with_notes(note)
    return data


def _unsettled_roles(data: ImageFiles, reader: RowReader) -> list[str]:
    """Return the roles that the data lacks, although the user has not said that it has none."""
    absent = [role for role in OWNERS if getattr(data, f"{role}_train") is None]
    return [role for role in absent if role not in reader.declined]


def _with_patients_in_paths(
    data: ImageFiles, splits: SplitRows, reader: RowReader, tables: Sequence[ManifestTable]
) -> ImageFiles:
    rows = splits.train + splits.test
    if not any(row.path for row in rows):
        return data
    # A class has one folder at each hospital, so each client's folders are counted apart.
    labels = [(row.labels, row.client) if row.path else None for row in rows]
    paths = _unexplained_paths(rows + splits.validation, reader.label_cells)
    patients, is_guess = read_patients(paths, [*labels, *[None] * len(splits.validation)])
    if not are_groups(patients) and data.task.is_dense:
        patients = _patients_of_pieces(splits, paths)
        is_guess = False
    if not are_groups(patients):
        return data
    names = sorted(set(patients[: len(rows)]) - {""})
    if not names:
        return data
    if is_guess:
        raise _question_about_folders(names, reader.template_giving(names, tables))
    found = f"{count(len(names), 'group')}, such as {names[0]!r}"
    if unnamed := patients.count(""):
        found += f". No patient was found for {count(unnamed, 'image')}"
    return data._with_groups(patients).with_notes(
        f"Patients were read from the paths, and the images of each stay together: {found}. "
        "If that is wrong, set columns: {group: null}, or name a column."
    )


def _patients_of_pieces(splits: SplitRows, paths: Sequence[str]) -> list[str]:
    """Images with masks are often slices, tiles or pairs. Each client numbers its own patients."""
    rows = splits.train + splits.test + splits.validation
    named_paths = []
    for row, path in zip(rows, paths, strict=True):
        named_paths.append(f"{name_key(row.client)}/{path}".lstrip("/"))
    patients, is_guess = read_patients_of_pieces(named_paths)
    if not is_guess:
        return patients
    trained = set(patients[: len(splits.train)]) - {""}
    are_apart = bool(splits.test) and trained.isdisjoint(patients[len(splits.train) :])
    if are_groups(patients) and not are_apart:
        name, files = Counter(filter(None, patients)).most_common(1)[0]
        raise InputError(
            f"are the {files:,} files whose names start with {name!r} of one patient? If so, "
            "write each image's patient in a column called group; if not, set columns: "
            "{group: null}"
        )
    return [""] * len(patients)


def _question_about_folders(names: Sequence[str], template: str | None) -> InputError:
    """Many folders may as well be diseases or years, and either mistake gives a wrong score."""
    fix = "write each image's patient in a column called group"
    if template:
        fix = f'set columns: {{group: "{template}"}}'
    return InputError(
        f"are the {len(names):,} folders such as {names[0]!r} patients? If so, {fix}; if not, "
        "set columns: {group: null}"
    )


def _unexplained_paths(rows: Sequence[Row], label_cells: Collection[str]) -> list[str]:
    """Return each path without the levels of splits, classes, clients, batches or one folder."""
    known_names = {*SPLITS, *label_cells}
    for row in rows:
        known_names.update(row.labels)
        known_names.add(row.client)
    known_keys = set(map(letters_key, known_names))

    parts_of_paths = [row.path.parts if row.path else ("",) for row in rows]
    keys_by_depth = defaultdict(set)
    for folders in {parts[:-1] for parts in parts_of_paths}:
        for depth, name in enumerate(folders):
            keys_by_depth[depth].add(letters_key(name))
    depths = []
    for depth, keys in sorted(keys_by_depth.items()):
        if len(keys) > 1 and not all(map(BATCH_FOLDER.fullmatch, keys - known_keys)):
            depths.append(depth)

    paths = []
    for *parents, file in parts_of_paths:
        kept = [parents[depth] for depth in depths if depth < len(parents)]
        paths.append("/".join([*kept, file]))
    return paths


def _note_on_shared_ids(splits: SplitRows, reader: RowReader) -> list[str]:
    """The refusal of splits that overlap repeats this note, and so names the fix."""
    if not reader.roles.issuperset(OWNERS):
        return []
    cells = {(row.client, row.group) for row in splits.train + splits.test}
    keys = {(name_key(client), plain_name(group)) for client, group in cells}
    groups = [group for client, group in keys if client and group]
    if len(set(groups)) == len(groups):
        return []
    template = f"{reader.template_of('client')}-{reader.template_of('group')}"
    return [
        "An id that several clients have counts as one patient. If each client numbers its own "
        f'patients, set columns: {{group: "{template}"}}.'
    ]

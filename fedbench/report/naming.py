"""Which entries a user means by a name, in a claim or in `--only`."""

from collections.abc import Sequence

from fedbench.store.records import RunRecord


def labels_called(name: str, records: Sequence[RunRecord]) -> list[tuple[str, str]]:
    """Return the kind and label of all that `name` means, in the records' order.

    A label as tables show it comes first, then a label as the spec has it, then a registry's name.
    """
    wanted = name.strip().casefold()
    spellings = {
        (kind, label): (label, _as_in_the_spec(label, kind, record), record.settings[kind]["name"])
        for record in records
        for kind, label in record.labels
    }
    for rank in range(3):
        if found := [key for key, own in spellings.items() if own[rank].casefold() == wanted]:
            return found
    return []


def _as_in_the_spec(label: str, kind: str, record: RunRecord) -> str:
    """Tables add the tag of a model's weights to its label."""
    has_tag = kind == "architecture" and record.weights_tag
    return label.rpartition(", pretrained ")[0] if has_tag else label

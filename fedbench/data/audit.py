"""What a reader must know of a dataset. Leaderboards repeat each finding."""

from collections.abc import Iterator

import numpy as np

from fedbench.data.arrays import Dataset
from fedbench.wording import count

IMAGES_SAMPLED, DARK = 256, 32


def findings(data: Dataset) -> Iterator[str]:
    if data.held_out:
        whole = "" if data.group_train is None else ", in whole groups"
        yield f"There was no test split, so {count(len(data.y_test), 'image')} became one{whole}."
    train, test = np.split(data.hashes, [len(data.y_train)])
    if len(leaked := np.flatnonzero(np.isin(test, train))):
        twin = int((train == test[leaked[0]]).argmax())
        yield (
            f"Identical to a training image: {len(leaked):,} of {count(len(test), 'test image')}, "
            f"such as {data.name_of(len(train) + leaked[0])} and {data.name_of(twin)}."
        )
    if data.group_train is not None and data.group_test is not None:
        shared = set(data.group_train.tolist()) & set(data.group_test.tolist())
        if shared:
            yield f"In both the training and the test split: {count(len(shared), 'group')}."
    in_train, in_test = (
        np.bincount(labels, minlength=data.num_classes) > 0
        for labels in (data.y_train, data.y_test)
    )
    for lacking, split in ((in_test & ~in_train, "training"), (in_train & ~in_test, "test")):
        if lacking.any():
            yield (
                f"With no {split} image: {lacking.sum():,} of the classes, such as "
                f"{data.classes[lacking.argmax()]!r}."
            )
    step = max(1, len(train) // IMAGES_SAMPLED)
    if 0 < (brightest := data.x_train[::step].max()) < DARK:
        yield (
            f"The images are nearly black: the brightest pixel found is {brightest} of 255. "
            "For 12-bit scans in 16-bit files, set white_level to 4095."
        )

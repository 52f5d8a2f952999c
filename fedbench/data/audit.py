"""Checks for problems in a dataset, such as leaked images. Leaderboards show each finding."""

from collections.abc import Iterator

import numpy as np

from fedbench.data.dataset import Dataset, class_sizes
from fedbench.utils.text import count

IMAGES_SAMPLED, DARK = 256, 32


def findings(data: Dataset) -> Iterator[str]:
    if data.held_out:
        how = "in whole groups" if data.group_train is not None else "one by one"
        risk = ""
        if data.group_train is None:
            risk = "; if a patient has several, give each image's group"
        yield f"There was no test split, so {len(data.y_test):,} images were held out, {how}{risk}."
    if data.client_train is not None and data.client_test is not None:
        known = {"", *data.client_train.tolist()}
        if test_only := sorted(map(str, set(data.client_test.tolist()) - known)):
            yield (
                f"With test images and no training image: {count(len(test_only), 'client')}, "
                f"such as {test_only[0]!r}."
            )
    train, test = np.split(data.hashes, [len(data.y_train)])
    if len(leaked := np.flatnonzero(np.isin(test, train))):
        duplicate = int((train == test[leaked[0]]).argmax())
        yield (
            f"Identical to a training image: {len(leaked):,} of {count(len(test), 'test image')}, "
            f"such as {data.name_of(len(train) + leaked[0])} and {data.name_of(duplicate)}."
        )
    if data.group_train is not None and data.group_test is not None:
        shared = set(data.group_train.tolist()) & set(data.group_test.tolist())
        if shared:
            yield f"In both the training and the test split: {count(len(shared), 'group')}."
    in_train, in_test = (
        class_sizes(labels, data.num_classes) > 0 for labels in (data.y_train, data.y_test)
    )
    for lacking, split in ((in_test & ~in_train, "training"), (in_train & ~in_test, "test")):
        if lacking.any():
            yield (
                f"With no {split} image: {lacking.sum():,} of the classes, such as "
                f"{data.classes[lacking.argmax()]!r}."
            )
    sampled = data.x_train[:: max(1, len(train) // IMAGES_SAMPLED)]
    brightest = np.array([image.max() for image in sampled])
    if dark := np.count_nonzero((brightest > 0) & (brightest < DARK)):
        yield (
            f"Nearly black: {dark} of the {len(sampled)} training images that were looked at. "
            "For 12-bit scans in 16-bit files, set white_level to 4095."
        )

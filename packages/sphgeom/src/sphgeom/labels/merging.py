"""Joining several sets of labels into one."""

from collections.abc import Iterable

import numpy as np

from .model import COLUMNS, Labels, distinct_categories, number_distinct


def merge_labels(parts: Iterable[Labels], *, replace_images: bool = False) -> Labels:
    """Joins labels: classes by name, and images by path and frame.

    An image that is in several parts gets the objects of all of them or, with `replace_images`,
    those of the last.

    >>> a, b = (Labels.for_image(path, [0, 0, 9, 9], ["car"]) for path in ("a.jpg", "b.jpg"))
    >>> merge_labels([a, b])
    <Labels: 2 objects, 2 images, 1 class>
    """
    parts = [Labels(), *parts]
    listed = [image for part in parts for image in part.images]
    _, image_of = number_distinct(image.key for image in listed)
    last = np.array([*{at: i for i, at in enumerate(image_of.tolist())}.values()], np.int64)
    # A list of classes that many parts share is gone through once.
    lists = [*{id(part.categories): part.categories for part in parts}.values()]
    _, list_of = number_distinct(id(part.categories) for part in parts)
    categories, class_of = distinct_categories([each for shared in lists for each in shared])
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in COLUMNS}
    part_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    first_image = np.cumsum([0, *(len(part.images) for part in parts)])
    first_class = np.cumsum([0, *map(len, lists)])[list_of]
    source = columns["image_index"] + first_image[part_of]
    columns["image_index"] = image_of[source]
    columns["class_index"] = class_of[columns["class_index"] + first_class[part_of]]
    extra = {key: value for part in parts for key, value in part.extra.items()}
    merged = Labels(tuple(listed[i] for i in last), categories, extra=extra, **columns)
    return merged.select(last[merged.image_index] == source) if replace_images else merged

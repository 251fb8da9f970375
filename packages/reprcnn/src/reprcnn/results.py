"""A folder's `labels.json`, kept whole through kills, later runs and runs side by side.

Rewriting it after every image would cost more as it grows. So each result is first saved as a small
hidden label file, and those are folded in as often as can be afforded. The next run in the folder
folds in any that a kill left behind.

A hidden ledger says where each image's labels came from, and what they were. By it a later run
knows what is done, and what a person has corrected since, which it never replaces.
"""

import functools
import json
import os
import secrets
import time
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import NamedTuple, Self

import numpy as np
from filelock import FileLock

import sphgeom
from sphgeom.atomic import check_writable
from sphgeom.batch import relative_to

from .fingerprints import file_stamp, labels_digest

# A file of up to this many images is always rewritten. A longer one gets this share of the time.
_SHORT_FILE = 100
_REWRITE_SHARE = 0.02
_ADVICE = "choose another folder for the results"


class Origin(NamedTuple):
    """Fingerprints of the model with its settings, of the input, and of the labels as found."""

    job: str = ""
    stamp: str = ""
    content: str = ""
    labels: str = ""


class Entry(NamedTuple):
    """One image's labels. They have no `origin` if the ledger does not know them."""

    labels: sphgeom.Labels
    origin: Origin | None

    @property
    def image(self) -> sphgeom.LabeledImage:
        return self.labels.images[0]

    @property
    def corrected(self) -> bool:
        return self.origin is not None and self.origin.labels != labels_digest(self.labels)


class LabelLog:
    """Adds images' labels to `folder/labels.json`. An image seen again replaces its old labels."""

    def __init__(self, folder: Path) -> None:
        self.path, self._ledger = folder / "labels.json", folder / ".origins"
        self.lock = FileLock(folder / ".labels.lock")
        self._next_rewrite = 0.0
        self._way_to = functools.cache(lambda parent: Path(relative_to(folder, parent)).as_posix())

    def key(self, image: sphgeom.LabeledImage) -> str:
        """An image's name in the ledger, the same on any machine and through any linked folder."""
        frame = "" if image.frame is None else f"/{image.frame}"
        return f"{self._way_to(image.path.parent)}/{image.path.name}{frame}"

    def entries(self) -> dict[str, Entry]:
        """All that is saved, by `key`."""
        labels, origins = self._fold_in() if self._waiting() else self._read()
        parts = {self.key(image): part for image, part in labels.by_image()}
        return {key: Entry(part, origins.get(key)) for key, part in parts.items()}

    def check_writable(self) -> None:
        check_writable(self.path.parent)
        if self.path.exists() and not self.path.stat().st_mode & 0o222:
            raise ValueError(f"{self.path}: is write-protected; {_ADVICE}")

    def add(self, labels: sphgeom.Labels, origin: Origin) -> None:
        """Saves one image's result. Once this returns, a kill does not lose it."""
        name = f".labels-{time.time_ns():020}-{secrets.token_hex(4)}.json"
        sphgeom.write_labels(replace(labels, extra={"origin": origin}), self.path.with_name(name))
        start = time.monotonic()
        if start < self._next_rewrite:
            return
        with suppress(ValueError):  # someone is editing the file; the last rewrite will say so
            if len(self._fold_in()[0].images) <= _SHORT_FILE:
                return
        self._next_rewrite = start + (time.monotonic() - start) / _REWRITE_SHARE

    def follow(self, moves: Mapping[str, tuple[Path, str]]) -> None:
        """Gives the images of those keys the paths and stamps that their files now have."""
        with self.lock:
            labels, origins = self._read()
            images, listed = list(labels.images), {*map(self.key, labels.images)}
            for place, image in enumerate(labels.images):
                if (key := self.key(image)) in moves and key in origins:
                    path, stamp = moves[key]
                    now = self.key(moved := replace(image, path=path))
                    if now == key or now not in listed:
                        images[place], origins[now] = moved, origins[key]._replace(stamp=stamp)
            # First, and with both keys: then it holds for the old file and for the new.
            self._write_ledger(origins)
            if images != list(labels.images):
                sphgeom.write_labels(replace(labels, images=tuple(images)), self.path)

    def remove(self, keys: Collection[str]) -> None:
        """Takes images out, unless they have been corrected."""
        if keys:
            self._fold_in(keys)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._waiting():
            self._fold_in()

    def _waiting(self) -> list[Path]:
        return sorted(self.path.parent.glob(".labels-*.json"))

    def _fold_in(self, removed: Collection[str] = ()) -> tuple[sphgeom.Labels, dict[str, Origin]]:
        """The waiting files go last, so a kill at any point leaves what is needed to finish."""
        with self.lock:
            waiting, new, unsaved, stamp = self._waiting(), {}, set(), self._stamp()
            for path in waiting:
                # A power cut can leave one empty. Its image is then not done.
                with suppress(ValueError, LookupError, TypeError):
                    part = sphgeom.read_labels(path, "sphgeom")
                    key, found = self.key(part.images[0]), labels_digest(part)
                    new[key] = part, Origin(*map(str, part.extra["origin"]))._replace(labels=found)
                    unsaved.add((key, found))
            labels, origins = self._read(new)
            keys = [self.key(image) for image in labels.images]
            rows, replaced = labels.rows_by_image(), {}
            for place, key in enumerate(keys):
                if key in new or key in removed:
                    now = labels_digest(_only(labels, [place], rows[place]))
                    if (key, now) not in unsaved and key not in origins:
                        origins |= self._back_up(labels, origins)
                    if (key, now) in unsaved or origins[key].labels == now:
                        replaced[key] = labels.images[place]
                    else:
                        new.pop(key, None)
            kept = [place for place, key in enumerate(keys) if key not in replaced]
            parts = [_only(labels, kept, np.flatnonzero(np.isin(labels.image_index, kept)))]
            origins = {key: origins[key] for key in keys if key in origins and key not in replaced}
            for key, (part, origins[key]) in new.items():
                parts.append(_in_place_of(replaced.get(key), part))
            merged = _in_order(sphgeom.merge_labels(parts), labels)
            if self._stamp() != stamp:  # a person has saved it meanwhile
                return self._fold_in(removed)
            sphgeom.write_labels(merged, self.path)
            self._write_ledger(origins)
            for path in waiting:
                path.unlink()
        return merged, origins

    def _stamp(self) -> str | None:
        return file_stamp(self.path) if self.path.exists() else None

    def _write_ledger(self, origins: dict[str, Origin]) -> None:
        with sphgeom.atomic_write(self._ledger) as file:
            file.write(json.dumps({"version": 1, "images": origins}).encode())

    def _back_up(self, labels: sphgeom.Labels, origins: dict[str, Origin]) -> dict[str, Origin]:
        """Labels that the ledger does not know may have been corrected, so a copy is kept."""
        names = (self.path.with_stem(f"labels-before-{number}") for number in count(1))
        copy = next(name for name in names if not os.path.lexists(name))
        with sphgeom.atomic_write(copy) as file:
            file.write(self.path.read_bytes())
        message = f"{self.path}: has labels of unknown origin, so it is first copied to {copy.name}"
        warnings.warn(message, sphgeom.LabelWarning, stacklevel=2)
        parts = ((self.key(image), part) for image, part in labels.by_image())
        return {key: Origin(labels=labels_digest(own)) for key, own in parts if key not in origins}

    def _read(self, waiting: Collection[str] = ()) -> tuple[sphgeom.Labels, dict[str, Origin]]:
        if not self.path.exists():
            return sphgeom.Labels(), {}
        try:
            labels = sphgeom.read_labels(self.path, "sphgeom")
        except ValueError as error:
            raise ValueError(f"{error}; it is left as it is, so mend it or {_ADVICE}") from None
        try:
            saved = json.loads(self._ledger.read_bytes())["images"]
            origins = {key: Origin(*map(str, fields)) for key, fields in saved.items()}
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            origins = {}  # then nothing counts as done, and nothing is replaced without a copy
        unscored = np.unique(labels.image_index[np.isnan(labels.scores)])
        if {self.key(labels.images[place]) for place in unscored} - {*origins, *waiting}:
            raise ValueError(f"{self.path}: has ground truth (objects with no score); {_ADVICE}")
        return labels, origins


def _only(labels: sphgeom.Labels, places: list[int], rows: np.ndarray) -> sphgeom.Labels:
    """The images at `places`, which ascend, with their objects at `rows`."""
    columns = {
        name: value[rows] for name, value in vars(labels).items() if isinstance(value, np.ndarray)
    }
    columns["image_index"] = np.searchsorted(places, columns["image_index"])
    return replace(labels, images=tuple(labels.images[place] for place in places), **columns)


def _in_place_of(old: sphgeom.LabeledImage | None, part: sphgeom.Labels) -> sphgeom.Labels:
    """A waiting file's labels, without the ids that would clash with those of `labels.json`."""
    [image] = part.images
    image = replace(image, path=old.path, id=old.id) if old else replace(image, id=None)
    categories = tuple(map(sphgeom.Category, part.classes))
    ids = np.full(len(part), None)
    return replace(part, images=(image,), categories=categories, ids=ids, extra={})


def _in_order(labels: sphgeom.Labels, before: sphgeom.Labels) -> sphgeom.Labels:
    """Files keep their places, and a video's frames are in order, whoever finished first."""
    places: dict[Path, int] = {}
    for image in (*before.images, *labels.images):
        places.setdefault(image.path, len(places))
    ranks = [(places[image.path], image.frame or 0) for image in labels.images]
    order = sorted(range(len(ranks)), key=ranks.__getitem__)
    images = tuple(labels.images[place] for place in order)
    return replace(labels, images=images, image_index=np.argsort(order)[labels.image_index])

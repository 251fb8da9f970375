"""Any label file that `sphgeom` reads, as a data set."""

import hashlib
import os
from pathlib import Path

import numpy as np

import sphgeom

from .._common.arrays import Floats
from .._common.checks import DataSetError, try_each
from .._common.ownership import digest
from .examples import Example

# A step holds each anchor's logit for every class, and matches it with every object.
MOST_CLASSES, MOST_OBJECTS_IN_IMAGE = 2_000, 10_000


def read_labeled(image: sphgeom.LabeledImage) -> sphgeom.Panorama:
    """The image or frame as RGB uint8. An extent in its labels overrides the file's own tags."""
    panorama = sphgeom.read_labeled(image)
    return sphgeom.Panorama(sphgeom.to_rgb8(panorama.image), panorama.extent)


class LabeledSet:
    """The images and objects of a label file. Scores are disregarded, and crowds are ignored."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.labels = Path(path), sphgeom.read_labels(path)
        self.classes = self.labels.classes
        self._rows = self.labels.rows_by_image()
        self._ignored = self.labels.ignore | self.labels.crowd
        self._file_digests: dict[Path, bytes] = {}

    def __len__(self) -> int:
        return len(self.labels.images)

    @property
    def boxes(self) -> Floats:
        """Of the objects that are to be found."""
        return self.labels.boxes[~self._ignored]

    def check_size(self) -> None:
        """Refuses more than training takes, without decoding anything."""
        if len(self.classes) > MOST_CLASSES:
            raise ValueError(
                f"{self.path}: has {len(self.classes):,} classes, and training takes "
                f"{MOST_CLASSES:,} at most"
            )
        for image, rows in zip(self.labels.images, self._rows, strict=True):
            if len(rows) > MOST_OBJECTS_IN_IMAGE:
                raise ValueError(
                    f"{self.path}: {image} has {len(rows):,} objects, and training takes "
                    f"{MOST_OBJECTS_IN_IMAGE:,} in an image at most"
                )

    def example(self, index: int, rng: np.random.Generator) -> Example:
        labels, rows = self.labels, self._rows[index]
        panorama = read_labeled(labels.images[index])
        return Example(panorama, labels.boxes[rows], labels.class_index[rows], self._ignored[rows])

    def check(self) -> str:
        """Decodes every image, and raises one `DataSetError` for all that is wrong.

        Returns a digest of the labels and pixels, which moving the files does not change.
        """
        labels, self._file_digests = self.labels, {}
        checked, problems = try_each(self._check_image, range(len(self)), "Checking images")
        problems += [problem for _, found in checked for problem in found]
        for row in np.flatnonzero(
            (labels.boxes[:, 2:4] == 0).any(axis=1) & ~self._ignored
        ).tolist():
            problems.append(f"{self._describe(row)} has no area; mend it, or mark it as ignored")
        if not len(self.boxes):
            problems.append(f"{self.path}: it has no objects, other than ignored ones")
        if problems:
            raise DataSetError(self.path, problems)
        columns = labels.image_index, labels.class_index, labels.boxes, self._ignored
        images = [each for each, _ in checked]
        return digest([self.classes, images, *(column.tobytes() for column in columns)])

    def _check_image(self, index: int) -> tuple[str, list[str]]:
        image, rows = self.labels.images[index], self._rows[index]
        panorama, problems = read_labeled(image), []
        if panorama.extent != sphgeom.WHOLE_SPHERE:
            rows = rows[~self._ignored[rows]]
            outlines = sphgeom.box_outlines(
                self.labels.boxes[rows], panorama.size, extent=panorama.extent
            )
            problems = [
                f"{self._describe(row)} is outside the image's extent"
                for row, outline in zip(rows, outlines, strict=True)
                if outline.is_empty and self.labels.boxes[row, 2:4].all()
            ]
        if image.path not in self._file_digests:  # a video is read once, not once for each frame
            with image.path.open("rb") as file:
                self._file_digests[image.path] = hashlib.file_digest(file, "sha256").digest()
        frame = [image.frame, image.extra.get("eye")] if sphgeom.is_video(image.path) else []
        return digest([self._file_digests[image.path], panorama.extent, *frame]), problems

    def _describe(self, row: int) -> str:
        labels = self.labels
        image, name = labels.images[labels.image_index[row]], self.classes[labels.class_index[row]]
        return (
            f"{image}: annotations[{row}], a {name} at {labels.boxes[row, :2].round(2).tolist()},"
        )

"""A video of a video's labelled frames, with their boxes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from .._checks import Image
from ..batch import refuse_to_overwrite
from ..labels.model import Labels, PathLike
from ..video import frame_times, read_labeled
from .boxes import draw_boxes


def draw_video(
    source: PathLike,
    labels: Labels,
    target: PathLike,
    *,
    min_score: float = -math.inf,
    extent: ArrayLike | None = None,
    font: PathLike | None = None,
) -> int:
    """Writes the frames in one video's `labels` as an MP4, and returns how many objects it shows.

    Each frame is shown from its time in `source` until the next one's. There is no sound.
    """
    refuse_to_overwrite(target, [source])
    if Path(target).suffix.lower() != ".mp4":
        raise ValueError(f"{target}: the name of a drawn video must end in .mp4")
    if (count := len({image.path for image in labels.images})) != 1:
        raise ValueError(f"labels must be of one video, not of {count} files")
    shown = labels.select(~(labels.scores < min_score))
    frames = sorted(shown.by_image(), key=lambda pair: pair[0].frame or 0)
    times = frame_times(source, [image.frame for image, _ in frames])
    from .._video.encoding import write_video

    def pictures() -> Iterator[Image]:
        for image, own in frames:
            panorama = read_labeled(replace(image, path=Path(source)), extent=extent)
            yield draw_boxes(panorama, own.boxes, own.names, own.scores, font=font).image

    write_video(pictures(), times, target)
    return len(shown)

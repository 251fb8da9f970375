"""The frames of a 360° video, and the panorama of any labelled image, be it a file or a frame.

A frame's number counts from 0 in the order shown, and its time is the video's own timestamp for it,
in seconds from the start. Every fault is one line that names the file and the cause.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ._checks import WHOLE_SPHERE, as_extent
from ._suffixes import VIDEOS
from .labels.model import LabeledImage, PathLike
from .panorama import Panorama
from .reading import read_panorama

Eye: TypeAlias = Literal["left", "right"]


def is_video(path: PathLike) -> bool:
    """Whether a file is named as a video is.

    >>> is_video("clip.MP4"), is_video("street.jpg")
    (True, False)
    """
    return Path(path).suffix.lower() in VIDEOS


def list_frames(
    path: PathLike, *, every: float = 0, extent: ArrayLike | None = None, eye: Eye | None = None
) -> Iterator[LabeledImage]:
    """The first frame in each span of `every` seconds, or all of them, without their pixels.

    `extent` overrides the video's tags. A stereo video is refused unless an `eye` is chosen. A file
    that is cut short gives the frames that it has, and then a `ValueError`.
    """
    if not 0 <= every < math.inf:
        raise ValueError(f"the time between frames must be 0 seconds or more, not {every:g}")
    given = None if extent is None else as_extent(extent)
    with _named(path):
        from ._video.cursors import Version, timeline_of
        from ._video.layout import layout_of

        version = Version.of(Path(path))
        layout = layout_of(version)
        axis = layout.eye_axis(eye, given)
        size, covered = layout.panorama_size(axis), layout.extent(axis, given)
        timeline = timeline_of(version)
    times, extra = timeline.times, {} if axis is None else {"eye": eye}
    # Times are rounded to a microsecond, which must not put a frame in the span before its own.
    spans = (times + 1e-6) // every if every > 1e-6 else np.arange(len(times))
    for frame in np.unique(spans, return_index=True)[1].tolist():
        time = float(times[frame])
        yield LabeledImage(Path(path), size, extent=covered, frame=frame, time=time, extra=extra)
    if timeline.cut_short:
        raise ValueError(f"{path}: the file is cut short after {times[-1]:.2f} s")


def read_frames(
    path: PathLike, *, every: float = 0, extent: ArrayLike | None = None, eye: Eye | None = None
) -> Iterator[tuple[LabeledImage, Panorama]]:
    """Each of `list_frames`, which has its `frame` and `time`, with its RGB uint8 panorama.

    Frames are decoded as they are asked for, so memory does not grow with the video's length.
    """
    for image in list_frames(path, every=every, extent=extent, eye=eye):
        yield image, read_labeled(image, extent=image.extent)


def read_labeled(image: LabeledImage, *, extent: ArrayLike | None = None) -> Panorama:
    """The panorama that `image` stands for: an image file, or a frame of a video.

    Boxes hold only in the extent that they were made for, so a partial extent in the labels
    overrides the file's tags, and `extent` overrides both. Any thread may call this. A video's
    frames are read fastest in order.
    """
    if extent is None and image.extent != WHOLE_SPHERE:
        extent = image.extent
    if not is_video(image.path):
        panorama = read_panorama(image.path, extent=extent)
        return replace(panorama, pose=panorama.pose or image.pose)
    given = None if extent is None else as_extent(extent)
    with _named(image.path):
        from ._video.cursors import Version, decode_frame, timeline_of
        from ._video.layout import layout_of

        version, eye = Version.of(image.path), image.extra.get("eye")
        layout, count = layout_of(version), len(timeline_of(version).times)
        if image.frame is None:
            raise ValueError("it is a video, and its labels give no frame")
        if not 0 <= image.frame < count:
            raise ValueError(f"it has frames 0 to {count - 1}, and no frame {image.frame}")
        # Labels of this very size were made for this video, whatever its shape.
        usual = WHOLE_SPHERE if image.size == layout.size else None
        axis = layout.eye_axis(eye, given or usual)
        covered = layout.extent(axis, given, WHOLE_SPHERE if eye else usual)
        pixels = layout.pixels(decode_frame(version, image.frame), axis, eye)
    return Panorama(pixels, covered, image.pose)


@contextmanager
def _named(path: PathLike) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None

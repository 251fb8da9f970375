"""The frames of a 360° video, and the panorama of any labelled image, be it a file or a frame.

A frame's number counts from 0 in the order shown, and its time is the video's own timestamp for it,
in seconds from the start. Every fault is one line that names the file and the cause.
"""

import math
from collections.abc import Iterable, Iterator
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


def check_every(every: float) -> None:
    if not 0 <= every < math.inf:
        raise ValueError(f"the time between frames must be 0 seconds or more, not {every:g}")


def list_frames(
    path: PathLike, *, every: float = 0, extent: ArrayLike | None = None, eye: Eye | None = None
) -> Iterator[LabeledImage]:
    """The first frame in each span of `every` seconds, or all of them, without their pixels.

    `extent` overrides the video's tags. A stereo video is refused unless an `eye` is chosen. A file
    that is cut short gives the frames that it has, and then a `ValueError`.
    """
    check_every(every)
    given = None if extent is None else as_extent(extent)
    with _named(path):
        from ._video.cursors import Version, timeline_of
        from ._video.layout import layout_of

        version = Version.of(Path(path))
        layout = layout_of(version)
        axis = layout.eye_axis(eye, given)
        size, covered = layout.panorama_size(axis), given or layout.extent(axis)
        timeline = timeline_of(version)
    times, extra = timeline.times, extent_keys(given) | ({} if axis is None else {"eye": eye})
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
        yield image, read_labeled(image)


def read_labeled(image: LabeledImage, *, extent: ArrayLike | None = None) -> Panorama:
    """The panorama that `image` stands for: an image file, or a frame of a video.

    Boxes hold only in the extent that they were made for, so an extent that the labels state
    overrides the file's tags, and `extent` overrides both. Any thread may call this. A video's
    frames are read fastest in order.
    """
    if extent is None and (image.extent != WHOLE_SPHERE or image.extra.get("whole_sphere")):
        extent = image.extent
    if not is_video(image.path):
        panorama = read_panorama(image.path, extent=extent)
        return replace(panorama, pose=panorama.pose or image.pose)
    given = None if extent is None else as_extent(extent)
    with _named(image.path):
        from ._video.cursors import Version, decode_frame, timeline_of
        from ._video.layout import layout_of

        version, eye = Version.of(image.path), image.extra.get("eye")
        layout = layout_of(version)
        axis = layout.eye_axis(eye, given)
        covered = given or layout.extent(axis)
        frame = decode_frame(version, _checked(image.frame, len(timeline_of(version).times)))
    return Panorama(layout.pixels(frame, axis, eye), covered, image.pose)


def extent_keys(given: ArrayLike | None) -> dict[str, object]:
    """A `LabeledImage.extra` for an image whose extent a user may have given.

    Labels leave out a whole extent, so they must say when it overrides the file's tags or shape.
    """
    return {"whole_sphere": True} if given is not None and as_extent(given) == WHOLE_SPHERE else {}


def frame_times(path: PathLike, frames: Iterable[int | None]) -> list[float]:
    """When the frames of these numbers are shown."""
    with _named(path):
        from ._video.cursors import Version, timeline_of

        times = timeline_of(Version.of(Path(path))).times
        return [float(times[_checked(frame, len(times))]) for frame in frames]


def _checked(frame: int | None, count: int) -> int:
    if frame is None:
        raise ValueError("it is a video, and its labels give no frame")
    if not 0 <= frame < count:
        raise ValueError(f"it has frames 0 to {count - 1}, and no frame {frame}")
    return frame


@contextmanager
def _named(path: PathLike) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None

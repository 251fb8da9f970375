"""Writing an H.264 video a frame at a time."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import BinaryIO

import av
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace

from .._checks import Image
from ..atomic import atomic_write
from ..threads import get_num_threads

_TICKS = 90_000
_LONGEST_SIDE = 16384  # x264's limit
# With no lookahead the encoder holds few frames, and gives each one's packet at once.
_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "crf": "20"}


@contextmanager
def _mp4(file: BinaryIO) -> Iterator[OutputContainer]:
    container = av.open(file, "w", format="mp4")
    try:
        yield container
    except BaseException:
        with suppress(av.FFmpegError, OSError):  # it would hide the cause, such as a full disk
            container.close()
        raise
    container.close()


def write_video(
    images: Iterable[Image], times: Sequence[float], path: str | os.PathLike[str]
) -> None:
    """Writes RGB `images` of one size as an MP4, atomically. Each is shown from its time on."""
    # Times that round to one tick are kept apart.
    ticks = [round(time * _TICKS) for time in times]
    ticks = list(itertools.accumulate(ticks, lambda last, tick: max(last + 1, tick)))
    gaps = [b - a for a, b in itertools.pairwise(ticks)]
    gaps.append(gaps[-1] if gaps else _TICKS)
    with atomic_write(path) as file, _mp4(file) as container:
        rate = Fraction(len(gaps) * _TICKS, sum(gaps)).limit_denominator(1001)
        stream = container.add_stream("libx264", max(rate, Fraction(1)), _OPTIONS)
        codec = stream.codec_context
        codec.time_base = stream.time_base = Fraction(1, _TICKS)
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.pix_fmt, codec.thread_count = "yuv420p", get_num_threads()
        for image, tick, gap in zip(images, ticks, gaps, strict=True):
            if max(image.shape) > _LONGEST_SIDE:
                raise ValueError(f"{path}: a drawn video's limit is {_LONGEST_SIDE} pixels a side")
            if not codec.is_open:  # chroma is at half size, so the sides must be even
                codec.height, codec.width = (side + side % 2 for side in image.shape[:2])
            frame = av.VideoFrame.from_ndarray(image, format="rgb24").reformat(
                codec.width,
                codec.height,
                codec.pix_fmt,
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.pts, frame.time_base = tick, codec.time_base
            for packet in stream.encode(frame):
                packet.duration = gap
                container.mux(packet)
        container.mux(stream.encode())

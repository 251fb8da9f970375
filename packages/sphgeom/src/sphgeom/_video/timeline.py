"""When each frame of a video is shown, found from its packets without decoding them."""

from array import array
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer

from .._checks import MAX_PIXELS, Floats, Indices

# FFmpeg goes by content, and a playlist named like a video would have it open other files and URLs.
_CONTAINERS = "mov,matroska,avi,asf,mpeg,mpegts"
# These store when each frame is shown. In the others, frames are counted from the start.
_SEEKABLE = ("mov", "matroska")
# A header's duration may be this many seconds over that of a whole file.
_SLACK = 0.5
# Over 90 hours at 30 frames a second.
_MOST_FRAMES = 10_000_000


@dataclass(frozen=True, eq=False)
class Timeline:
    """Frame `n` has the timestamp `stamps[n]`, and is shown after `times[n]` seconds.

    `keys` are the timestamps that decoding can start from, or `None` if it cannot seek.
    """

    stamps: Indices
    times: Floats
    keys: Indices | None
    cut_short: bool


def open_video(path: Path) -> tuple[InputContainer, av.VideoStream]:
    options = {"format_whitelist": _CONTAINERS}
    try:
        # Absolute, or a name with a colon in it would be taken for a URL.
        container = av.open(path.absolute(), container_options=options, metadata_errors="replace")
    except av.FFmpegError as error:
        raise ValueError(f"it is cut short, damaged or not a video ({error.strerror})") from None
    cover = av.stream.Disposition.attached_pic
    streams = [each for each in container.streams.video if not each.disposition & cover]
    if not streams or streams[0].codec_context is None:
        container.close()
        raise ValueError("it has no video track that can be decoded")
    if streams[0].width * streams[0].height > MAX_PIXELS:
        container.close()
        raise ValueError("its frames are over the limit of one gigapixel")
    return container, streams[0]


def first_frame(stream: av.VideoStream) -> av.VideoFrame:
    stream.thread_count = 1
    try:
        return next(cast(InputContainer, stream.container).decode(stream))
    except (av.FFmpegError, StopIteration):
        raise ValueError("its first frame is cut short or damaged") from None


def read_timeline(path: Path) -> Timeline:
    container, stream = open_video(path)
    stamps, keys = array("q"), array("q")
    decoded_to, end, broken = None, 0.0, False
    with container:
        try:
            for packet in container.demux():
                if (stamp := packet.dts if packet.pts is None else packet.pts) is None:
                    continue
                end = max(end, (stamp + (packet.duration or 0)) * float(packet.time_base))
                if packet.stream_index != stream.index or (broken := packet.is_corrupt):
                    continue
                decoded_to = packet.dts
                if packet.is_keyframe:
                    keys.append(stamp)
                if not packet.is_discard:  # trimmed away by an edit list
                    stamps.append(stamp)
                if max(len(stamps), stream.frames) > _MOST_FRAMES:
                    raise ValueError(f"it is over the limit of {_MOST_FRAMES:,} frames")
        except av.FFmpegError:
            broken = True
        if (kind := container.format.name.split(",")[0]) == "mov":
            last = stream.index_entries[-1] if len(stream.index_entries) else None
            broken |= last is not None and last.pos + last.size > path.stat().st_size
        else:
            broken |= (container.duration or 0) / av.time_base > end + _SLACK
        tick = stream.time_base or Fraction(1)
        # Sound may start before the picture. Only containers that store times can say so.
        start = max(container.start_time or 0, 0) / av.time_base if kind in _SEEKABLE else np.inf
    shown = np.sort(stamps)
    if broken and decoded_to is not None:
        # A lost frame may belong before those that are later than this, and change their numbers.
        shown = shown[shown <= decoded_to]
    seekable = kind in _SEEKABLE and len(keys) and np.diff(shown).all()
    if seekable and (shown < keys[0]).any():
        # A clip that was trimmed without encoding may start with frames that need lost ones.
        container, stream = open_video(path)
        with container:
            shown = shown[shown >= (first_frame(stream).pts or 0)]
    if not len(shown):
        raise ValueError("it is cut short before its first frame" if broken else "it has no frames")
    times = shown * float(tick)
    times = (times - min(start, times[0])).round(6)
    return Timeline(shown, times, np.sort(keys) if seekable else None, broken)

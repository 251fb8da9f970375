"""Decoding any frame of a video, at the cost of playing it when frames are asked for in order."""

import functools
import itertools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av

from .._checks import Indices
from ..threads import get_num_threads
from .timeline import Timeline, open_video, read_timeline

# Each holds a file open, and a few frames. More threads hold more frames, and gain little.
_MOST_IDLE = 4
_MOST_THREADS = 8


class Version(NamedTuple):
    """A file as it now is."""

    path: Path
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "Version":
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
        return cls(path, status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=1024)
def timeline_of(version: Version) -> Timeline:
    return read_timeline(version.path)


class _Cursor:
    """An open decoder, and the number of the last frame that it gave."""

    def __init__(self, version: Version) -> None:
        self.version, self.timeline = version, timeline_of(version)
        self.container, self.stream = open_video(version.path)
        self.stream.thread_type = "AUTO"
        self.stream.thread_count = min(get_num_threads(), _MOST_THREADS)
        self.last = -1
        self._packets = self.container.demux(self.stream)
        self._ready: Iterator[av.VideoFrame] = iter(())

    def read(self, number: int) -> av.VideoFrame | None:
        """A frame after the last one, or `None` if the decoder does not give it."""
        stamps, keys = self.timeline.stamps, self.timeline.keys
        if keys is None:
            frames = enumerate(self._frames(None), self.last + 1)
            frame = next((each for count, each in frames if count == number), None)
        else:
            stamp = int(stamps[number])
            earlier = keys[: keys.searchsorted(stamp, "right")]
            if len(earlier) and earlier[-1] > stamps[self.last + 1]:
                self._seek(earlier)
            later = (each for each in self._frames(stamp) if (each.pts or 0) >= stamp)
            if (frame := next(later, None)) and frame.pts != stamp:
                frame = None
        self.last = number
        return frame

    def _seek(self, keys: Indices) -> None:
        """Goes to the last of `keys`, or before. MP4 seeks by decoding time, and may overshoot."""
        for key in keys[::-1]:
            self.container.seek(int(key), stream=self.stream)
            packets = self.container.demux(self.stream)
            first = next(packets)
            self._packets, self._ready = itertools.chain([first], packets), iter(())
            if first.pts is not None and first.pts <= keys[-1]:
                return

    def _frames(self, wanted: int | None) -> Iterator[av.VideoFrame]:
        codec = self.stream.codec_context
        yield from self._ready
        for packet in self._packets:
            # Only in H.264 is it sure that no other frame needs one that is marked so.
            if wanted is not None and codec.name == "h264":
                unwanted = packet.pts is not None and packet.pts < wanted
                codec.skip_frame = "NONREF" if unwanted else "DEFAULT"
            self._ready = iter(packet.decode())
            yield from self._ready


_idle: list[_Cursor] = []
_lock = threading.Lock()


def decode_frame(version: Version, number: int) -> av.VideoFrame:
    """Carries on with the decoder that stopped nearest before the frame, if there is one."""
    with _lock:
        usable = [each for each in _idle if each.version == version and each.last < number]
        if cursor := max(usable, key=lambda each: each.last, default=None):
            _idle.remove(cursor)
    cursor = cursor or _Cursor(version)
    try:
        frame = cursor.read(number)
    except av.FFmpegError:
        frame = None
    if frame is None or frame.is_corrupt:
        cursor.container.close()
        raise ValueError(f"frame {number} is damaged")
    with _lock:
        _idle.append(cursor)
        _close_idle(keep=_MOST_IDLE)
    return frame


def _close_idle(keep: int) -> None:
    while len(_idle) > keep:
        _idle.pop(0).container.close()


def _before_fork() -> None:
    """A child would share a decoder's place in its file, and lack its threads."""
    _lock.acquire()
    _close_idle(keep=0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
    )

"""Small videos whose frames show their own numbers."""

import struct
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

av = pytest.importorskip("av")

BITS = 8


def numbered(number, size=(32, 64)):
    """A stripe for each bit."""
    bits = (number >> np.arange(size[1]) * BITS // size[1]) & 1
    return np.broadcast_to((40 + 170 * bits)[:, None], (*size, 3)).astype(np.uint8, order="C")


def number_of(image):
    middles = (2 * np.arange(BITS) + 1) * image.shape[1] // (2 * BITS)
    return int((image[len(image) // 2, middles, 0] > 125) @ 2 ** np.arange(BITS))


def write_clip(path, times, picture=numbered, codec="libx264", options=None, setup=None, **muxing):
    """Frame `n` is `picture(n)`, shown at `times[n]`. By default it has B-frames and many GOPs."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    usual = {"g": "12", "bf": "2", "sc_threshold": "0" if codec == "libx264" else "1000000000"}
    tick = Fraction(1, 1000 if codec in ("libx264", "libvpx-vp9", "libx265") else 25)
    with av.open(str(Path(path).absolute()), "w", options=muxing) as container:
        stream = container.add_stream(codec, 25, usual | (options or {}))
        stream.height, stream.width = picture(0).shape[:2]
        stream.codec_context.time_base, stream.thread_count = tick, 1
        if setup:
            setup(stream)
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(picture(number), format="rgb24")
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def steady(count):
    return np.arange(count) / 25


def tag_projection(path, kind, payload):
    """Adds Spherical Video V2's boxes to an MP4 of H.264 whose index is at its end."""

    def box(name, content):
        return struct.pack(">I", 8 + len(content)) + name + content

    projection = box(b"prhd", bytes(16)) + box(kind, bytes(4) + payload)
    added = box(b"sv3d", box(b"svhd", bytes(5)) + box(b"proj", projection))
    data = bytearray(path.read_bytes())
    at = data.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        at = data.index(name, at)
        [size] = struct.unpack_from(">I", data, at - 4)
        struct.pack_into(">I", data, at - 4, size + len(added))
    data[at - 4 + size : at - 4 + size] = added
    path.write_bytes(data)
    return path

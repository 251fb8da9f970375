"""Which of a frame's pixels are a panorama, and what they cover, by the video's tags and shape."""

import functools
import struct
from dataclasses import dataclass

import av
import numpy as np
from av.sidedata.sidedata import Type

from .._checks import MAX_PIXELS, WHOLE_SPHERE, Extent, Image, Size, as_extent
from ..gpano import GIVE_EXTENT, has_shape
from .cursors import Version
from .timeline import first_frame, open_video

# FFmpeg's AVStereo3DType, with the axis along which the eyes lie.
_MONO = (0, 8)
_EYE_AXES = {2: 0, 1: 1}
_ARRANGEMENTS = ("top-and-bottom", "side-by-side")
# FFmpeg's AVSphericalProjection.
_EQUIRECTANGULAR, _TILE, _HALF = 0, 2, 3
_OTHER_PROJECTIONS = {1: "a cubemap", 4: "flat", 5: "fisheye"}


@dataclass(frozen=True)
class Layout:
    """`size` is of a whole frame as it is shown: upright, and with square pixels.

    `stereo` and `spherical` are FFmpeg's AVStereo3D and AVSphericalMapping, or empty.
    """

    size: Size
    quarter_turns: int
    stereo: bytes
    spherical: bytes

    def eye_axis(self, eye: str | None, extent: Extent | None) -> int | None:
        """The axis along which a frame is halved, or `None` if it is all one panorama."""
        if eye not in (None, "left", "right"):
            raise ValueError(f"the eye must be left or right, not {eye!r}")
        kind = struct.unpack_from("i", self.stereo)[0] if self.stereo else 0
        if kind not in (*_MONO, *_EYE_AXES):
            raise ValueError("it is stereo with the eyes interleaved; export it again as mono")
        axis, verb, part = _EYE_AXES.get(kind), "is", self._tagged_part()
        # Many stereo clips have no tags. Unless they are known to be partial, their shape tells.
        if axis is None and (eye or not (extent or part)):
            square, wide = (has_shape(self.size, width, 1) for width in (1, 4))
            axis, verb = 0 if square else 1 if wide else None, "has the shape of"
        if axis is not None and eye is None:
            other = "" if kind in _EYE_AXES else f"; otherwise {GIVE_EXTENT}"
            raise ValueError(
                f"it {verb} a stereo {_ARRANGEMENTS[axis]} video, with a panorama for each eye; "
                f"choose one with --eye left (eye= in Python){other}"
            )
        return axis

    def panorama_size(self, axis: int | None) -> Size:
        height, width = self.size
        return height // 2 if axis == 0 else height, width // 2 if axis == 1 else width

    def extent(self, axis: int | None) -> Extent:
        """As the tags give it, or else the shape."""
        if self.spherical:
            return self._tagged_part() or WHOLE_SPHERE
        height, width = self.panorama_size(axis)
        if not has_shape((height, width), 2, 1):
            raise ValueError(
                f"it is {width}×{height}, and has no tags that say which part of the sphere it "
                f"covers (a whole one is 2:1); {GIVE_EXTENT}"
            )
        return WHOLE_SPHERE

    def pixels(self, frame: av.VideoFrame, axis: int | None, eye: str | None) -> Image:
        """The panorama in `frame`, as RGB uint8."""
        height, width = self.size[:: -1 if self.quarter_turns % 2 else 1]
        rgb = frame.to_ndarray(width=width, height=height, format="rgb24", threads=1)
        image = np.rot90(rgb, self.quarter_turns)
        height, width = self.panorama_size(axis)
        swapped = bool(self.stereo and struct.unpack_from("2i", self.stereo)[1] & 1)
        second = (eye == "right") != swapped
        return np.ascontiguousarray(image[-height:, -width:] if second else image[:height, :width])

    def _tagged_part(self) -> Extent | None:
        if not self.spherical:
            return None
        projection, *bounds = struct.unpack_from("i12x4I", self.spherical)
        if projection not in (_EQUIRECTANGULAR, _TILE, _HALF):
            raise ValueError(
                f"its projection is {_OTHER_PROJECTIONS.get(projection, 'unknown')}, not "
                "equirectangular; export it again as equirectangular"
            )
        if projection == _EQUIRECTANGULAR:
            return None
        left, top, right, bottom = (round(each / 2**32, 8) for each in bounds)
        if projection == _HALF:
            left = right = 0.25
        return as_extent((left * 360 - 180, bottom * 180 - 90, 180 - right * 360, 90 - top * 180))


@functools.lru_cache(maxsize=1024)
def layout_of(version: Version) -> Layout:
    """PyAV shows a video's tags only on its frames, and some are only on the first."""
    container, stream = open_video(version.path)
    with container:
        frame = first_frame(stream)
        aspect = float(stream.sample_aspect_ratio or 1)
    tags = {kind: bytes(data) for kind, data in frame.side_data.items()}
    height, width = round(frame.height * max(1, 1 / aspect)), round(frame.width * max(1, aspect))
    if height * width > MAX_PIXELS:
        raise ValueError(f"it is shown at {width}×{height}, over the limit of one gigapixel")
    turns = round(frame.rotation / 90) % 4
    size = (width, height) if turns % 2 else (height, width)
    return Layout(size, turns, tags.get(Type.STEREO3D, b""), tags.get(Type.SPHERICAL, b""))

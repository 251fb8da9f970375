"""Google's Photo Sphere (GPano) XMP tags: from them to an extent and a pose, and back."""

import math
from contextlib import suppress
from typing import TypeAlias

from numpy.typing import ArrayLike

from ._checks import WHOLE_SPHERE, Extent, Size, as_extent, as_floats, extent_width

Pose: TypeAlias = tuple[float, float, float]
Tilt: TypeAlias = tuple[float, float]  # a pose without its heading

GPANO = "http://ns.google.com/photos/1.0/panorama/"
# GPano counts whole pixels, so the exact extent is written beside it.
OURS = "urn:sphgeom:1"
POSE_TAGS = ("PoseHeadingDegrees", "PosePitchDegrees", "PoseRollDegrees")
AREA_TAGS = (
    "FullPanoWidthPixels",
    "FullPanoHeightPixels",
    "CroppedAreaImageWidthPixels",
    "CroppedAreaImageHeightPixels",
    "CroppedAreaLeftPixels",
    "CroppedAreaTopPixels",
)
GIVE_EXTENT = "give the degrees that it covers with --extent W S E N (extent= in Python)"
IF_STEREO = "if it is a stereo top-and-bottom pair, crop it to its top half; otherwise "


def as_pose(pose: ArrayLike) -> Pose:
    """Three finite angles, with the heading in [0, 360) and the roll in (-180, 180]."""
    values = as_floats(pose, "pose")
    if values.shape != (3,) or not all(map(math.isfinite, values)):
        raise ValueError(f"pose must be three finite angles (heading, pitch, roll), not {pose!r}")
    heading, pitch, roll = values.tolist()
    roll = math.remainder(roll, 360)
    return heading % 360 % 360, pitch + 0.0, 180.0 if roll == -180 else roll + 0.0


def locate(
    xmp: bytes, size: Size, extent: Extent | None
) -> tuple[Extent, Pose | None, Tilt | None]:
    """The extent, pose and tilt of an image of `size`. A given `extent` excuses faulty tags."""
    tags: dict[str, str] = {}
    pose = None
    try:
        tags = _parse(xmp)
        pose = _pose(tags)
    except ValueError as error:
        if extent is None:
            raise ValueError(f"{error}; {GIVE_EXTENT}") from None
    projection = tags.get("ProjectionType", "equirectangular")
    if projection.lower() not in ("equirectangular", "spherical"):
        raise ValueError(
            f"its projection is {projection[:40]!r}, not equirectangular; "
            "export it again as equirectangular"
        )
    try:
        covered = extent or _extent(tags, size)
    except ValueError as error:
        advice = IF_STEREO if has_shape(size, 1, 1) else ""
        raise ValueError(f"{error}; {advice}{GIVE_EXTENT}") from None
    return covered, pose if POSE_TAGS[0] in tags else None, pose and pose[1:]


def _parse(xmp: bytes) -> dict[str, str]:
    """The tags that are not blank, whether written as attributes or as elements."""
    if GPANO.encode() not in xmp:
        return {}
    from defusedxml import ElementTree  # here, as work on arrays needs only this module's poses

    # Writers pad the packet, and put text that is not UTF-8 in other programs' tags.
    packet = xmp[xmp.find(b"<") : xmp.rfind(b">") + 1].decode(errors="replace")
    try:
        root = ElementTree.fromstring(packet)
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"its GPano tags are not valid XMP ({error})") from None
    return {
        name.rpartition("}")[2]: value.strip()
        for element in root.iter()
        for name, value in [(element.tag, element.text or ""), *element.items()]
        if name.startswith((f"{{{GPANO}}}", f"{{{OURS}}}")) and value.strip()
    }


def _number(tags: dict[str, str], name: str) -> float:
    # In an angle, a comma can only be the decimal sign of the writer's locale.
    text = tags[name].replace(",", ".") if name in POSE_TAGS else tags[name]
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError(f"GPano:{name} is {tags[name][:40]!r}, not a number")


def _pose(tags: dict[str, str]) -> Pose | None:
    if not tags.keys() & POSE_TAGS:
        return None
    return as_pose([_number(tags, name) if name in tags else 0 for name in POSE_TAGS])


def has_shape(size: Size, width: float, height: float) -> bool:
    """Whether `size` is `width`:`height`, but for the rounding that resizing brings."""
    return abs(size[1] * height / width - size[0]) <= 1 + 0.005 * size[0]


def _extent(tags: dict[str, str], size: Size) -> Extent:
    shape = f"{size[1]}×{size[0]}"
    area = {name: _number(tags, name) for name in AREA_TAGS if name in tags}
    for name in AREA_TAGS[:4]:
        if area.get(name, 1) <= 0:
            raise ValueError(f"GPano:{name} is {area[name]:g}, not above 0")
    with suppress(KeyError, ValueError):
        exact = as_extent([float(angle) for angle in tags["Extent"].split()])
        if _area(exact, size) == area:  # or another program has edited the file since
            return exact

    full_width, full_height, width, height, left, top = map(area.get, AREA_TAGS)
    if full_width is None or width is None or height is None:
        if has_shape(size, 2, 1) and not left and not top:
            return WHOLE_SPHERE
        raise ValueError(
            f"it is {shape}, and has no GPano tags that say which part of the sphere "
            "it covers (a whole one is 2:1)"
        )
    full_height = full_height or full_width / 2
    # A resized image often keeps its old tags. They still hold, if it kept its shape too.
    if not has_shape(size, width, height):
        raise ValueError(f"it is {shape}, not the shape of its GPano tags' {width:g}×{height:g}")
    if width == height == full_width == full_height:
        raise ValueError(f"it is {shape}, and its GPano tags give a square sphere")
    for name, offset, part, full in [
        (AREA_TAGS[4], left, width, full_width),
        (AREA_TAGS[5], top, height, full_height),
    ]:
        if offset is None and part < full - 1:
            raise ValueError(f"it is cropped, but GPano:{name} is missing")
    left, top = left or 0, top or 0
    # Stitchers round, so a pixel or two too many is no fault.
    if width > full_width + 2 or top < -2 or top + height > full_height + 2:
        raise ValueError(
            f"its GPano tags put {width:g}×{height:g} pixels at ({left:g}, {top:g}), "
            f"outside the sphere's {full_width:g}×{full_height:g}"
        )
    west = left % full_width / full_width * 360 - 180
    east = 180 - -(left + min(width, full_width)) % full_width / full_width * 360
    if width >= full_width and west != -180:
        east = west  # exactly, or a full turn could round to a sliver
    north = min(90, 90 - top / full_height * 180)
    south = max(-90, 90 - (top + height) / full_height * 180)
    return as_extent((west, south, east, north))


def _area(extent: Extent, size: Size) -> dict[str, int]:
    west, south, _, north = extent
    height, width = size
    full_width = round(width * 360 / extent_width(extent))
    full_height = round(height * 180 / (north - south))
    left = round((west + 180) / 360 * full_width) % full_width
    top = min(round((90 - north) / 180 * full_height), full_height - height)
    return dict(zip(AREA_TAGS, (full_width, full_height, width, height, left, top), strict=True))


def xmp_packet(size: Size, extent: Extent, pose: Pose | None, tilt: Tilt | None) -> bytes:
    """The XMP that describes a panorama."""
    tags: dict[str, object] = {"ProjectionType": "equirectangular", "UsePanoramaViewer": "True"}
    tags |= _area(extent, size)
    if given := pose or (tilt and (0, *tilt)):
        # Plain decimals: XMP's reals have no exponent.
        angles = as_pose([round(angle, 9) for angle in given])
        tags |= {name: f"{angle:.9f}" for name, angle in zip(POSE_TAGS, angles, strict=True)}
        if pose is None:
            del tags[POSE_TAGS[0]]
    attributes = "".join(f' GPano:{name}="{value}"' for name, value in tags.items())
    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" xmlns:GPano="{GPANO}" xmlns:sphgeom="{OURS}"{attributes}'
        f' sphgeom:Extent="{" ".join(map(repr, extent))}"/>'
        '</rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    ).encode()

"""GeoJSON: footprints in, detections out."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

import sphgeom

from .._common.files import read_json

if TYPE_CHECKING:
    from ..detection import Detections
    from .windows import MapDetections

_LON_LAT = "OGC:CRS84"
FORMAT_VERSION = 1
_AT_ONCE = 10_000
_MOST_MB = 64
# In any map's units, this is off the Earth.
_FARTHEST = 1e10
# Only a code: GDAL would also take an address or a file's name.
_CRS_CODE = re.compile(r"(?:URN:OGC:DEF:CRS:)?(EPSG|ESRI|IGNF|OGC):(?:[\d.]*:)?(\w+)")


def write_geojson(found: "MapDetections", path: str | os.PathLike[str]) -> None:
    """Boxes as polygons in WGS 84 longitude and latitude, as RFC 7946 asks and any GIS reads."""
    with sphgeom.atomic_write(path) as file:
        file.write(b'{"type":"FeatureCollection","psnet":%d,"features":[' % FORMAT_VERSION)
        for start in range(0, len(found), _AT_ONCE):
            part = found[np.arange(start, min(start + _AT_ONCE, len(found)))]
            file.write(b"," * (start > 0) + b",".join(_features(part, found.crs)))
        file.write(b"]}\n")


def _features(found: "Detections", crs: Any) -> Iterator[bytes]:
    from rasterio.warp import transform, transform_geom

    # Anticlockwise, and closed.
    corners = np.stack([found.boxes[:, [0, 2, 2, 0, 0]], found.boxes[:, [1, 1, 3, 3, 1]]], axis=2)
    points = transform(crs, _LON_LAT, *corners.reshape(-1, 2).T)
    for row, ring in enumerate(np.transpose(points).reshape(-1, 5, 2).round(8)):
        geometry = {"type": "Polygon", "coordinates": [ring.tolist()]}
        if np.ptp(ring[:, 0]) > 180:  # to be cut at the antimeridian
            geometry["coordinates"] = [corners[row].tolist()]
            geometry = transform_geom(crs, _LON_LAT, geometry, precision=8)
        properties = {"class": str(found.names[row]), "score": round(float(found.scores[row]), 4)}
        if not np.isnan(view := found.views[row]).any():
            properties |= dict(zip(("azimuth", "elevation"), view.round(1).tolist(), strict=True))
        yield msgspec.json.encode(
            {"type": "Feature", "properties": properties, "geometry": geometry}
        )


def read_footprints(path: Path, crs: Any) -> tuple[Any, int]:
    """An array of valid shapely polygons in `crs`, and how many features had no area to give."""
    import shapely
    from rasterio.warp import transform

    document = read_json(path, _MOST_MB)
    try:
        geometries = [each.get("geometry") for each in document["features"]]
        named = ((document.get("crs") or {}).get("properties") or {}).get("name")
        own = _coded_crs(named or _LON_LAT)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except (AttributeError, LookupError, TypeError):
        raise ValueError(f"{path}: is not a GeoJSON FeatureCollection with a usable crs") from None
    shapes = np.array([_polygons(each) for each in geometries], object)
    shapes = shapes[np.isfinite(shapely.bounds(shapes)).all(axis=1)]
    # GeoJSON is in degrees unless it says otherwise, but many files are in their image's metres.
    if not named and np.abs(shapely.bounds(shapes)).max(initial=0) > 360:
        own = crs
    if own != crs:
        try:
            shapes = shapely.transform(shapes, lambda xy: np.transpose(transform(own, crs, *xy.T)))
        except Exception as error:  # PROJ's errors have no public class
            raise ValueError(f"{path}: its coordinates do not fit its crs: {error}") from None
    shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
    shapes = shapes[shapely.area(shapes) > 0]
    return shapes, len(geometries) - len(shapes)


def _coded_crs(name: object) -> Any:
    from rasterio.crs import CRS

    if not (code := _CRS_CODE.fullmatch(str(name).strip().upper())):
        raise ValueError(f"its crs must be a code such as EPSG:4326, not {name!r}")
    return CRS.from_authority(*code.groups())


def _polygons(geometry: Any) -> Any:
    """Or `None`. Unlike GEOS's reader, `shape` closes rings and takes numbers as text."""
    import shapely.geometry

    try:
        with np.errstate(invalid="ignore"):
            shape = shapely.geometry.shape(geometry)
    except Exception:  # it fails in as many ways as JSON can be nested
        return None
    if not (np.abs(shapely.get_coordinates(shape)) < _FARTHEST).all():
        return None
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon([each for each in parts if isinstance(each, shapely.Polygon)])

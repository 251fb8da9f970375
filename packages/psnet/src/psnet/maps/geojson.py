"""GeoJSON: footprints in, detections out."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

import sphgeom

if TYPE_CHECKING:
    from .windows import MapDetections

_LON_LAT = "OGC:CRS84"
FORMAT_VERSION = 1


def write_geojson(found: "MapDetections", path: str | os.PathLike[str]) -> None:
    """Boxes as polygons in WGS 84 longitude and latitude, as RFC 7946 asks and any GIS reads."""
    from rasterio.warp import transform, transform_geom

    # Anticlockwise, and closed.
    corners = np.stack([found.boxes[:, [0, 2, 2, 0, 0]], found.boxes[:, [1, 1, 3, 3, 1]]], axis=2)
    points = transform(found.crs, _LON_LAT, *corners.reshape(-1, 2).T)
    features = []
    for row, ring in enumerate(np.transpose(points).reshape(-1, 5, 2).round(8)):
        geometry = {"type": "Polygon", "coordinates": [ring.tolist()]}
        if np.ptp(ring[:, 0]) > 180:  # to be cut at the antimeridian
            geometry["coordinates"] = [corners[row].tolist()]
            geometry = transform_geom(found.crs, _LON_LAT, geometry, precision=8)
        properties = {"class": str(found.names[row]), "score": round(float(found.scores[row]), 4)}
        if not np.isnan(view := found.views[row]).any():
            properties |= dict(zip(("azimuth", "elevation"), view.round(1).tolist(), strict=True))
        feature = {"type": "Feature", "properties": properties, "geometry": geometry}
        features.append(msgspec.Raw(msgspec.json.encode(feature)))
    document = {"type": "FeatureCollection", "psnet": FORMAT_VERSION, "features": features}
    with sphgeom.atomic_write(path) as file:
        file.write(msgspec.json.encode(document) + b"\n")


def read_footprints(path: Path, crs: Any) -> tuple[Any, int]:
    """An array of valid shapely polygons in `crs`, and how many features had no area to give."""
    import shapely
    from rasterio.crs import CRS
    from rasterio.warp import transform

    try:
        document = json.loads(path.read_bytes())
        geometries = [json.dumps(each.get("geometry")) for each in document["features"]]
        named = ((document.get("crs") or {}).get("properties") or {}).get("name")
        # Only a code: GDAL would also take an address or a file's name.
        authority, *_, code = ["OGC", "CRS84"] if named is None else _authority(named)
        own = CRS.from_authority(authority, code)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    except (AttributeError, LookupError, TypeError):
        raise ValueError(f"{path}: is not a GeoJSON FeatureCollection with a usable crs") from None
    shapes = shapely.from_geojson(np.array(geometries, object), on_invalid="ignore")
    shapes = shapes[np.isfinite(shapely.bounds(shapes)).all(axis=1)]
    # GeoJSON is in degrees unless it says otherwise, but many files are in their image's metres.
    if named is None and np.abs(shapely.bounds(shapes)).max(initial=0) > 360:
        own = crs
    if own != crs:
        try:
            shapes = shapely.transform(shapes, lambda xy: np.transpose(transform(own, crs, *xy.T)))
        except Exception as error:  # PROJ's errors have no public class
            raise ValueError(f"{path}: its coordinates do not fit its crs: {error}") from None
    shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
    shapes = shapes[shapely.area(shapes) > 0]
    return shapes, len(geometries) - len(shapes)


def _authority(name: str) -> list[str]:
    return name.upper().removeprefix("URN:OGC:DEF:CRS:").split(":")

"""A simulated MVOI: footprints extruded, and rendered from the 27 real collects' angles.

It shows whether the given view is used. Its flat colours say nothing of accuracy on real imagery.
"""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

import sphgeom

from .._common.arrays import Floats
from .._common.ownership import digest, owning
from .._common.progress import tracked
from ..collects import COLLECTS, Collect
from ..maps.geojson import read_footprints
from .mvoi import IMAGE_FOLDERS, LABEL_FOLDERS

_CRS, _CORNER, _METRES = "EPSG:32616", (700_000, 3_700_000), 0.5
_CELL, _SUPERSAMPLING, _WHITE = 64, 2, 3000
# A shadow's length and direction for each unit of height, x east and y south: a December noon.
_SHADOW = np.array([-0.3, -1.5])
_MOST_TILES, _MOST_SIZE = 10_000, 2048


class _Solid(NamedTuple):
    """In pixels. One of no height is a yard, which looks like a roof."""

    outline: Floats
    height: float
    colour: Floats
    is_building: bool


def simulate(
    out: str | os.PathLike[str],
    *,
    tiles: int = 40,
    size: int = 256,
    footprints: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> Path:
    """Writes `tiles` places of `size` pixels a side in MVOI's layout, to the new folder `out`.

    The buildings' shapes are those in the GeoJSON file `footprints`, or else rectangles and Ls.
    """
    import rasterio

    if not (1 <= tiles <= _MOST_TILES and _CELL <= size <= _MOST_SIZE):
        raise ValueError(f"tiles must be 1 to {_MOST_TILES:,}, and size {_CELL} to {_MOST_SIZE}")
    shapes = _made_up_shapes() if footprints is None else _real_shapes(Path(footprints))
    root = Path(out)
    job = {
        "tiles": tiles,
        "size": size,
        "seed": seed,
        "shapes": digest([s.tolist() for s in shapes]),
    }
    with owning(root / "simulated.json", job, resume=True):
        for tile in tracked(range(tiles), "Rendering", tiles):
            rng = np.random.default_rng([seed, tile])
            west, north = (_CORNER + np.multiply(divmod(tile, 100), size)).tolist()
            name = f"{west}_{north - int(size * _METRES)}"
            transform = rasterio.Affine(_METRES, 0, west, 0, -_METRES, north)
            solids = _scene(shapes, size, rng)
            patches = rng.normal((80, 90, 65), 14, (size // 16, size // 16, 3)).clip(0, 255)
            ground = Image.fromarray(patches.astype(np.uint8)).resize((size * _SUPERSAMPLING,) * 2)
            _write_footprints(solids, transform, root / LABEL_FOLDERS[0], name)
            profile = {"width": size, "height": size, "count": 4, "dtype": "uint16"}
            for catalog_id, collect in COLLECTS.items():
                folder = f"Simulated_nadir{int(abs(collect.angle))}_catid_{catalog_id}"
                path = root / folder / IMAGE_FOLDERS[0] / f"{IMAGE_FOLDERS[0]}_{folder}_{name}.tif"
                with (
                    sphgeom.atomic_write(path) as file,
                    rasterio.open(
                        file, "w", "GTiff", crs=_CRS, transform=transform, **profile
                    ) as tiff,
                ):
                    tiff.write(_rendered(ground, solids, collect, rng))
    return root


def _made_up_shapes() -> list[Floats]:
    box = np.array([[0, 0], [2, 0], [2, 2], [0, 2]]) - 1.0
    ell = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]]) - 1.0
    return [each * (x, y) for each in (box, ell) for x in (10, 14, 20) for y in (8, 11, 14)]


def _real_shapes(file: Path) -> list[Floats]:
    import shapely
    from rasterio.crs import CRS

    # Any conformal map will do, as each shape is then scaled to a house's size.
    found = shapely.get_parts(read_footprints(file, CRS.from_epsg(3857))[0])
    if not len(found):
        raise ValueError(f"{file}: has no footprints")
    typical = np.sqrt(np.median(shapely.area(found)))
    outlines = (shapely.get_coordinates(each.exterior)[:-1] for each in found)
    centred = [(each - each.mean(axis=0)) * 26 / typical for each in outlines]
    return [each * min(1, 0.45 * _CELL / np.hypot(*each.T).max()) for each in centred]


def _scene(shapes: list[Floats], size: int, rng: np.random.Generator) -> list[_Solid]:
    solids = []
    for cell in np.ndindex(size // _CELL, size // _CELL):
        kind = rng.choice(["building", "yard", "tree"], p=[0.6, 0.2, 0.2])
        turn, colour = rng.uniform(0, 2 * np.pi), rng.uniform(70, 200) + rng.normal(0, 12, 3)
        outline = shapes[rng.integers(len(shapes))]
        if kind == "tree":
            around = np.linspace(0, 2 * np.pi, 9, endpoint=False)
            outline = np.column_stack([np.cos(around), np.sin(around)]) * rng.uniform(7, 14, (9, 1))
            colour = rng.normal((60, 80, 50), 8)
        outline = outline @ [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]
        room = np.maximum(0, _CELL / 2 - np.abs(outline).max(axis=0))
        outline += np.add(cell, 0.5) * _CELL + rng.uniform(-room, room)
        height = 0 if kind == "yard" else rng.uniform(3, 12) / _METRES
        solids.append(_Solid(outline, height, colour, kind == "building"))
    return solids


def _rendered(
    ground: Image.Image, solids: list[_Solid], collect: Collect, rng: np.random.Generator
) -> Any:
    """Blue, green, red and NIR. What is high leans away from the satellite."""
    heading = np.radians(collect.heading)
    lean = np.tan(np.radians(abs(collect.angle))) * np.array([np.sin(heading), -np.cos(heading)])
    image = ground.copy()

    def fill(outline: Floats, colour: Floats) -> None:
        corners = (outline * _SUPERSAMPLING - 0.5).ravel().tolist()
        ImageDraw.Draw(image).polygon(corners, tuple(colour.clip(0, 255).astype(int).tolist()))

    def sweep(outline: Floats, shift: Floats, colour: Floats) -> None:
        for start, end in zip(outline, np.roll(outline, -1, axis=0), strict=True):
            fill(np.array([start, end, end + shift, start + shift]), colour)
        fill(outline + shift, colour)

    for solid in sorted(solids, key=lambda each: each.height):
        shade = np.array([30.0, 34, 40]) if solid.height else solid.colour
        sweep(solid.outline, solid.height * _SHADOW, shade)
    # Facing north, a satellite sees the sunlit walls.
    walls = 0.8 if collect.angle > 0 else 0.35
    for solid in sorted(solids, key=lambda each: -float(each.outline.mean(axis=0) @ lean)):
        if solid.height:
            sweep(solid.outline, solid.height * lean, walls * solid.colour)
            fill(solid.outline + solid.height * lean, solid.colour)
    blur = ImageFilter.GaussianBlur(0.6 * collect.resolution / _METRES)
    rgb = np.asarray(image.reduce(_SUPERSAMPLING).filter(blur), np.float32).transpose(2, 0, 1)
    bands = rgb[[2, 1, 0, 1]] + 4 * rng.standard_normal((4, *rgb.shape[1:]), np.float32)
    return (bands * _WHITE / 255).clip(1).astype(np.uint16)


def _write_footprints(solids: list[_Solid], transform: Any, folder: Path, name: str) -> None:
    outlines = (np.vstack([s.outline, s.outline[:1]]) for s in solids if s.is_building)
    rings = (np.column_stack(transform @ tuple(each.T)).round(2).tolist() for each in outlines)
    features = [
        {
            "type": "Feature",
            "properties": {},
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }
        for ring in rings
    ]
    crs = {"type": "name", "properties": {"name": _CRS}}
    with sphgeom.atomic_write(folder / f"spacenet-buildings_{name}.geojson") as file:
        file.write(
            json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}).encode()
        )

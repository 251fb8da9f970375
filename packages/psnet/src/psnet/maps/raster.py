"""A GeoTIFF as a model wants it: RGB, north up, and with pixels of the right size on the ground."""

import math
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._common.arrays import Flags, Floats, Pixels, Size
from ..model.config import ModelConfig

# GDAL's default is 5% of the machine's memory. This holds a row of windows 20,000 pixels wide.
_CACHE_BYTES = 256 * 2**20
_MOST_CACHE_BYTES = 2**31
_MOST_PIXELS = 10**11
_LONGEST_TILE = 4096
# Nearer than this to the model's pixel size, resampling would only blur.
_SAME_SIZE = 0.05
_MOST_ENLARGEMENT = 8
# So many pixels each way show whether a white suits a file.
_SAMPLE_SIDE = 32
_EARTH_CENTRED = "EPSG:4978"
# The filters are the whole process's. Two threads could leave each other's in place for good.
_WARNING_FILTERS = threading.Lock()


def is_tiff(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".tif", ".tiff")


@contextmanager
def open_tiff(path: str | os.PathLike[str]) -> Iterator[Any]:
    """rasterio's data set. Its errors, also while open, become a `ValueError` with the file."""
    import rasterio

    Path(path).open("rb").close()  # a local file only, where GDAL would also take an address
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
            unplaced = rasterio.errors.NotGeoreferencedWarning  # callers judge that
            with _WARNING_FILTERS, warnings.catch_warnings(action="ignore", category=unplaced):
                source = rasterio.open(Path(path).absolute(), driver="GTiff")
            with source:
                yield source
    except (rasterio.errors.RasterioError, rasterio.errors.CRSError) as error:
        cause = error.__cause__ or error
        raise ValueError(f"{path}: is damaged, or is no TIFF: {cause}") from None


def is_geotiff(path: str | os.PathLike[str]) -> bool:
    """Whether it is a TIFF with any sign of a place on a map."""
    if not is_tiff(path):
        return False
    with open_tiff(path) as source:
        return bool(source.crs or not source.transform.is_identity or source.gcps[0] or source.rpcs)


def is_map_for(config: ModelConfig, path: str | os.PathLike[str]) -> bool:
    """A model of maps takes every TIFF for one, so that a lost CRS is reported."""
    return is_tiff(path) and (config.ground_size > 0 or is_geotiff(path))


def check_placed(source: Any, path: object) -> None:
    if not source.crs or not (source.crs.is_projected or source.crs.is_geographic):
        raise ValueError(f"{path}: has no CRS, so its place on a map is unknown")
    if source.transform.is_identity or source.transform.is_degenerate:
        raise ValueError(f"{path}: has no geotransform, so its place on a map is unknown")


def check_tile(size: Sequence[int], name: object = "the image") -> None:
    """A model of maps does not shrink a picture, and its memory grows with the pixels."""
    if max(size) > _LONGEST_TILE:
        raise ValueError(
            f"{name}: is {size[1]:,}×{size[0]:,}, and a model of maps takes {_LONGEST_TILE:,} "
            "pixels a side at once: cut it in tiles or, to detect, make it a GeoTIFF"
        )


def metres_per_unit(source: Any, path: object) -> Floats:
    """On the ground, along the map's x and y, at the image's middle: degrees and Mercator vary."""
    from rasterio.warp import transform

    (x, y), step = source.transform @ (source.width / 2, source.height / 2), min(source.res)
    try:
        points = transform(source.crs, _EARTH_CENTRED, [x, x + step, x], [y, y, y + step], [0] * 3)
    except Exception as error:  # PROJ's errors have no public class
        raise ValueError(f"{path}: its coordinates do not fit its CRS: {error}") from None
    middle, *others = np.transpose(points)
    return np.asarray(np.linalg.norm(others - middle, axis=1) / step)


def ground_size(source: Any, path: object) -> float:
    """A pixel's side in metres."""
    return math.sqrt(abs(source.transform.determinant) * metres_per_unit(source, path).prod())


def colour_bands(source: Any, path: object) -> tuple[int, ...]:
    """The numbers of the red, green and blue bands: thrice the same, of a grey image."""
    names = [each.name for each in source.colorinterp]
    if {"red", "green", "blue"} <= {*names}:
        return tuple(names.index(each) + 1 for each in ("red", "green", "blue"))
    count = source.count - (names[-1] == "alpha")
    if count not in (1, 3, 4) or "palette" in names:
        raise ValueError(
            f"{path}: has {source.count} bands ({', '.join(names)}), where 1, 3 (RGB) or 4 "
            "(blue, green, red, NIR) are understood; to detect, name three with --bands"
        )
    return {1: (1, 1, 1), 3: (1, 2, 3), 4: (3, 2, 1)}[count]


class Raster:
    """`size` and `transform` are those of the pixels that `read` gives.

    `white` is `assumed` if it is the model's for any 16-bit file, and was not given for this one.
    """

    def __init__(
        self,
        path: object,
        source: Any,
        grid: Any,
        bands: Sequence[int],
        white: float,
        assumed: bool,
    ) -> None:
        self._path, self._source, self._assumed = path, source, assumed
        self._grid, self._bands, self._white = grid, list(bands), white
        self.crs, self.transform = source.crs, grid.transform
        self.size: Size = grid.height, grid.width
        self.file_size: Size = source.height, source.width
        self._from_file = ~grid.transform @ source.transform

    def read(self, bounds: Sequence[int]) -> tuple[Pixels, Flags]:
        """RGB in `(x0, y0, x1, y1)`, and where it has data. Elsewhere it is black."""
        window = (bounds[1], bounds[3]), (bounds[0], bounds[2])
        values = self._grid.read(self._bands, window=window, out_dtype=np.float32)
        valid = self._grid.read_masks(self._bands, window=window).any(axis=0)
        # Many files mark their empty borders by zeros alone.
        valid &= np.nan_to_num(values, copy=False).any(axis=0)
        values *= valid * np.float32(255 / self._white)
        pixels = values.clip(0, 255, out=values).round().astype(np.uint8)
        return np.moveaxis(pixels, 0, 2), valid

    def wrong_white(self) -> str:
        """The cause if an assumed white would leave the picture blank, where nothing is found."""
        if not self._assumed:
            return ""
        shape = 3, *np.minimum(self.file_size, _SAMPLE_SIDE)
        values = self._source.read(self._bands, out_shape=shape, masked=True).compressed()
        values = values[values > 0]
        if len(values) < 3 * _SAMPLE_SIDE:
            return ""
        washed_out, dark = (
            (values >= self._white).mean() > 0.8,
            values.max() < 256 < self._white / 4,
        )
        if not (washed_out or dark):
            return ""
        return (
            f"{self._path}: its values are about {values.min():,} to {values.max():,}, and the "
            f"model's white of {self._white:g} would leave it {'black' if dark else 'white'}"
        )

    def check_white(self) -> None:
        if cause := self.wrong_white():
            raise ValueError(f"{cause}; give the value that is white with --white")

    def caching(self, rows: int) -> Any:
        """Keeps `rows` of a file in strips, or each window would decode its whole width again."""
        import rasterio

        source, needed = self._source, 0
        if source.block_shapes[0][1] == source.width:
            # A band's mask is cached beside it.
            row_bytes = source.width * source.count * (np.dtype(source.dtypes[0]).itemsize + 1)
            needed = int(1.1 * rows * source.height / self.size[0] * row_bytes)
        return rasterio.Env(GDAL_CACHEMAX=min(max(needed, _CACHE_BYTES), _MOST_CACHE_BYTES))

    def from_file(self, boxes: Floats) -> Floats:
        """Boxes in the file's own pixels, in these."""
        x, y = self._from_file @ (boxes[:, [0, 0, 2, 2]], boxes[:, [1, 3, 3, 1]])
        return np.column_stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)])


@contextmanager
def open_raster(
    path: str | os.PathLike[str],
    config: ModelConfig,
    bands: Sequence[int] | None = None,
    white: float | None = None,
) -> Iterator[Raster]:
    """`bands` are the red, green and blue ones, from 1. Values of `white` and above are white."""
    with open_tiff(path) as source, ExitStack() as stack:
        check_placed(source, path)
        if bands is None:
            bands = colour_bands(source, path)
            if (len({*bands}) == 1) != config.grey:
                raise ValueError(
                    f"{path}: has {source.count} band{'s' * (source.count > 1)}, but the model is "
                    f"for {'grey' if config.grey else 'colour'} images; to detect all the same, "
                    "name three with --bands"
                )
        if len(bands) != 3 or not all(1 <= each <= source.count for each in bands):
            raise ValueError(f"{path}: bands must be three of 1 to {source.count}, not {bands}")
        assumed = white is None and source.dtypes[0] != "uint8"
        if white is None:
            known = {"uint8": 255, "uint16": config.white, "int16": config.white}
            if (white := known.get(source.dtypes[0])) is None:
                raise ValueError(
                    f"{path}: holds {source.dtypes[0]}, not 8 or 16 bits; to detect, give the "
                    "value that is white with --white"
                )
        if not 0 < white < math.inf:
            raise ValueError(f"white must be above 0, not {white}")
        grid = _level_grid(source, path, config.ground_size, stack)
        if grid.width * grid.height > _MOST_PIXELS:
            raise ValueError(
                f"{path}: has more than {_MOST_PIXELS:.0e} pixels at the model's scale"
            )
        yield Raster(path, source, grid, bands, white, assumed)


def _level_grid(source: Any, path: object, wanted: float, stack: ExitStack) -> Any:
    from rasterio import Affine
    from rasterio.enums import Resampling
    from rasterio.vrt import WarpedVRT

    metres, given = metres_per_unit(source, path), source.transform
    own = ground_size(source, path)
    if own > _MOST_ENLARGEMENT * wanted > 0:
        raise ValueError(f"{path}: its pixels are {own:.3g} m, and the model's {wanted:.3g} m")
    steps = (wanted or own) / metres
    if given.b == given.d == 0 and np.allclose((given.a, -given.e), steps, _SAME_SIZE, 0):
        return source
    x, y = given @ (np.array([0, 0, 1, 1]) * source.width, np.array([0, 1, 1, 0]) * source.height)
    width, height = np.ceil([np.ptp(x), np.ptp(y)] / steps).astype(int).tolist()
    transform = Affine(steps[0], 0, x.min(), 0, -steps[1], y.max())
    shape = {"transform": transform, "width": width, "height": height}
    return stack.enter_context(WarpedVRT(source, resampling=Resampling.bilinear, **shape))

"""GeoTIFF to GeoJSON, with a stand-in network that finds every bright patch exactly."""

import json

import numpy as np
import pytest
import rasterio.warp
import scipy.ndimage
import shapely
from rasterio import Affine

import psnet
import sphgeom
from psnet import explanation
from psnet.detection import Detections
from psnet.maps import geojson, windows
from psnet.maps import raster as raster_module
from psnet.maps.raster import open_raster
from psnet_support import CORNER, NORTH_UP, UTM, tiny_model, write_tiff


@pytest.fixture(scope="module")
def model():
    return tiny_model(["building"], psnet.ViewBins.mvoi(), mode="given", ground_size=0.5)


@pytest.fixture
def seen(monkeypatch):
    """The windows that were looked at."""
    looked, rng = [], np.random.default_rng(0)

    def detect(model, pixels, view, min_score):
        looked.append(pixels.shape)
        patches = scipy.ndimage.find_objects(scipy.ndimage.label(pixels[..., 0] > 140)[0])
        boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in patches], float)
        count = len(boxes)
        names, views = np.full(count, "building"), np.tile(view, (count, 1))
        return Detections(boxes.reshape(-1, 4), rng.uniform(0.5, 1, count), names, views)

    monkeypatch.setattr(windows, "detect", detect)
    monkeypatch.setattr(windows, "WINDOW", 200)
    monkeypatch.setattr(windows, "OVERLAP", 50)
    return looked


def painted(boxes, size=(500, 650)):
    bands = np.full((4, *size), 300, np.uint16)
    for x0, y0, x1, y1 in boxes:
        bands[2, y0:y1, x0:x1] = 3000
    return bands


def in_pixels(found):
    x, y = ~NORTH_UP @ (found.boxes[:, [0, 2]], found.boxes[:, [3, 1]])
    return sorted(np.stack([x, y], axis=2).reshape(-1, 4).round(6).tolist())


@pytest.mark.parametrize("seed", range(6))
def test_one_box_for_each_building_wherever_it_lies(model, seen, tmp_path, seed):
    rng, boxes = np.random.default_rng(seed), []
    for longest in [400] * 2 + [120] * 20 + [40] * 400:
        size = rng.integers(4, longest, 2)
        corner = rng.integers(-10, (650, 500) - size + 10).clip(0, (650, 500) - size)
        box = [*corner.tolist(), *(corner + size).tolist()]
        if all(shapely.box(*box).distance(shapely.box(*other)) > 2 for other in boxes):
            boxes.append(box)
    path = write_tiff(tmp_path / "city.tif", painted(boxes))
    assert in_pixels(psnet.detect_geotiff(model, path, view=(0, 10))) == sorted(boxes)
    assert seen == [(200, 200, 3)] * 12


@pytest.mark.parametrize("kind", ["zeros", "nodata", "mask", "nan"])
def test_nodata_is_skipped(model, seen, tmp_path, kind):
    bands = painted([(10, 10, 40, 40)]).astype(np.float32 if kind == "nan" else np.uint16)
    bands[:, :, 140:] = {"zeros": 0, "nan": np.nan}.get(kind, 65535)
    path = write_tiff(tmp_path / "a.tif", bands, nodata=65535 if kind == "nodata" else None)
    if kind == "mask":
        with rasterio.open(path, "r+") as tiff:
            tiff.write_mask(bands[0] != 65535)
    found = psnet.detect_geotiff(model, path, view=(0, 10), white=3000)
    assert (in_pixels(found), len(seen)) == ([[10, 10, 40, 40]], 3)


def test_an_empty_raster_gives_an_empty_file(model, seen, tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.zeros((4, 50, 50), np.uint16))
    psnet.write_geojson(psnet.detect_geotiff(model, path, view=(0, 10)), tmp_path / "a.geojson")
    assert json.loads((tmp_path / "a.geojson").read_text())["features"] == []


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        (UTM, NORTH_UP),
        (UTM, NORTH_UP @ Affine.scale(0.6)),
        (UTM, NORTH_UP @ Affine.scale(1, -1)),
        (UTM, NORTH_UP @ Affine.rotation(90)),
        ("EPSG:4326", Affine(5e-6, 0, 10, 0, -5e-6, 60)),
        ("EPSG:3857", Affine(1, 0, -9e6, 0, -1, -8.4e6)),
        ("EPSG:2240", Affine(2, 0, 2_200_000, 0, -2, 1_370_000)),  # US feet
    ],
)
def test_geojson_lands_on_the_building(model, seen, tmp_path, crs, transform):
    path = write_tiff(
        tmp_path / "a.tif", painted([(100, 60, 180, 120)], (200, 300)), transform, crs
    )
    (done,) = psnet.detect_files(model, [path], tmp_path / "out", view=(0, -25)).done
    (feature,) = json.loads(done.labels.read_text())["features"]
    corners = transform @ (np.array([100, 100, 180, 180]), np.array([60, 120, 120, 60]))
    true = shapely.Polygon(np.transpose(rasterio.warp.transform(crs, "EPSG:4326", *corners)))
    found = shapely.geometry.shape(feature["geometry"])
    assert found.intersection(true).area / found.union(true).area > 0.96
    assert found.exterior.is_ccw
    assert feature["properties"] | {"score": 1} == {
        "class": "building",
        "score": 1,
        "azimuth": 0,
        "elevation": -25,
    }


def test_the_network_sees_pixels_of_its_own_size(model, tmp_path):
    """At 60° a degree is 55.80 km eastward and 111.41 km northward."""
    transform = Affine(1e-5, 0, 10, 0, -1e-5, 60)
    path = write_tiff(tmp_path / "a.tif", painted([], (100, 100)), transform, "EPSG:4326")
    with open_raster(path, model.config) as raster:
        assert raster.size == (223, 112)


def test_a_building_on_the_antimeridian_is_cut(model, seen, tmp_path):
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", "EPSG:32760", [180], [-17])
    transform = Affine(0.5, 0, x - 25, 0, -0.5, y)
    path = write_tiff(
        tmp_path / "a.tif", painted([(30, 30, 70, 70)], (100, 100)), transform, "EPSG:32760"
    )
    (done,) = psnet.detect_files(model, [path], tmp_path / "out", view=(0, 0)).done
    parts = shapely.get_parts(shapely.get_parts(shapely.from_geojson(done.labels.read_text())))
    assert len(parts) == 2
    assert shapely.length(parts).sum() < 0.01


def test_the_real_tiles_footprints_come_back_in_place(model, seen, real_data, tmp_path):
    from rasterio.features import rasterize

    features = json.loads((real_data / "spacenet4/geotiff_labels.geojson").read_text())["features"]
    true = shapely.envelope([shapely.geometry.shape(each["geometry"]) for each in features])
    with rasterio.open(real_data / "spacenet4/sample_geotiff.tif") as tile:
        shapes = [each["geometry"] for each in features]
        burnt = rasterize(
            shapes,
            tile.shape,
            300,
            transform=tile.transform,
            default_value=3000,
            all_touched=True,
            dtype="uint16",
        )
        path = write_tiff(tmp_path / "a.tif", burnt[None], tile.transform, tile.crs)
    (done,) = psnet.detect_files(model, [path], tmp_path / "out", view=(0, 8), bands=(1, 1, 1)).done
    found = shapely.get_parts(shapely.from_geojson(done.labels.read_text()))
    found = shapely.transform(
        found, lambda p: np.transpose(rasterio.warp.transform("EPSG:4326", UTM, *p.T))
    )
    assert len(found) == 43
    assert shapely.hausdorff_distance(true[:, None], found).min(axis=1).max() < 1.5  # metres


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_bad_files_are_named_and_end_no_batch(model, tmp_path):
    good = painted([], (64, 64))
    write_tiff(tmp_path / "good.tif", good)
    causes = {
        write_tiff(tmp_path / "no-crs.tif", good, crs=None): "has no CRS",
        write_tiff(tmp_path / "nowhere.tif", good, Affine.identity()): "has no geotransform",
        write_tiff(tmp_path / "two.tif", good[:2]): "has 2 bands",
        write_tiff(tmp_path / "pan.tif", good[:1]): "has 1 band, but the model is for colour",
        write_tiff(tmp_path / "float.tif", good.astype(np.float32)): "holds float32",
        write_tiff(
            tmp_path / "coarse.tif", good, NORTH_UP @ Affine.scale(20)
        ): "its pixels are 10 m",
        write_tiff(tmp_path / "off.tif", good, crs="EPSG:4326"): "its coordinates do not fit",
        write_tiff(tmp_path / "cut.tif", good): "is damaged",
    }
    (tmp_path / "cut.tif").write_bytes((tmp_path / "cut.tif").read_bytes()[:9000])
    run = psnet.detect_files(model, [tmp_path], tmp_path / "out", view=(0, 10), min_score=0)
    errors = {each["input"]: each["error"] for each in run.errors}
    for path, cause in causes.items():
        assert errors.pop(str(path)).startswith(f"{path}: {cause}")
    (done,) = run.done
    found = shapely.from_geojson(done.labels.read_text())
    (lon,), (lat,) = rasterio.warp.transform(UTM, "EPSG:4326", [CORNER[0] + 16], [CORNER[1] - 16])
    assert shapely.Point(lon, lat).buffer(3e-4).contains(found)


@pytest.mark.parametrize(("white", "blank"), [(60_000, "white"), (255, "black")])
def test_sixteen_bits_of_another_range_need_their_white(model, seen, tmp_path, white, blank):
    bands = (painted([(10, 10, 40, 40)], (100, 100)) * (white / 3000)).astype(np.uint16)
    path = write_tiff(tmp_path / "a.tif", bands)
    with pytest.raises(ValueError, match=rf"a\.tif: .* would leave it {blank}; .* --white"):
        psnet.detect_geotiff(model, path, view=(0, 10))
    found = psnet.detect_geotiff(model, path, view=(0, 10), white=white)
    assert in_pixels(found) == [[10, 10, 40, 40]]


def test_a_model_of_maps_misreads_no_tile_as_a_photograph(model, tmp_path):
    path = write_tiff(tmp_path / "a.tif", bands := painted([], (64, 64)))
    for image, cause in ((path, "with detect_geotiff"), (bands.T, "has 16 bits")):
        with pytest.raises(ValueError, match=cause):
            psnet.detect(model, image, view=(0, 10))


def test_a_row_of_windows_in_strips_is_decoded_once(model, tmp_path, monkeypatch):
    """The file is spoilt after the first window, so the others must come from memory."""
    monkeypatch.setattr(raster_module, "_CACHE_BYTES", 200_000)
    path = write_tiff(tmp_path / "a.tif", painted([], (100, 4000)))
    with open_raster(path, model.config) as raster, raster.caching(100):
        first, _ = raster.read((0, 0, 100, 100))
        path.write_bytes(bytes(path.stat().st_size))
        np.testing.assert_array_equal(raster.read((3000, 0, 3100, 100))[0], first)


def test_tags_name_the_colours(model, tmp_path):
    bands = np.broadcast_to(np.uint16([3000, 1500, 0, 9])[:, None, None], (4, 8, 8))
    for options, colour in (({}, [0, 128, 255]), ({"photometric": "RGB"}, [255, 128, 0])):
        with open_raster(write_tiff(tmp_path / "a.tif", bands, **options), model.config) as raster:
            assert raster.read((0, 0, 1, 1))[0].ravel().tolist() == colour


def test_a_large_window_gets_proposals_in_proportion(model, tmp_path):
    """Twenty are for 96×128 pixels, and a crowded window must not be cut off at so few."""
    path = write_tiff(tmp_path / "a.tif", painted([], (288, 384)))
    assert 20 < len(psnet.detect_geotiff(model, path, view=(0, 10), min_score=0)) <= 180
    counts = [model.config.proposals_for(*size) for size in ((64, 64), (288, 384), (900, 900))]
    assert counts == [20, 180, 1000]
    assert tiny_model().config.proposals_for(3000, 4000) == model.rpn.post_nms_top_n() == 20


def test_a_model_of_maps_on_pictures(model, tmp_path):
    for name, width in (("small", 64), ("wide", 5000)):
        sphgeom.write_image(np.zeros((64, width), np.uint8), tmp_path / f"{name}.png")
    (done,), (failed,) = psnet.detect_files(model, [tmp_path], tmp_path / "out", view=(0, -25))
    assert psnet.read_data(done.labels).views.tolist() == [[0, -25]]
    assert "takes 4,096 pixels a side" in failed["error"]


def test_geojson_is_written_in_parts(model, seen, tmp_path, monkeypatch):
    path = write_tiff(tmp_path / "a.tif", painted([(x, 9, x + 9, 20) for x in range(0, 100, 20)]))
    found = psnet.detect_geotiff(model, path, view=(0, 10))
    psnet.write_geojson(found, tmp_path / "whole.geojson")
    monkeypatch.setattr(geojson, "_AT_ONCE", 2)
    psnet.write_geojson(found, tmp_path / "parts.geojson")
    assert (text := (tmp_path / "parts.geojson").read_text()).count('"Feature"') == 5
    assert json.loads(text) == json.loads((tmp_path / "whole.geojson").read_text())


def test_explain_takes_bands_and_shows_all_of_a_large_box(tmp_path, monkeypatch):
    path = write_tiff(tmp_path / "a.tif", painted([])[:1].astype(np.float32))
    shown, draw = [], explanation._figure
    monkeypatch.setattr(explanation, "_figure", lambda *given: shown.extend(given) or draw(*given))
    few = tiny_model(bins=[[0, 10]], mode="given", ground_size=0.5)
    options = {"view": (0, 10), "box": (100, 100, 420, 150), "bands": (1, 1, 1), "white": 1500}
    psnet.explain(few, path, tmp_path / "a.png", **options)
    pixels, _, _, region, *_ = shown
    assert (pixels.max(), (region[2:] - region[:2]).tolist()) == (51, [320, 50])

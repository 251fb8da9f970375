"""The page of `sphgeom show`, opened from disk in Chromium. npm's packages stand in for the CDN."""

import io
import re
import shutil
import subprocess
from dataclasses import replace
from importlib import resources

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy import ndimage

import geometry_oracles as oracle
import sphgeom
from image_files import save, xmp

CDN = "https://cdn.jsdelivr.net/npm/"
PACKAGE = re.compile(re.escape(CDN) + r"((?:@[\w-]+/)?[\w-]+)@([\d.]+)/")
PAINT, GROUND = (220, 0, 0), (0, 0, 120)
HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<img src=x onerror=window.hacked=1>",
    "<!--<script>",
    "\");window.hacked=1;//'`${hacked=1}$index\\",
    "__proto__",
    "猫 &amp; 🐈\u2028",
]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if not (program := next(found, None)):
        pytest.skip("Chromium is not on PATH")
    flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture(scope="module")
def packages(browser, tmp_path_factory):
    if not (npm := shutil.which("npm")):
        pytest.skip("npm is not on PATH")
    html = (resources.files("sphgeom.page") / "page.html").read_text("utf-8")
    pinned = {f"{name}@{version}" for name, version in PACKAGE.findall(html)}
    folder = tmp_path_factory.mktemp("npm")
    options = ["--prefix", folder, "--prefer-offline", "--ignore-scripts", "--no-audit"]
    subprocess.run([npm, "install", *options, *pinned], check=True)
    return folder / "node_modules"


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context(viewport={"width": 720, "height": 440}, reduced_motion="reduce")


@pytest.fixture
def visit(context, packages):
    """Opens a page. No request leaves the machine, and no script may fail."""
    tab, faults = context.new_page(), []
    tab.on("pageerror", lambda error: faults.append(error))

    def open_page(path, *, online=True, tampered=None, address=""):
        def answer(route):
            url = route.request.url
            if not PACKAGE.match(url):
                faults.append(url)
            if not (online and PACKAGE.match(url)):
                return route.abort()
            body = (packages / PACKAGE.sub(r"\1/", url)).read_bytes()
            return route.fulfill(
                body=body + b"\n" * url.endswith(tampered or "?"),
                content_type="text/css" if url.endswith(".css") else "text/javascript",
                headers={"Access-Control-Allow-Origin": "*"},
            )

        tab.route(re.compile("^(?!file:|data:|blob:)"), answer)
        tab.goto(path.as_uri() + address)
        if online and not tampered:
            tab.wait_for_selector("#outlines", state="attached")
            settle(tab)
        return tab

    yield open_page
    tab.close()
    assert faults == []


def settle(tab):
    tab.wait_for_selector("body[aria-busy=false]")
    tab.evaluate("async () => { for (const _ of 'abc') await new Promise(requestAnimationFrame) }")


def press(tab, keys):
    for key in keys:
        tab.keyboard.press(key)
    settle(tab)


def picture(tab):
    """What is seen of the sphere, with the viewer's own buttons hidden."""
    settle(tab)
    clip = tab.locator("main").bounding_box()
    shot = tab.screenshot(clip=clip, style=".psv-navbar, #notice { display: none !important }")
    return np.asarray(PIL.Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)


def coloured(pixels, colour, tolerance):
    return np.abs(pixels - colour).max(axis=-1) < tolerance


def painted(box, size=(720, 1440), extent=(-180, -90, 180, 90)):
    inside = oracle.holds(np.array(box), oracle.vectors(oracle.pixel_points(size, extent)))
    return np.where(inside[..., None], PAINT, GROUND).astype(np.uint8)


def assert_outline_is_on_the_paint(tab):
    """Returns the paint, which a screenshot without the boxes shows."""
    outlined = picture(tab)
    press(tab, "h")
    bare = picture(tab)
    press(tab, "h")
    paint = bare[..., 0] > PAINT[0] / 2
    from_edge = ndimage.distance_transform_edt(
        ~(paint & ~ndimage.binary_erosion(paint, border_value=1))
    )
    line = coloured(outlined, sphgeom.class_color("thing"), 40)
    caption = ndimage.binary_opening((outlined != bare).any(axis=-1), np.ones((15, 15)))
    assert (from_edge == 0).sum() > 150
    assert ndimage.distance_transform_edt(~line)[(from_edge == 0) & ~caption].max() <= 2
    assert from_edge[line & ~caption].max() <= 4  # the line is 4 pixels wide
    return paint


def rows(tab):
    return tab.locator("#objects .name").all_text_contents()


# A box, the image's size, its extent, and the GPano tags that say so.
WHOLE = (720, 1440), (-180, -90, 180, 90)
PLACES = {
    "seam": ([179, -12, 50, 30, 0], *WHOLE, b""),
    "pole": ([40, 90, 50, 34, 0], *WHOLE, b""),
    "over a pole": ([-100, -78, 60, 44, 20], *WHOLE, b""),
    "rolled": ([-60, 45, 70, 25, 30], *WHOLE, b""),
    "cropped": (
        [70, 25, 40, 30, 0],
        (360, 720),
        (-45, -30, 135, 60),
        xmp(1440, 720, 720, 360, 540, 120),
    ),
    "cropped over the seam": ([-170, 10, 44, 30, 10], (500, 600), (130, -20, -110, 50), b""),
    "heading": (
        [90, 0, 50, 30, 0],
        *WHOLE,
        xmp(PoseHeadingDegrees=295, PosePitchDegrees=20, PoseRollDegrees=-30),
    ),
    "nearly half the sphere": ([0, 0, 170, 60, 0], *WHOLE, b""),
}


@pytest.fixture(scope="module")
def places(browser, tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("places"), []
    for name, (box, size, extent, tags) in PLACES.items():
        image = sphgeom.LabeledImage(save(folder / f"{name}.png", painted(box, size, extent), tags))
        image = image if tags else replace(image, extent=extent)
        parts.append(sphgeom.Labels.for_image(image, [box], ["thing"]))
    return sphgeom.show_labels(sphgeom.merge_labels(parts), folder / "page.html").path


def test_outlines_land_on_their_objects(visit, places, subtests):
    tab = visit(places)
    for name in list(PLACES)[:-1]:
        with subtests.test(name):
            expect(tab.locator("#name")).to_have_text(f"{name}.png")
            tab.click("#objects button")
            paint = assert_outline_is_on_the_paint(tab)
            middle = np.array(ndimage.center_of_mass(paint)) + 0.5
            np.testing.assert_allclose(middle, np.array(paint.shape) / 2, atol=1.5)
            assert 0.03 < paint.mean() < 0.3
        press(tab, "n")

    # Two corners of this box are now behind the camera.
    press(tab, "j++")
    tab.evaluate(
        "document.querySelector('#sphere').photoSphereViewer.rotate({yaw: 1.4, pitch: .3})"
    )
    assert_outline_is_on_the_paint(tab)


def test_bearings_and_a_click_on_the_sphere(visit, places):
    tab = visit(places, address=f"#{list(PLACES).index('heading') + 1}")
    expect(tab.locator("#facing")).to_have_text("Facing 295° NW")
    east = oracle.directions(oracle.matrix(295, 20, 30) @ [0, 1, 0])[0] % 360
    expect(tab.locator("#objects .detail")).to_contain_text(f"{east:.0f}° N")
    tab.keyboard.down("ArrowRight")
    expect(tab.locator("#facing")).not_to_have_text("Facing 295° NW")
    tab.keyboard.up("ArrowRight")
    tab.evaluate("document.querySelector('#sphere').photoSphereViewer.rotate({yaw: 1, pitch: 0})")
    y, x = ndimage.center_of_mass(coloured(picture(tab), PAINT, 40))
    tab.click("main", position={"x": x, "y": y})
    expect(tab.locator("#objects button")).to_have_attribute("aria-current", "true")
    expect(tab.locator("#facing")).to_contain_text(f"Facing {east:.0f}°")


def test_the_next_image_is_not_seen_from_as_close_as_the_last_object(visit, places):
    tab = visit(places, address=f"#{list(PLACES).index('pole') + 1}")
    viewer = "document.querySelector('#sphere').photoSphereViewer"
    camera = f"[{viewer}.getPosition().pitch, {viewer}.getZoomLevel()]"
    start = tab.evaluate(camera)
    press(tab, "j")
    assert tab.evaluate(camera) != start
    press(tab, "n")
    assert tab.evaluate(camera) == start


def test_filters_steps_and_lazy_loading(visit, tmp_path):
    boxes = [[-30, 0, 20, 20], [0, 0, 20, 20], [30, 0, 20, 20]]
    parts = []
    for number in range(1, 121):
        path = save(tmp_path / f"{number}.png", (16, 8))
        names = ["car", "dog", "cat" if number in (60, 110) else "car"]
        parts.append(sphgeom.Labels.for_image(path, boxes, names, [0.3, 0.9, number / 200]))
    (tmp_path / "2.png").unlink()
    page = sphgeom.show_labels(sphgeom.merge_labels(parts), tmp_path / "page.html")
    loaded = []
    tab = visit(page.path)
    tab.on("request", lambda request: loaded.append(request.url))
    tab.reload()
    tab.wait_for_selector("#outlines", state="attached")
    settle(tab)
    assert len([url for url in loaded if "page_files" in url]) == 2  # a picture, and its objects

    def drawn():
        seen = picture(tab)
        return [n for n in ("car", "dog") if coloured(seen, sphgeom.class_color(n), 5).any()]

    assert (rows(tab), drawn()) == (["dog", "car", "car"], ["car", "dog"])
    tab.fill("#least-typed", "0.3")
    assert rows(tab) == ["dog", "car"]
    tab.get_by_role("checkbox", name="dog").uncheck()
    assert (rows(tab), drawn()) == (["car"], ["car"])

    press(tab, "n")
    expect(tab.locator("#notice")).to_have_text("There is no picture: No such file or directory.")
    assert drawn() == ["car"]

    tab.get_by_label("Only cat").click()
    tab.check("#skip")
    expect(tab.locator("#name")).to_have_text("60.png")
    tab.click("#next")
    settle(tab)
    expect(tab.locator("#objects li")).to_have_text(["cat0.55"])
    expect(tab.locator("#next")).to_be_disabled()
    expect(tab.locator("#notice")).to_be_hidden()

    tab.uncheck("#skip")
    tab.locator("#search").press_sequentially("77.pn")  # p and n are text here, not steps
    expect(tab.locator("#name")).to_have_text("77.png")
    tab.fill("#number", "120")
    tab.evaluate("dispatchEvent(new HashChangeEvent('hashchange'))")  # the last step's, if late
    press(tab, ["Enter"])
    expect(tab.locator("#name")).to_have_text("120.png")


def test_names_stay_text(visit, tmp_path):
    name = "<img src=x onerror=window.hacked=1>'\"#?%41&amp;"
    image = save(tmp_path / f"{name}.png", (16, 8))
    boxes = [[10 * number, 0, 8, 8] for number in range(len(HOSTILE))]
    labels = [
        sphgeom.Labels.for_image(path, boxes, HOSTILE, track_ids=HOSTILE)
        for path in (image, tmp_path / "<b>gone.png")
    ]
    tab = visit(sphgeom.show_labels(sphgeom.merge_labels(labels), tmp_path / f"{name}.html").path)
    assert tab.text_content("#name") == f"{name}.png"
    assert tab.title() == f"{name}.png – {name}"
    assert rows(tab) == HOSTILE
    assert sorted(tab.locator("#classes .name").all_text_contents()) == sorted(HOSTILE)
    expect(tab.locator("#notice")).to_be_hidden()
    press(tab, "j" * len(HOSTILE))
    tab.hover("main")
    press(tab, "n")
    assert tab.locator("img, b").count() == 0
    assert tab.evaluate("window.hacked") is None


def test_offline_it_says_so_and_lists_the_objects(visit, places):
    tab = visit(places, online=False)
    expect(tab.locator("#notice")).to_contain_text("You may be offline")
    press(tab, "nj")
    assert (tab.text_content("#name"), rows(tab)) == ("pole.png", ["thing"])


@pytest.mark.parametrize("file", ["three.core.min.js", "index.css"])
def test_a_file_that_the_cdn_changed_is_not_used(visit, places, file):
    tab = visit(places, tampered=file)
    expect(tab.locator("#notice")).to_contain_text("could not be loaded")
    assert tab.locator("canvas").count() == 0


def test_a_page_without_its_folder_says_so(visit, places, tmp_path):
    shutil.copy(places, tmp_path)
    tab = visit(tmp_path / places.name)
    expect(tab.locator("#notice")).to_contain_text("Keep the folder “page_files” beside the page")

"""Reading and drawing video. Frames show their own numbers, and the writer chose their times."""

import multiprocessing
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import sphgeom
from sphgeom.cli import app
from video_files import av, number_of, numbered, steady, tag_projection, write_clip

UNEVEN = np.cumsum([0, *np.random.default_rng(0).choice([10, 33, 40, 700], 59)]) / 1000


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(path, **options):
    return [number_of(panorama.image) for _, panorama in sphgeom.read_frames(path, **options)]


def number_at(image):
    return number_of(sphgeom.read_labeled(image).image)


@pytest.mark.parametrize(
    ("name", "codec", "options", "times"),
    [
        ("a.mp4", "libx264", {}, UNEVEN),
        ("a.MOV", "libx264", {"x264-params": "open-gop=1:b-adapt=0"}, UNEVEN),
        ("a.mp4", "libx264", {"g": "3", "x264-params": "b-adapt=0"}, UNEVEN),
        ("a.mp4", "libx265", {"x265-params": "keyint=12:log-level=none:pools=1"}, UNEVEN),
        ("a.mkv", "libx264", {}, UNEVEN),
        ("a.webm", "libvpx-vp9", {}, UNEVEN),
        ("a.avi", "mpeg4", {}, steady(60)),
        ("a.mpg", "mpeg2video", {}, steady(60)),
        ("a.wmv", "wmv2", {"bf": "0"}, steady(60)),
        ("http:a.mp4", "libx264", {}, steady(60)),
    ],
)
def test_any_frame_in_any_order(name, codec, options, times):
    path = write_clip(name, times, codec=codec, options=options)
    images = list(sphgeom.list_frames(path))
    assert [image.frame for image in images] == shown(path) == list(range(60))
    np.testing.assert_allclose([image.time for image in images], times, atol=1e-6)
    order = np.random.default_rng(0).permutation(60).tolist()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(number_at, [images[number] for number in order])) == order


@pytest.mark.parametrize("every", [0.01, 0.1, 0.5, 2, 1000])
def test_every_takes_the_first_frame_of_each_span(every):
    spans = [round(1000 * time) // round(1000 * every) for time in UNEVEN]
    expected = [spans.index(span) for span in sorted(set(spans))]
    assert shown(write_clip("a.mp4", UNEVEN), every=every) == expected


@pytest.mark.parametrize("every", [-1, np.nan, np.inf])
def test_every_is_checked(every):
    with pytest.raises(ValueError, match="0 seconds or more"):
        shown("a.mp4", every=every)


@pytest.mark.parametrize(("name", "muxing"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_file_cut_short_gives_its_frames_and_then_an_error(name, muxing):
    noise = np.random.default_rng(0).integers(0, 30, (100, 32, 64, 3), dtype=np.uint8)
    whole = write_clip(name, steady(100), lambda n: numbered(n) + noise[n], **muxing).read_bytes()
    for share in (0.5, 0.61, 0.72):
        Path(name).write_bytes(whole[: int(share * len(whole))])
        frames = []
        with pytest.raises(ValueError, match=f"^{name}: the file is cut short after"):
            frames.extend((i.frame, number_of(p.image)) for i, p in sphgeom.read_frames(name))
        assert 20 < len(frames) < 80
        assert frames == [(number, number) for number in range(len(frames))]


def test_files_that_are_no_video():
    whole = write_clip("a.mp4", steady(30)).read_bytes()
    playlist = b"ffconcat version 1.0\nfile a.mp4\n"
    for content in (b"", b"text", whole[: len(whole) // 2], playlist):
        Path("b.mp4").write_bytes(content)
        with pytest.raises(ValueError, match=r"^b\.mp4: it is cut short, damaged or not a video"):
            shown("b.mp4")
    with pytest.raises(FileNotFoundError):
        shown("c.mp4")


def test_damage_is_an_error_of_one_line():
    whole, rng = write_clip("a.mp4", steady(30)).read_bytes(), np.random.default_rng(0)
    messages = []
    for trial in range(40):
        data = np.frombuffer(whole, np.uint8).copy()
        data[rng.integers(len(data), size=6)] = rng.integers(256, size=6)
        Path(f"{trial}.mp4").write_bytes(data)
        try:
            shown(f"{trial}.mp4", every=0.3)
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all(".mp4: " in message and "\n" not in message for message in messages)


def two_eyes(axis, size):
    return lambda n: np.concatenate([numbered(n, size), numbered(n + 100, size)], axis)


def stereo_mode(mode):
    return lambda stream: stream.metadata.update(stereo_mode=mode)


@pytest.mark.parametrize(
    ("name", "axis", "how", "left", "cause"),
    [
        ("a.mp4", 0, {"options": {"x264-params": "frame-packing=4"}}, 0, "is a stereo top-and"),
        ("a.mkv", 0, {"setup": stereo_mode("bottom_top")}, 100, "is a stereo top-and"),
        ("a.mp4", 1, {"options": {"x264-params": "frame-packing=3"}}, 0, "is a stereo side-by"),
        ("a.mp4", 0, {}, 0, "has the shape of a stereo top-and"),
    ],
)
def test_stereo_is_refused_until_an_eye_is_chosen(name, axis, how, left, cause):
    write_clip(name, steady(2), two_eyes(axis, (32, 64)), **how)
    with pytest.raises(ValueError, match=f"{cause}.*--eye left"):
        shown(name)
    assert shown(name, eye="left") == [left, left + 1]
    assert shown(name, eye="right") == [100 - left, 101 - left]
    image = list(sphgeom.list_frames(name, eye="right"))[1]
    sphgeom.write_labels(sphgeom.Labels((image,)), "labels.json")
    assert number_at(sphgeom.read_labels("labels.json").images[0]) == 101 - left


def test_an_eye_leaves_a_mono_video_whole():
    [(image, panorama)] = sphgeom.read_frames(write_clip("a.mp4", [0]), eye="left")
    assert (panorama.size, image.extra) == ((32, 64), {})


def test_extents_and_projections():
    def wide():
        return write_clip("a.mp4", [0], lambda n: numbered(n, (36, 64)))

    def extents(path, **options):
        [(image, panorama)] = sphgeom.read_frames(path, **options)
        return {image.extent, panorama.extent}

    with pytest.raises(ValueError, match=r"64×36.*--extent"):
        extents(wide())
    for extent in (sphgeom.WHOLE_SPHERE, (130, -40, -130, 40)):
        assert extents(wide(), extent=extent) == {extent}
    assert extents(tag_projection(wide(), b"equi", bytes(16))) == {sphgeom.WHOLE_SPHERE}
    top_bottom_left_right = struct.pack(">4I", 2**29, 2**30, 2**30, 2**29)
    assert extents(tag_projection(wide(), b"equi", top_bottom_left_right)) == {
        (-90, -45, 135, 67.5)
    }
    with pytest.raises(ValueError, match="cubemap"):
        extents(tag_projection(wide(), b"cbmp", bytes(8)))


def test_frames_are_upright_with_square_pixels():
    def squeezed(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    write_clip("a.mp4", steady(3), lambda n: numbered(n, (64, 64)), setup=squeezed)
    assert [image.size for image in sphgeom.list_frames("a.mp4")] == [(64, 128)] * 3
    assert shown("a.mp4") == [0, 1, 2]

    def clockwise(number):
        return np.rot90(numbered(number), -1).copy()

    write_clip("b.mp4", steady(3), clockwise, setup=lambda stream: stream.set_display_rotation(90))
    assert shown("b.mp4") == [0, 1, 2]


def test_frames_that_are_not_there():
    image = next(sphgeom.list_frames(write_clip("a.mp4", steady(3))))
    for frame, cause in ((None, "no frame$"), (3, "0 to 2, and no frame 3"), (-1, "no frame -1")):
        with pytest.raises(ValueError, match=cause):
            sphgeom.read_labeled(replace(image, frame=frame))


def test_the_limit_on_frames(monkeypatch):
    monkeypatch.setattr("sphgeom._video.timeline._MOST_FRAMES", 5)
    with pytest.raises(ValueError, match=r"a\.mkv: it is over the limit of 5 frames"):
        shown(write_clip("a.mkv", steady(6)))


def test_a_replaced_file_is_read_anew():
    first, second, _ = sphgeom.list_frames(write_clip("a.mp4", steady(3)))
    assert number_at(first) == 0
    write_clip("a.mp4", steady(4), lambda n: numbered(n + 50))
    assert number_at(second) == 51


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_after_a_read_in_the_parent():
    images = list(sphgeom.list_frames(write_clip("a.mp4", steady(30))))
    with sphgeom.thread_limit(2):
        assert number_at(images[0]) == 0
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(number_at, images[1:]).get(30) == list(range(1, 30))


def test_an_image_file_with_the_extent_and_pose_of_its_labels():
    sphgeom.write_image(numbered(5, (40, 40)), "a.png")
    image = sphgeom.LabeledImage("a.png", extent=(0, 0, 40, 40), pose=(10, 0, 0), frame=7)
    panorama = sphgeom.read_labeled(image)
    assert (number_of(panorama.image), panorama.extent, panorama.pose) == (
        5,
        (0, 0, 40, 40),
        (10, 0, 0),
    )
    assert sphgeom.read_labeled(image, extent=(0, 0, 9, 9)).extent == (0, 0, 9, 9)


def label_clip():
    write_clip("a.mp4", UNEVEN, lambda n: numbered(n, (128, 256)))
    images = list(sphgeom.list_frames("a.mp4"))
    parts = (sphgeom.Labels.for_image(images[n], [0, 50, 60, 30], ["car"]) for n in (30, 4, 17))
    sphgeom.write_labels(sphgeom.merge_labels(parts), "labels.json")


def has_outline(image):
    return (np.abs(image.astype(int) - sphgeom.class_color("car")).max(axis=-1) < 40).sum() > 50


def test_draw_gives_a_picture_of_each_frame():
    label_clip()
    for _ in range(2):
        assert CliRunner().invoke(app, ["draw", "labels.json"]).exit_code == 0
    pictures = {path.name: sphgeom.read_image(path) for path in Path("drawn").glob("*.jpg")}
    numbers = {name: number_of(picture) for name, picture in pictures.items()}
    assert numbers == {f"a_frame{n:06}.jpg": n for n in (4, 17, 30)}
    assert all(map(has_outline, pictures.values()))


@pytest.mark.parametrize("options", [["--video"], ["--out", "drawn/a.mp4"]])
def test_draw_gives_a_video_with_the_frames_own_times(options):
    label_clip()
    assert CliRunner().invoke(app, ["draw", "labels.json", *options]).exit_code == 0
    with av.open("drawn/a.mp4") as container:
        frames = [(each.time, each.to_ndarray(format="rgb24")) for each in container.decode()]
    np.testing.assert_allclose([time for time, _ in frames], UNEVEN[[4, 17, 30]], atol=1e-3)
    assert [number_of(image) for _, image in frames] == [4, 17, 30]
    assert all(has_outline(image) for _, image in frames)


def test_a_drawn_video_keeps_its_colours_at_an_odd_size():
    colour = np.full((32, 64, 3), (200, 40, 90), np.uint8)
    write_clip("a.mkv", [0], lambda _: colour[:31, :63].copy(), "ffv1", {"bf": "0"})
    sphgeom.draw_video("a.mkv", sphgeom.Labels(tuple(sphgeom.list_frames("a.mkv"))), "b.mp4")
    [(_, panorama)] = sphgeom.read_frames("b.mp4")
    np.testing.assert_allclose(panorama.image, colour, atol=6)


def test_a_video_too_wide_to_encode():
    write_clip("a.mkv", [0], lambda _: np.zeros((16, 16400, 3), np.uint8), "ffv1", {"bf": "0"})
    labels = sphgeom.Labels(tuple(sphgeom.list_frames("a.mkv", extent=(0, 0, 90, 1))))
    with pytest.raises(ValueError, match=r"b\.mp4: .* 16384 pixels a side"):
        sphgeom.draw_video("a.mkv", labels, "b.mp4")


def test_a_failed_drawing_leaves_the_old_video_and_the_input():
    label_clip()
    labels = sphgeom.read_labels("labels.json")
    with pytest.raises(ValueError, match="never overwritten"):
        sphgeom.draw_video("a.mp4", labels, "a.mp4")
    Path("b.mp4").write_text("old")
    last_is_bad = (replace(labels.images[0], extra={"eye": "third"}), *labels.images[1:])
    with pytest.raises(ValueError, match="left or right"):
        sphgeom.draw_video("a.mp4", replace(labels, images=last_is_bad), "b.mp4")
    assert Path("b.mp4").read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"a.mp4", "b.mp4", "labels.json"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on a file's size")
@pytest.mark.parametrize("share", [0, 0.3, 0.9, 0.999])
def test_running_out_of_room_names_the_drawn_video(share):
    import resource

    noise = np.random.default_rng(0).integers(0, 256, (12, 128, 256, 3), dtype=np.uint8)
    labels = sphgeom.Labels(
        tuple(sphgeom.list_frames(write_clip("a.mp4", steady(12), noise.__getitem__)))
    )
    sphgeom.draw_video("a.mp4", labels, "b.mp4")
    whole, limits = Path("b.mp4").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * len(whole)), limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large: 'b\.mp4'"):
            sphgeom.draw_video("a.mp4", labels, "b.mp4")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("b.mp4").read_bytes() == whole


def test_real_clips(real_data):
    mono, stereo = (real_data / "video" / f"{n}.mp4" for n in ("overpass_mono", "congo_stereo_tb"))
    images = list(sphgeom.list_frames(mono))
    assert len(images) == 120  # of 123: an edit list trims it
    with av.open(mono) as container:
        for image, frame in zip(images[:46], container.decode(video=0), strict=False):
            assert image.time == pytest.approx(frame.time, abs=1e-6)
            if image.frame % 15 == 0:
                expected = frame.to_ndarray(format="rgb24")
                np.testing.assert_array_equal(sphgeom.read_labeled(image).image, expected)
    with pytest.raises(ValueError, match="is a stereo top-and-bottom video"):
        shown(stereo)
    assert next(sphgeom.read_frames(stereo, eye="left"))[1].size == (960, 1920)

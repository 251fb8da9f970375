"""`sphgeom rotate` and `sphgeom draw`, which work on images together with their labels."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sphgeom

from ..batch import Batch, Videos
from ..terminal import ExtentOption, JsonOption, say
from .options import (
    FormatOption,
    ImageFormat,
    Interpolation,
    InterpolationOption,
    OutOption,
    degrees,
    suffix_of,
)
from .running import Job, Records, run_and_report

LabeledInputs = Annotated[
    list[Path] | None,
    Argument(
        help="Images or folders. By default, the images that the labels name.", readable=False
    ),
]


def _labeled_batch(
    label_file: Path, inputs: list[Path] | None, out: Path, command: str, extent: ExtentOption
) -> tuple[Batch, Callable[[Path], "sphgeom.Labels"]]:
    """A batch, and a function that gives the labels of each of its files."""
    from ..labels.paths import match_images

    labels = sphgeom.read_labels(label_file, extent=extent)
    parts: dict[Path, list[sphgeom.Labels]] = {}  # a video has one for each frame
    for image, part in labels.by_image():
        parts.setdefault(image.path, []).append(part)
    videos: Videos = "always" if any(map(sphgeom.is_video, parts)) else "never"
    batch = Batch(inputs or list(parts), out, command, companion=label_file, videos=videos)
    for path in parts:
        batch.protect(path)
    listed = [sphgeom.LabeledImage(path) for path in parts]
    found = match_images([sphgeom.LabeledImage(source) for source in batch.sources], listed)
    places = dict(zip(batch.sources, found.tolist(), strict=True))

    def labels_of(source: Path) -> sphgeom.Labels:
        if places[source] < 0:
            source.stat()  # a missing file is the likelier cause
            raise ValueError(f"it is not among the images of {label_file}")
        return sphgeom.merge_labels(parts[listed[places[source]].path])

    return batch, labels_of


def _one_image_each(
    batch: Batch, work: Callable[[Path, Path], Records], image_format: ImageFormat | None
) -> Callable[[Path], Job]:
    suffix = suffix_of(image_format)
    return lambda source: partial(work, source, batch.output(source, suffix=suffix))


def rotate(
    inputs: LabeledInputs = None,
    lon: Annotated[float, degrees("Move the middle of the image this far right.")] = 0,
    lat: Annotated[float, degrees("Move the middle of the image this far up.")] = 0,
    roll: Annotated[float, degrees("Turn it this far anticlockwise about its middle.")] = 0,
    level: Annotated[bool, Option("--level", help="First level it by its GPano pose.")] = False,
    north: Annotated[
        bool, Option("--north", help="First level it, with north in the middle.")
    ] = False,
    labels: Annotated[
        Path | None, Option(help="Labels to turn too. The new ones go beside the new images.")
    ] = None,
    out: OutOption = Path("rotated"),
    image_format: FormatOption = None,
    interpolation: InterpolationOption = Interpolation.bilinear,
    extent: ExtentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn or level panoramas, with their boxes.

    Angles are degrees. The GPano tags of the results are brought up to date.

    \b
    Examples:
      sphgeom rotate street.jpg --lon 180
      sphgeom rotate --labels labels.json --lat 30 --out tilted
    """
    matrix = sphgeom.rotation_matrix(lon, lat, roll)
    labels_of = None
    if labels is not None:
        batch, labels_of = _labeled_batch(labels, inputs, out, "rotate", extent)
    elif inputs:
        batch = Batch(inputs, out, "rotate")
    else:
        raise ValueError("name the images to turn, or their labels with --labels")
    label_file = labels and batch.output(labels, suffix=".json", stem="labels")
    # An earlier run's images that this one leaves alone keep their labels.
    earlier = [sphgeom.read_labels(label_file)] if label_file and label_file.exists() else []
    done = {}

    def work(source: Path, target: Path) -> Records:
        turned = sphgeom.rotate_file(
            source,
            target,
            matrix,
            level=level,
            north=north,
            labels=labels_of(source) if labels_of else None,
            extent=extent,
            interpolation=interpolation.value,
        )
        done[source] = turned
        image = turned.images[0]
        return [
            {"output": target, "extent": image.extent, "pose": image.pose, "labels": label_file}
        ]

    def save_labels() -> None:
        if label_file and done:
            in_order = [done[source] for source in batch.sources if source in done]
            merged = sphgeom.merge_labels([*earlier, *in_order], replace_images=True)
            sphgeom.write_labels(merged, label_file)
            if not as_json:
                say(f"{labels} -> {label_file}")

    run_and_report(batch, _one_image_each(batch, work, image_format), as_json, last=save_labels)


def draw(
    labels: Annotated[Path, Argument(help="A label file or folder, in any format.")],
    inputs: LabeledInputs = None,
    min_score: Annotated[
        float, Option(help="Leave out detections that score less.", show_default=False)
    ] = -math.inf,
    font: Annotated[Path | None, Option(help="A font file for the names.")] = None,
    out: OutOption = Path("drawn"),
    image_format: Annotated[ImageFormat, Option("--format", help="Of the pictures.")] = (
        ImageFormat.jpg
    ),
    video: Annotated[
        bool, Option("--video", help="Draw a video's frames as an MP4, not as a picture each.")
    ] = False,
    extent: ExtentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draw labelled boxes on their panoramas.

    \b
    Examples:
      sphgeom draw labels.json
      sphgeom draw detections.json street.jpg --min-score 0.5 --out picture.jpg
    """
    batch, labels_of = _labeled_batch(labels, inputs, out, "draw", extent)

    def plan(source: Path) -> Job:
        own, suffix, write = labels_of(source), suffix_of(image_format), sphgeom.draw_file
        parts, tags = [own], [""]
        if sphgeom.is_video(source) and (video or (batch.out_is_file and sphgeom.is_video(out))):
            suffix, write = ".mp4", sphgeom.draw_video
        elif sphgeom.is_video(source):
            parts = [part for _, part in own.by_image()]
            tags = [f"_frame{image.frame or 0:06}" for image in own.images]
        targets = batch.outputs(source, tags, suffix=suffix)
        drawn = partial(write, source, min_score=min_score, extent=extent, font=font)
        return lambda: [
            {"output": target, "objects": drawn(part, target)}
            for part, target in zip(parts, targets, strict=True)
        ]

    run_and_report(batch, plan, as_json)

"""`sphgeom show`."""

import math
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sphgeom

from ..batch import Batch
from ..terminal import ExtentOption, JsonOption, print_json, say
from .labeled_images import LabeledInputs
from .options import pixels


def show(
    labels: Annotated[Path, Argument(help="A label file or folder, in any format.")],
    inputs: LabeledInputs = None,
    out: Annotated[
        Path, Option("--out", "-o", help="A folder for the page, or its name, ending in .html.")
    ] = Path("shown"),
    min_score: Annotated[
        float, Option(help="Leave out detections that score less.", show_default=False)
    ] = -math.inf,
    max_width: Annotated[int, pixels("Shrink larger panoramas to this.")] = 8192,
    open_page: Annotated[bool, Option("--open", help="Open the page in your browser.")] = False,
    extent: ExtentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a web page for looking around panoramas with their boxes.

    Open it by a double click. It needs no server, but loads its viewer from the internet.

    \b
    Examples:
      sphgeom show labels.json --open
      sphgeom show detections.json --min-score 0.3 --out review.html
    """
    import webbrowser

    from rich.console import Console
    from rich.progress import Progress

    from ..labels.model import counted

    named = out.suffix.lower() == ".html"
    batch = Batch(inputs or [], out.parent if named else out, "show", videos="alone")
    if batch.out_is_file:
        raise ValueError(f"{out}: the name of a page must end in .html")
    path = out if named else batch.output(labels, suffix=".html", stem=labels.resolve().stem)
    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Pictures", total=None)
        page = sphgeom.show_labels(
            labels,
            path,
            images=batch.sources if inputs else None,
            min_score=min_score,
            max_width=max_width,
            extent=extent,
            progress=lambda done, total: bar.update(task, advance=done, total=total),
        )
    batch.record()
    # One line for a video that is missing, not one for each of its frames.
    for source, cause in dict.fromkeys((image.path, cause) for image, cause in page.errors):
        batch.fail(source, ValueError(cause))
    if as_json:
        counts = {"images": page.images, "objects": page.objects}
        result = {"input": labels, "output": page.path, "folder": page.folder, **counts}
        print_json({"results": [result], "errors": batch.errors})
    else:
        images = counted(page.images, "image")
        say(f"{labels} -> {page.path}: {counted(page.objects, 'object')} in {images}")
    if open_page:
        webbrowser.open(page.path.resolve().as_uri())
    batch.finish()

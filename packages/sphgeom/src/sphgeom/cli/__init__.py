"""The `sphgeom` command. Nothing heavy is imported until a command runs."""

from collections.abc import Callable

from ..terminal import make_app, one_line_errors
from .correction import export, import_
from .images import cubemap, view
from .labeled_images import draw, rotate
from .labels import convert, evaluate
from .show import show

app = make_app("sphgeom", "Views, cubemaps, rotation, labels and scores for 360° images.")

COMMANDS: dict[str, Callable[..., None]] = {
    "view": view,
    "cubemap": cubemap,
    "rotate": rotate,
    "draw": draw,
    "show": show,
    "export": export,
    "import": import_,
    "convert": convert,
    "eval": evaluate,
}
for name, command in COMMANDS.items():
    app.command(name)(one_line_errors()(command))

"""Runs the examples in the docs. Checks their links, and that they miss no name."""

import doctest
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import typer

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("packages/*/README.md")),
    *sorted(ROOT.glob("docs/*.md")),
]
API = ROOT / "docs/api.md"
EXAMPLE = re.compile(r"^```(python|pycon|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_examples(page, tmp_path, monkeypatch):
    """A page's blocks run in order, in a folder that starts with one panorama."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    colours = np.random.default_rng(0).integers(0, 256, (8, 16, 3), dtype=np.uint8)
    PIL.Image.fromarray(colours).resize((1024, 512)).save("street.jpg")
    names = {"__name__": "__main__"}
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, name(page), "exec"), names)
        elif language == "sh":
            run = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert run.returncode == 0, f"{code}\n{run.stderr}"
        else:
            session = doctest.DocTestParser().get_doctest(code, names, name(page), None, 0)
            assert runner.run(session, clear_globs=False).failed == 0
            names = session.globs


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]


def words(paths):
    return {word for path in paths for word in re.findall(r"\w+", path.read_text("utf-8"))}


@pytest.mark.parametrize("module", ["sphgeom", "reprcnn", "reprcnn.ops", "psnet", "psnet.ops"])
def test_every_public_name_is_listed_described_and_timed(module):
    public = {*importlib.import_module(module).__all__} - {"ops"}
    section = API.read_text("utf-8").split(f"## `{module}`\n")[1].split("\n## ")[0]
    assert {*re.findall(r"`(\w+)`", section)} == public
    functions = {each for each in public if each.islower()}
    assert functions - words({*PAGES} - {API}) == set()
    assert functions - words(ROOT.glob("benchmarks/asv/*.py")) == set()


@pytest.mark.parametrize("package", ["sphgeom", "reprcnn", "psnet"])
def test_every_command_is_listed(package):
    commands = typer.main.get_command(importlib.import_module(f"{package}.cli").app).commands
    (row,) = re.findall(rf"^\| \[`{package}`\].*?\|(.*)", API.read_text("utf-8"), re.MULTILINE)
    assert {*re.findall(r"`(\w+)`", row)} == {*commands}

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sphgeom import atomic_write, terminal
from sphgeom.batch import Batch


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    return names


def copy_all(inputs, out, command="copy"):
    """Each source's result, by name."""
    batch = Batch(inputs, out, command)

    def work(source):
        target = batch.output(source, suffix=".jpg")
        target.parent.mkdir(exist_ok=True)
        target.write_text(f"from {source}")
        return target.name

    return {source.as_posix(): name for source, name in batch.run(work)}


def test_folders_expand_to_images():
    make("in/b.JPG", "in/a.Png", "in/sub/c.tiff", "in/raw.insp", "in/notes.txt", "odd.dat")
    make("in/._b.JPG", "in/.cache/d.jpg")
    if hasattr(os, "mkfifo"):
        os.mkfifo("in/pipe.jpg")
    sources = Batch(["in", "odd.dat", "in/sub/../b.JPG"], "out", "copy").sources
    expected = ["in/a.Png", "in/b.JPG", "in/raw.insp", "in/sub/c.tiff", "odd.dat"]
    assert sources == list(map(Path, expected))


def test_inputs_of_one_name_get_their_own_results():
    inputs = make("a/é.jpg", "b/É.JPG", "c/e\u0301.jpg", "a/é.png", "a/é-2.jpg")
    names = ["é.jpg", "É-2.jpg", "e\u0301-3.jpg", "é-4.jpg", "é-2-2.jpg"]
    assert copy_all(inputs, "out") == dict(zip(inputs, names, strict=True))


def test_a_later_run_replaces_only_its_own_results():
    make("a/x.jpg", "b/x.jpg")
    assert copy_all(["a"], "out") == {"a/x.jpg": "x.jpg"}
    assert copy_all(["b"], "out") == {"b/x.jpg": "x-2.jpg"}
    assert copy_all(["b", "a"], "out") == {"b/x.jpg": "x-2.jpg", "a/x.jpg": "x.jpg"}
    assert copy_all(["a"], "out", "other") == {"a/x.jpg": "x-3.jpg"}
    Path("out/x.jpg").write_text("retouched by its owner")
    assert copy_all(["a"], "out") == {"a/x.jpg": "x-4.jpg"}


@pytest.mark.parametrize("out", [".", "out"])
def test_results_are_not_taken_for_inputs(out):
    make("x.jpg")
    first = copy_all(["."], out)
    assert copy_all(["."], out) == first
    assert Path("x.jpg").read_text() == "x.jpg"


def test_a_folder_of_results_can_be_the_next_input():
    copy_all(make("x.jpg"), "out")
    assert copy_all(["out"], "next") == {"out/x.jpg": "x.jpg"}
    assert copy_all(["x.jpg", "out/x.jpg"], "out")["x.jpg"] != "x.jpg"


def test_a_record_cut_short_loses_only_its_last_line():
    copy_all(make("a.jpg", "b.jpg"), "out")
    record = Path("out/.sphgeom-results")
    record.write_bytes(record.read_bytes()[:-5])
    for _ in range(2):
        assert copy_all(["a.jpg", "b.jpg"], "out") == {"a.jpg": "a.jpg", "b.jpg": "b-2.jpg"}


@pytest.mark.parametrize("killed", ["before the rename", "after the rename"])
@pytest.mark.parametrize("again", [False, True])
def test_a_kill_at_any_moment_leaves_no_stray_result(killed, again, monkeypatch):
    make("a.jpg")
    if again:
        copy_all(["a.jpg"], ".")
    batch = Batch(["a.jpg"], ".", "copy")
    target = batch.output(Path("a.jpg"))
    with monkeypatch.context() as patch:
        if killed == "before the rename":
            patch.setattr(Path, "replace", lambda *_: None)
        with atomic_write(target) as file:
            file.write(b"of another length")
    assert copy_all(["."], ".") == {"a.jpg": "a-2.jpg"}


def test_a_run_ends_when_it_cannot_write(capsys):
    def fill_the_disk(source):
        raise OSError(28, "No space left on device", "out/x")

    batch = Batch(make("a.jpg", "b.jpg"), "out", "copy")
    assert list(batch.run(fill_the_disk)) == []
    assert capsys.readouterr().err == "error: a.jpg: out/x: No space left on device\n"
    assert [error["input"] for error in batch.errors] == ["a.jpg", "b.jpg"]
    with pytest.raises(NotADirectoryError, match="out"):
        next(Batch(["a.jpg"], "b.jpg/out", "copy").run(pytest.fail))


def test_out_may_be_one_file_but_no_input(capsys):
    make("a.jpg", "b.jpg")
    assert copy_all(["a.jpg"], "c.jpg") == {"a.jpg": "c.jpg"}
    Path("link.jpg").hardlink_to("a.jpg")
    assert copy_all(["a.jpg"], "link.jpg") == {}
    assert "never overwritten" in capsys.readouterr().err
    with pytest.raises(ValueError, match="for 2 inputs"):
        Batch(["a.jpg", "b.jpg"], "c.jpg", "copy")


def test_a_file_that_was_not_written_is_not_claimed():
    make("a.jpg", "b.jpg")
    batch = Batch(["a.jpg"], "b.jpg", "copy")
    list(batch.run(batch.output))
    assert len(Batch(["."], "out", "copy").sources) == 2


def test_failures_are_one_line_each_and_end_nothing(capsys):
    Path("empty").mkdir()
    batch = Batch(["empty", "[red]gone.jpg", *make("bug.jpg", "good.jpg")], "out", "copy")

    def work(source):
        if source.read_text() == "bug.jpg":
            raise RuntimeError("two\nlines")

    assert [source.name for source, _ in batch.run(work)] == ["good.jpg"]
    assert capsys.readouterr().err.splitlines() == [
        "error: empty: the folder holds no JPEG, PNG, TIFF, WebP or BMP image",
        "error: [red]gone.jpg: No such file or directory",
        "error: bug.jpg: RuntimeError: two lines",
    ]
    with pytest.raises(SystemExit, match="1"):
        batch.finish()


def test_too_many_files_are_refused(monkeypatch):
    monkeypatch.setattr("sphgeom.batch.MAX_FILES", 2)
    make("in/a.jpg", "in/b.jpg", "in/sub/c.jpg", "in/sub/sub/d.jpg")
    assert len(Batch(["in/sub"], "out", "copy").sources) == 2
    with pytest.raises(ValueError, match="limit of 2 files"):
        Batch(["in"], "out", "copy")


def test_text_stays_text(capsys):
    terminal.print_table(["[b]name"], [["[/x] :smile: 猫"], ["\x1b[2J\udcff"]])
    printed = capsys.readouterr().out
    for text in ("[b]name", "[/x] :smile: 猫", r"\x1b[2J\udcff"):
        assert text in printed


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sphgeom", "view", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "PIL", "rich", "shapely"}

"""The tasks behind `./run`. They share `.venv`, because torch is too large to install twice."""

import hashlib
import shutil
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"

ROOT = Path(__file__).parent
PACKAGES = ["packages/sphgeom[plot,codecs,video]", "packages/psnet", "packages/reprcnn[demo,video]"]


def install(session: nox.Session, *groups: str) -> None:
    """Installs the packages and dependency groups, unless `.venv` has them as they now stand."""
    projects = [ROOT / "pyproject.toml", *sorted(ROOT.glob("packages/*/pyproject.toml"))]
    state = hashlib.sha256(b"".join([bytes(ROOT), *map(Path.read_bytes, projects)])).hexdigest()
    stamp = Path(sys.prefix) / "-".join(["installed", *groups])
    if stamp.exists() and stamp.read_text() == state:
        return
    extra = nox.project.dependency_groups(nox.project.load_toml(projects[0]), *groups)
    editable = [f"--editable={package}" for package in PACKAGES]
    session.log("Installing into .venv. The first time takes a few minutes: torch is large.")
    session.run("python", "-m", "pip", "install", *editable, *extra, silent=True)
    stamp.write_text(state)


@nox.session
def test(session: nox.Session) -> None:
    """Lint, check types and run the tests. Arguments go to pytest."""
    install(session, "test")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    # Files go whole to a worker, so that each kernel is compiled as few times as can be.
    options = ["--numprocesses=2", "--dist=loadfile"]
    session.run("pytest", *options, *session.posargs, env={"OMP_NUM_THREADS": "1"})


@nox.session
def demo(session: nox.Session) -> None:
    """Find the objects in a made-up panorama, or in the one that you name."""
    install(session)
    session.chdir(session.invoked_from)
    session.run("reprcnn", "demo", *session.posargs)


@nox.session(name="train-reprcnn")
def train_reprcnn(session: nox.Session) -> None:
    """Train Reprojection R-CNN. Arguments go to `reprcnn train`."""
    install(session)
    session.chdir(session.invoked_from)
    session.run("reprcnn", "train", *(session.posargs or ["--help"]))


@nox.session(name="train-psnet")
def train_psnet(session: nox.Session) -> None:
    """Train PSNet. Arguments go to `psnet train`."""
    install(session)
    session.chdir(session.invoked_from)
    session.run("psnet", "train", *(session.posargs or ["--help"]))


@nox.session
def build(session: nox.Session) -> None:
    """Make each package's sdist and wheel in dist/, and check them."""
    install(session, "build")
    shutil.rmtree(ROOT / "dist", ignore_errors=True)
    for project in sorted(ROOT.glob("packages/*/pyproject.toml")):
        # The wheel is built from the sdist, which shows that the sdist is whole.
        session.run("python", "-m", "build", "--outdir=dist", project.parent, silent=True)
    session.run("twine", "check", "--strict", *sorted(ROOT.glob("dist/*")))


@nox.session
def bench(session: nox.Session) -> None:
    """Print the tables of speed and accuracy against peers. Arguments name the tables."""
    install(session, "bench")
    session.run("python", "-m", "benchmarks.peers", *session.posargs)


@nox.session
def asv(session: nox.Session) -> None:
    """Time every public function, with its peak memory. Arguments go to `asv run`."""
    install(session, "bench")
    commit = str(session.run("git", "rev-parse", "HEAD", silent=True, log=False)).strip()
    session.chdir("benchmarks")
    session.run("asv", "machine", "--yes", silent=True)
    options = ["--python=same", f"--set-commit-hash={commit}", "--show-stderr"]
    session.run("asv", "run", *options, *session.posargs)


@nox.session
def gpu(session: nox.Session) -> None:
    """Run the GPU tests and timings."""
    install(session, "test")
    session.run("python", "benchmarks/gpu.py", *session.posargs)

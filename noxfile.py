"""The tasks behind `./run`. Most share `.venv`, because torch is large."""

import hashlib
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"

ROOT = Path(__file__).parent
PACKAGES = ["packages/sphgeom[plot,codecs,video]", "packages/psnet", "packages/reprcnn[demo,video]"]
PROJECTS = sorted(ROOT.glob("packages/*/pyproject.toml"))
# Files go whole to a worker, so that each kernel is compiled as few times as can be.
PYTEST = ["pytest", "--numprocesses=2", "--dist=loadfile"]
# Commands to run beside `demo.jpg`, a file that they must write, and a word that it must hold.
MAIN_JOBS = {
    "sphgeom": (["sphgeom view demo.jpg --out view.png"], "view.png", b"PNG"),
    "reprcnn": (["reprcnn detect demo.jpg"], "detections/labels.json", b"motorcycle"),
    "psnet": (
        [
            "psnet simulate --out city --tiles 1 --size 128",
            "psnet train city --split all --recipe tiny --set training.steps=5 --out model",
            "psnet eval model city --split all",
            "psnet detect demo.jpg --model model --off-nadir 10 --min-score 0",
        ],
        "detections/demo.json",
        b"bbox",
    ),
}


def install(session: nox.Session, *groups: str) -> None:
    """Installs the packages and dependency groups, unless `.venv` has them as they now stand."""
    projects = [ROOT / "pyproject.toml", *PROJECTS]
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
    session.run(*PYTEST, *session.posargs, env={"OMP_NUM_THREADS": "1"})


@nox.session(venv_backend="venv", reuse_venv=True)
def floors(session: nox.Session) -> None:
    """Run the tests on the lowest version that each dependency allows. Arguments go to pytest."""
    pins = set()
    for project in (nox.project.load_toml(path)["project"] for path in PROJECTS):
        for needs in (project["dependencies"], *project.get("optional-dependencies", {}).values()):
            pins |= {each.replace(">=", "==") for each in needs if ">=" in each}
    tools = nox.project.dependency_groups(nox.project.load_toml(ROOT / "pyproject.toml"), "test")
    session.install(*(f"--editable={package}" for package in PACKAGES), *sorted(pins), *tools)
    session.run(*PYTEST, *session.posargs, env={"OMP_NUM_THREADS": "1"})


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
    for project in PROJECTS:
        # The wheel is built from the sdist, which shows that the sdist is whole.
        session.run("python", "-m", "build", "--outdir=dist", project.parent, silent=True)
    session.run("twine", "check", "--strict", *sorted(ROOT.glob("dist/*")))


@nox.session
def installs(session: nox.Session) -> None:
    """Install each package afresh, from dist/ and from the last commit, and do its main job."""
    sources = {
        "wheel": lambda name: next(ROOT.glob(f"dist/{name}-*.whl")),
        "git": lambda name: f"git+{ROOT.as_uri()}#subdirectory=packages/{name}",
    }
    build(session)
    for name, (commands, result, word) in MAIN_JOBS.items():
        for source in sources.values():
            with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
                shutil.copy(ROOT / "docs/images/demo.jpg", folder)
                session.run("python", "-m", "venv", "env")
                wanted = map(source, dict.fromkeys(["sphgeom", name]))
                session.run("env/bin/pip", "install", "--no-compile", *wanted, silent=True)
                for command in commands:
                    session.run(*shlex.split(f"env/bin/{command}"))
                if word not in Path(result).read_bytes():
                    session.error(f"{result} lacks {word.decode()}")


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

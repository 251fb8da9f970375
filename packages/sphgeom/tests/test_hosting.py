"""sphgeom inside other people's programs."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import geometry_oracles as oracle
import sphgeom


def large_calls():
    boxes = oracle.random_boxes(0, 400)
    panorama = np.random.default_rng(0).integers(0, 256, (128, 256, 3), dtype=np.uint8)
    views = sphgeom.extract_views(panorama, boxes[:4], (200, 300))
    return np.concatenate([sphgeom.box_iou(boxes, boxes).ravel(), views.ravel()])


@pytest.fixture
def expected(monkeypatch):
    """The results on one thread. The test then runs on three."""
    monkeypatch.setattr("sphgeom.threads._limit", 1)
    results = large_calls()
    sphgeom.set_num_threads(3)
    return results


def test_calls_from_eight_threads(expected):
    with ThreadPoolExecutor(8) as pool:
        for call in [pool.submit(large_calls) for _ in range(16)]:
            assert_array_equal(call.result(timeout=60), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_call_in_a_forked_worker_after_one_in_the_parent(expected):
    assert_array_equal(large_calls(), expected)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_calls).get(timeout=60), expected)


@pytest.mark.parametrize("limit", [1, 3])
def test_chunks_cover_the_range_once_within_the_thread_limit(limit):
    seen, workers = [], set()

    def work(start, stop):
        seen.extend(range(start, stop))
        workers.add(threading.get_ident())

    sphgeom.run_in_chunks(work, 1001, 1e6, threads=limit)
    assert sorted(seen) == list(range(1001))
    assert len(workers) <= limit


def test_no_work_outlives_an_interrupted_call():
    caller, started, finished = threading.get_ident(), threading.Event(), []

    def work(start, stop):
        if threading.get_ident() == caller:
            started.wait(60)
            raise KeyboardInterrupt
        started.set()
        time.sleep(0.05)
        finished.append(start)

    with pytest.raises(KeyboardInterrupt):
        sphgeom.run_in_chunks(work, 16, 1e6, threads=2)
    on_return = len(finished)
    time.sleep(0.15)
    assert 0 < on_return == len(finished)


def test_the_thread_limit_follows_the_environment(monkeypatch):
    monkeypatch.setattr("sphgeom.threads._limit", None)
    monkeypatch.setenv("SPHGEOM_NUM_THREADS", "5")
    assert sphgeom.get_num_threads() == 5
    with sphgeom.thread_limit(2), ThreadPoolExecutor(1) as other:
        assert (sphgeom.get_num_threads(), other.submit(sphgeom.get_num_threads).result()) == (2, 5)
    with pytest.raises(ValueError, match="at least 1"):
        sphgeom.set_num_threads(0)


def test_it_works_with_nowhere_to_cache_and_never_imports_torch():
    script = """
import sys, tempfile
def read_only(*args, **kwargs):
    raise PermissionError
tempfile.TemporaryFile = read_only  # how Numba finds out whether it can write to a folder
import sphgeom
assert "numba" not in sys.modules
for name in sphgeom.__all__:
    getattr(sphgeom, name)
assert sphgeom.points._distances.stats.cache_path is None
assert "torch" not in sys.modules
print(sphgeom.geodesic_distance((0, 0), (0, 90)).round(9))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "90.0\n", run.stderr


def test_the_cache_is_used_until_an_inlined_file_changes(tmp_path):
    package = tmp_path / "host"
    package.mkdir()
    (package / "__init__.py").write_text(
        "import numpy, sphgeom.kernels.jit as jit\nfrom .step import step\n"
        "@jit.kernel\ndef run():\n    return numpy.full(1, step())\n"
    )
    script = "from host import run; print(run()[0], len(run.stats.cache_hits))"
    for value, expected in [(1, "1 0\n"), (1, "1 1\n"), (2, "2 0\n")]:
        (package / "step.py").write_text(
            f"from sphgeom.kernels.jit import inline\n@inline\ndef step():\n    return {value}\n"
        )
        command = [sys.executable, "-B", "-c", script]
        assert subprocess.check_output(command, cwd=tmp_path, text=True) == expected


def test_a_mixed_up_cache_is_not_believed(tmp_path):
    (tmp_path / "host.py").write_text(
        "from sphgeom.kernels.jit import kernel\n@kernel\ndef double(x):\n    return x + x\n"
    )
    command = [sys.executable, "-c", "from host import double; print(double(0.25), double(3))"]
    options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    subprocess.run(command, check=True, **options)
    first, second = sorted(tmp_path.rglob("*.nbc"))
    first.write_bytes(second.read_bytes())
    assert subprocess.check_output(command, text=True, **options) == "0.5 6\n"

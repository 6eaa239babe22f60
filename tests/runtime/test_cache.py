import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest

import polymagic
from polymagic.codegen.llvm import backend
from polymagic.compiled import pipeline
from polymagic.runtime import cache

SOURCE = "void f(int n, double *a, double *b) { for (int i = 0; i < n; i++) a[i] = b[i] * FACTOR; }"


@pytest.fixture
def compiled(monkeypatch):
    """A list that grows whenever a function is compiled."""
    seen, real = [], pipeline.compile_host
    monkeypatch.setattr(pipeline, "compile_host", lambda *args: seen.append(1) or real(*args))
    return seen


def scaled(factor=2, **options):
    polymagic.compile(SOURCE, defines={"FACTOR": factor}, **options)(3, a := np.zeros(3), np.ones(3))
    return a[0]


def test_an_equal_program_is_not_compiled_again_and_any_other_is(compiled, cache_directory):
    assert scaled() == scaled() == scaled(threads=3) == 2 and len(compiled) == 1
    assert scaled(3) == 3 and np.signbit(scaled("-0.0")) and not np.signbit(scaled("0.0"))
    assert scaled(fast_math=True) == scaled(target="serial") == scaled(schedule="plain") == 2
    assert len(compiled) == 7
    assert cache_directory.stat().st_mode & 0o777 == 0o700


def test_python_code_follows_kinds_and_helpers(compiled):
    def result(helper, x):
        source = f"def g(v):\n    return {helper}\ndef f(x):\n    return g(x[0])"
        return polymagic.compile(source)(x)

    assert result("v + 1", np.ones(1)) == result("v + 1", np.ones(5)) == 2 and len(compiled) == 1
    assert result("v - 1", np.ones(1)) == 0
    assert result("v + 1", np.full(1, 4)) == 5


def test_other_versions_do_not_share_entries(compiled, monkeypatch):
    scaled()
    monkeypatch.setattr(cache, "_VERSIONS", ("another",))
    assert scaled() == 2 and len(compiled) == 2


def test_guards_work_in_code_from_another_process(compiled):
    code = f"import polymagic, numpy; polymagic.compile({SOURCE!r}, defines=dict(FACTOR=2))(0, *[numpy.ones(1)] * 2)"
    subprocess.run([sys.executable, "-c", code], check=True)
    program, data = polymagic.compile(SOURCE, defines={"FACTOR": 2}), np.ones(4)
    with pytest.raises(IndexError, match="`a`"):
        program(5, data, np.ones(5))
    assert (data == 1).all()
    with pytest.warns(polymagic.FallbackWarning, match="`a` and `b` overlap"):
        program(3, data[1:], data[:-1])
    assert data.tolist() == [1, 2, 4, 8] and not compiled


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + bytes(500) + b[599:]])
def test_a_damaged_entry_is_rebuilt(compiled, cache_directory, damage):
    scaled()
    for path in cache_directory.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert scaled() == scaled() == 2 and len(compiled) == 2


def test_nothing_is_loaded_that_others_could_have_written(compiled, cache_directory):
    scaled()
    cache_directory.chmod(0o770)
    assert scaled() == 2 and len(compiled) == 2
    cache_directory.chmod(0o700)
    for path in cache_directory.iterdir():
        path.chmod(0o666)
    assert scaled() == scaled() == 2 and len(compiled) == 3


@pytest.mark.parametrize("place", ["off", "file/cache"])
def test_it_runs_without_a_cache(compiled, monkeypatch, tmp_path, place):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv(cache.VARIABLE, place)
    assert scaled() == scaled() == 2 and len(compiled) == 2
    assert os.listdir() == ["file"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 2500), ("MOST_ENTRIES", 2)])
def test_the_entries_that_were_used_last_are_kept(monkeypatch, cache_directory, limit, value):
    monkeypatch.setattr(cache, limit, value)
    cache_directory.mkdir(0o700)
    (notes := cache_directory / "notes.txt").write_bytes(bytes(5000))
    for key in "abac":
        for path in cache_directory.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        cache.kept((key,), lambda: bytes(1000))
    assert [cache.kept((key,), lambda: b"new") == b"new" for key in "acb"] == [False, False, True]
    assert notes.exists()


def test_a_derived_result_is_kept_for_its_key_and_sizes():
    def remembered(key, value, *args):
        return polymagic.compile(SOURCE, defines={"FACTOR": 2}).remember(key, lambda: value, *args)

    assert remembered("summary", {"a": (1,)}) == remembered("summary", None) == {"a": [1]}
    assert remembered("picture", 2) == 2
    assert [remembered("picture", k, n, np.ones(9), np.ones(9)) for k, n in enumerate((3, 4, 3))] == [0, 1, 0]


def test_code_is_unloaded_with_its_program(monkeypatch):
    scaled()
    gc.collect()
    unloaded, real = [], backend._unload
    monkeypatch.setattr(backend, "_unload", lambda *args: unloaded.append(real(*args)))
    program, data = polymagic.compile(SOURCE, defines={"FACTOR": 2}), np.ones(3)
    for _ in range(2):
        program(3, np.zeros(3), data)
    argument = weakref.ref(data)
    del data
    assert argument() is None and not unloaded
    del program
    gc.collect()
    assert len(unloaded) == 1

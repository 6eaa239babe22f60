"""A program is pickled here, and runs in a process that has none of its source."""

import pickle
import subprocess
import sys
import threading

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import polymagic

LLVM = """define void @f(ptr %x) {
  store double 5.0, ptr %x
  ret void
}"""
COUNTING = """static int other(void) { static int n = 100; return ++n; }
void f(double *x) { static int n; x[0] = ++n * K + other(); }"""
CELLS = [
    "%load_ext polymagic\nimport numpy as np, polymagic\nweight = 3.0\ndef helper(v):\n    return v * weight",
    "%%polyacc --quiet\ndef cell(x):\n    for i in range(len(x)):\n        x[i] = helper(np.sqrt(x[i] * 4))",
    "@polymagic.polyacc\ndef decorated(x, by=1):\n    cell(x)\n    x[0] += by",
    "%%polyacc --quiet --no-run --name bare\nfor i in range(len(x)):\n    x[i] = helper(7)",
    "%%polyacc --quiet --no-run --name bare_c\nfor (int i = 0; i < 1; i++) x[i] = weight;",
]
SCRIPT = """import pickle, sys, numpy as np
for program in pickle.load(sys.stdin.buffer):
    x = np.ones(1)
    program(x=x)
    print(x[0])"""
OFFSET = 8


@polymagic.polyacc(target="serial")
def in_a_module(x):
    x[0] += OFFSET


def test_programs_of_every_origin_run_in_another_process(tmp_path):
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    try:
        shell.user_ns.update(unpicklable=threading.Lock(), x=np.zeros(1))
        for cell in CELLS:
            shell.run_cell(cell, store_history=True).raise_error()
        programs = [shell.user_ns[name] for name in ("cell", "decorated", "bare", "bare_c")]
        (counting := polymagic.compile(COUNTING, defines={"K": 1000}))(np.ones(1))
        offset = polymagic.compile("def f(x):\n    x[0] += N", defines={"N": 2})
        content = pickle.dumps([*programs, counting, polymagic.compile(LLVM), offset, in_a_module])
    finally:
        InteractiveShell.clear_instance()
    ran = subprocess.run([sys.executable, "-c", SCRIPT], input=content, capture_output=True, timeout=120)
    assert list(map(float, ran.stdout.split())) == [6, 7, 21, 3, 2102, 5, 3, 9], ran.stderr.decode()


def test_wrappers_closures_and_defines_come_along():
    source = """def scaled(k):
    def decorate(g):
        def wrapper(x): return g(x) * k
        return wrapper
    return decorate
@scaled(2)
def helper(x): return x + N
@scaled(3)
def f(x): return helper(x)"""
    programs = [polymagic.compile(source, defines={"N": 1}), in_a_module.using(defines={"OFFSET": 2})]
    script = """import pickle, sys, numpy as np
cell, decorated = pickle.load(sys.stdin.buffer)
decorated(x := np.zeros(1)), decorated.using(defines={"OFFSET": 30})(x)
print(cell(1), cell.using(defines={"N": 2})(1), x[0])"""
    content = pickle.dumps(programs)
    ran = subprocess.run([sys.executable, "-c", script], input=content, capture_output=True, timeout=120)
    assert list(map(float, ran.stdout.split())) == [12, 18, 32], ran.stderr.decode()


def test_options_come_along_and_globals_are_the_copys_own():
    program = polymagic.compile(COUNTING, defines={"K": 1}, target="serial", fast_math=True, threads=3)
    other = pickle.loads(pickle.dumps(program))
    other(x := np.ones(1)), other(x), program(y := np.ones(1))
    assert other.options == program.options and (x[0], y[0]) == (104, 102)

import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import polymagic
from polymagic.options import STAGES, TARGETS
from polymagic.schedule.catalogue import FORMS

C = """void f(int n, double A[n][n], double B[n]) {
  // for (int old = 0; old < n; old++)
  for (int row = 0; row < n; row++)
    for (long col = 0; col < n; col++) A[row][col] = 0;
  for (int row = 0; row < n; row++) B[row] = 1;
}"""
MLIR = """func.func @f(%A: memref<8x8x8xf32>, %x: f32) {
  affine.for %t = 0 to 8 {
    affine.parallel (%i, %j) = (0, 0) to (8, 8) { affine.store %x, %A[%t, %i, %j] : memref<8x8x8xf32> }
  }
  return
}"""
LLVM = """define void @f(i64 %n, ptr %A) {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %p = getelementptr float, ptr %A, i64 %i
  store float 0.0, ptr %p
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %exit
exit:
  ret void
}"""


@pytest.fixture(scope="module")
def complete():
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.Completer.use_jedi = False
    shell.run_cell("%load_ext polymagic\n%reload_ext polymagic\nimport polymagic").raise_error()
    shell.user_ns |= {"f": polymagic.compile(C), "other": object()}

    def complete(text):
        """What each completion makes of the word at the `|`."""
        with provisionalcompleter():
            return [each.text for each in shell.Completer.completions(text.replace("|", ""), text.index("|"))]

    yield complete
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%%polyacc --s|", ["--strict", "--schedule", "--show"]),
        ("%%polyacc m|", ["mlir"]),
        ("\n%%polyacc c --target |", TARGETS),
        ("%%polyacc --target=s| --quiet", ["sim", "serial"]),
        ("%%polyacc --time --show |", STAGES),
        ('%%polyacc --schedule "plain" --q|', ["--quiet"]),
        ("%%polyacc --schedule pl|", ["plain"]),
        ('%%polyacc --schedule "reverse(i); un|"', ["unroll", "unroll_jam", "unstage"]),
        (f'%%polyacc --schedule "tile(|"\n{C}', ["row", "col", "row.1", "row.2"]),
        (f'%%polyacc --schedule "tile(col=8); interchange(row, c|)"\n{C}', ["col", "col_tile"]),
        (f'%%polyacc --schedule "stage(|\n{C}', ["A", "B"]),
        (f'%%polyacc --schedule "bind(col=|\n{C}', ["x", "y", "z"]),
        (
            '%%polyacc --schedule "skew(|\nfor y in range(n // 2):\n  for x, v in enumerate(A): pass',
            ["y", "x"],
        ),
        ('f.code("a|', ["amdgcn", "asm"]),
        ('g = f.using(\n  target="s|")', ["sim", "serial"]),
        ("@polymagic.polyacc(target='c|", ["cuda", "cpu"]),
        ('polymagic.compile(read(x), target="au|', ["auto"]),
        ('f.using(schedule="fuse(row.|', ["row.1", "row.2"]),
        ('f.using(schedule="plain; pack(A, |', ["A", "B"]),
        ('f.using(schedule="transpose(|', ["A", "B"]),
        ('%%polyacc --schedule "reduce(|\nfor i in range(n):\n  s += x[i]\n  m = max(m, s)', ["x", "s", "m"]),
        ('f.using(schedule="adjacent(col=|', ["1", "2", "4"]),
        ('f.using(schedule="map(row=block.x, col=thread.|', ["thread.x", "thread.y", "thread.z"]),
        ('f.using(schedule="split(col=ro|', ["row", "row.1", "row.2"]),
        ('f.using(schedule="ne|', ["nest"]),
        ('f.using(schedule="plain; nest 1 on |', ["cpu", "gpu"]),
        ('%%polyacc --schedule "nest 1 on cpu: ve|', ["vectorize"]),
        ('f.using(schedule="reverse(row)\\nve|', ["vectorize"]),
        ('f.using(schedule="""\nnest 1 on gpu:  # line 3\n    pa|', ["parallel", "pack", "panel"]),
        ('f.using(schedule="""\n  tile(col=8)  # isl\'s; best\n  parallel(row,\n    c|', ["col", "col_tile"]),
        ('f.using(schedule="split(col=row); wavefront(row, col); unroll(col_|', ["col_phase"]),
        ('f.using(schedule="wavefront(row, col); unroll(row_|', ["row_wave"]),
        ('f.using(schedule="affine({ S0[a, b] -> [a, b]; S1[a] -> [a, 0] }); tile(c|', ["col", "c0", "c1"]),
    ],
)
def test_completions(complete, text, expected):
    assert complete(text) == list(expected)


@pytest.mark.parametrize("source", [C, MLIR, LLVM])
def test_every_label_in_the_plan_is_offered(complete, source):
    labels = {loop.label for loop in polymagic.compile(source).plan().loops}
    assert labels and labels <= set(complete(f'%%polyacc --schedule "reverse(|\n{source}'))


def test_every_step_is_offered_but_not_in_a_comment_or_for_a_number(complete):
    assert set(FORMS) <= set(complete('f.using(schedule="""plain\n|'))
    assert "vectorize" not in complete('f.using(schedule="""plain  # ve|')
    assert "col" not in complete('f.using(schedule="tile(row=c|')


def test_python_completes_as_ever(complete):
    assert complete("zi|") == complete("%%polyacc --time\nzi|") == ["zip"]
    assert "amdgcn" not in complete('other.code("a|')
    assert "serial" not in complete('f.using(); dict(target="s|')

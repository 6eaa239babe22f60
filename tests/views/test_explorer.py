import gc
import io
import json
import weakref

import islpy as isl
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import polymagic
from polymagic import views
from polymagic.views.draw.polyhedra import picture as isl_picture
from polymagic.views.model.explored import ExploredProgram
from polymagic.views.tabs import TABS
from polymagic.views.widget.explorer import Explorer
from polymagic.views.widget.first_display import first_display
from tests.views.pages import arrows, iteration, parts, picture, session
from tests.views.programs import GALLERY, MATMUL, STENCIL, WAVEFRONT

# The same recurrence in each language, and the line of its store.
LANGUAGES = {
    "c": ("void f(long n, double A[99][99]) {\nfor (long i = 1; i < n; i++)\nfor (long j = 0; j < n; j++)\nA[i][j] = A[i - 1][j];\n}", 4),
    "python": ("def f(n, A):\n for i in range(1, n):\n  for j in range(n):\n   A[i, j] = A[i - 1, j]", 4),
    "mlir": ("func.func @f(%n: index, %A: memref<99x99xf64>) {\naffine.for %i = 1 to %n {\naffine.for %j = 0 to %n {\n%a = affine.load %A[%i - 1, %j] : memref<99x99xf64> affine.store %a, %A[%i, %j] : memref<99x99xf64>\n}\n}\nreturn\n}", 4),
    "llvm": ("""define void @f(i64 %n, ptr %A) {
entry:
  br label %outer
outer:
  %i = phi i64 [1, %entry], [%i1, %next]
  %more = icmp slt i64 %i, %n
  br i1 %more, label %inner, label %done
inner:
  %j = phi i64 [0, %outer], [%j1, %body]
  %again = icmp slt i64 %j, %n
  br i1 %again, label %body, label %next
body:
  %up = sub nsw i64 %i, 1
  %from = getelementptr [99 x double], ptr %A, i64 %up, i64 %j
  %to = getelementptr [99 x double], ptr %A, i64 %i, i64 %j
  %a = load double, ptr %from
  store double %a, ptr %to
  %j1 = add nsw i64 %j, 1
  br label %inner
next:
  %i1 = add nsw i64 %i, 1
  br label %outer
done:
  ret void
}""", 17),
}  # fmt: skip


def remarks(found):
    return [
        each for line in parts(found, "summary", "listing")[0]["lines"] for each in line.get("remarks", ())
    ]


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_language_has_every_view(language):
    if language == "mlir":
        pytest.importorskip("iree.compiler")
    source, line = LANGUAGES[language]
    found = session(source, 5, np.zeros((99, 99)), line=line)
    flows = arrows(picture(found, "iterations"), "flow")
    assert len(flows) == 15 and ("S0(i=1, j=3)", "S0(i=2, j=3)") in flows
    assert picture(found, "grid")["targets"] and picture(found, "memory")["targets"]
    assert found.context.focus.iteration[1] == (1, 0)
    assert any(each["source"] == line for each in parts(found, "code", "listing")[1]["lines"])
    assert [each["badges"][0][0] for each in remarks(found)] == ["sequential", "block x"]


def test_a_reason_selects_the_dependence_that_it_tells_of():
    found = session(MATMUL)
    i, j, k = remarks(found)
    assert [word for word, _ in j["badges"]] == ["block x", "thread x", "vector"] and i["change"] is None
    assert "iteration k=1 reads C[0][0], which iteration k=0 writes" in k["text"]
    found.change(k["change"])
    assert arrows(picture(found, "summary"), "ink") == {("S1(i=0, j=0, k=0)", "S1(i=0, j=0, k=1)")}


def test_hovering_names_producers_consumers_and_the_thread():
    found = session(WAVEFRONT, options={"schedule": "plain"}, pick=iteration(0, 1, 2))
    assert dict(found.page()["selection"]) == {
        "iteration": "i=1, j=2 (S0, line 4)",
        "producers": "S0(i=1, j=1)",
        "consumers": "S0(i=1, j=3), S0(i=2, j=2), S0(i=2, j=3)",
        "thread": "1 of block 0, lane 1 of warp 0, in kernel0 at wave i + j=3",
    }


def test_the_launches_of_two_kernels_take_turns():
    found, seen = session(STENCIL), []
    for number in (1, 2, 3):
        found.change({"launch": number})
        seen.append(dict(found.page()["selection"])["thread"].partition(", in ")[2])
    assert seen == ["kernel0 at t=0", "kernel1 at t=0", "kernel0 at t=1"]


@pytest.mark.parametrize(
    "stage", ["model", "dependences", "steps", "schedule", "host", "cuda", "llvm", "ptx"]
)
def test_a_stage_is_the_programs_own_text_with_links(stage):
    program = polymagic.compile(MATMUL, target="sim", schedule="plain")
    lines = parts(session(program, stage=stage), "code", "listing")[1]["lines"]
    shown = ["".join(text for text, _ in line["tokens"]) for line in lines]
    assert [line[:300] for line in shown] == [
        line.expandtabs(4)[:300] for line in program.code(stage).rstrip("\n").split("\n")
    ]
    linked = {
        number: [text for text, line in zip(shown, lines, strict=True) if line["source"] == number]
        for number in (2, 6)
    }
    assert linked[2] and (stage != "cuda" or sum("mul_rn(" in text for text in linked[6]) == 1)
    assert bool(linked[6]) == (stage in ("model", "dependences", "schedule", "cuda"))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("int f(int a) { return a + 1; }", "no loop here is in the polyhedral model"),
        ("int f(int a) { while (a > 1) a = a % 2 ? 3 * a + 1 : a / 2; return a; }", "no loop here"),
    ],
)
def test_with_nothing_to_draw_it_opens_on_the_summary(source, reason):
    explorer = polymagic.compile(source).explore()
    assert explorer.page["tab"] == "summary" and "image/png" in explorer._repr_mimebundle_()[0]
    for tab in TABS:
        explorer.show(tab=tab, line=1)
        assert (reason in str(explorer.page)) == (tab not in ("summary", "code", "timing"))


@pytest.mark.parametrize("name", GALLERY)
def test_what_a_cell_first_shows_is_small_json_and_needs_no_stage_to_show_again(name):
    first = json.loads(
        json.dumps(first_display(ExploredProgram.of(polymagic.compile(GALLERY[name]), (), {})))
    )
    explored = ExploredProgram.of(polymagic.compile(GALLERY[name]), (), {})
    explorer = Explorer(explored, first)
    sent = [first["summary"], explorer._repr_mimebundle_(), explorer.get_state()]
    assert len(json.dumps(sent)) < 500_000 and not explored.pipeline.built
    explorer.show()
    assert json.loads(json.dumps(explorer.page)) == first["page"]


def test_a_closed_explorer_is_displayed_as_plain_text():
    explorer = polymagic.compile(MATMUL).explore()
    explorer.close()
    assert DisplayFormatter().format(explorer)[0].keys() == {"text/plain"}


def test_an_explorer_keeps_neither_the_program_nor_its_arrays():
    program, array = polymagic.compile(WAVEFRONT), np.zeros((9, 9), "f")
    explorer, gone = program.explore(array), [weakref.ref(program), weakref.ref(array)]
    del program, array
    gc.collect()
    explorer.show(tab="grid")
    assert [each() for each in gone] == [None, None] and "n = 9" in str(explorer.page)


@pytest.mark.parametrize("view", [tab for tab in TABS if tab != "timing"])
def test_each_view_is_a_figure(view):
    source = MATMUL.replace("p", "$p_$") + " // $\\oops$ <img src=x>"
    figure = views.figure(polymagic.compile(source), view, theme="dark", line=6)
    files = {kind: io.BytesIO() for kind in ("svg", "pdf", "png")}
    for kind, file in files.items():
        figure.savefig(file, format=kind)
    assert [file.getvalue()[:4] for file in files.values()] == [b"<?xm", b"%PDF", b"\x89PNG"]
    assert any("$p_$" in each.get_text() for each in figure.artists if hasattr(each, "get_text"))


@pytest.mark.parametrize(
    "settings",
    [
        {"scope": "grid"},
        {"sizes": {"q": 3}},
        {"axes": ["i", "i"]},
        {"launch": 2},
        {"nest": 5},
        {"theme": "blue"},
        {"colour": 1},
    ],
)
def test_a_bad_setting_is_refused(settings):
    with pytest.raises(TypeError if "colour" in settings else ValueError):
        views.figure(polymagic.compile(MATMUL), "grid", **settings)


def test_any_set_or_map_is_drawn():
    assert len(isl_picture("[n] -> { [i, j] : 0 <= j <= i < n }", {"n": 4})["dots"]) == 10
    assert len(isl_picture("[n] -> { [i] : 0 <= i < n - 100 }", {})["dots"]) == 1
    assert "part" in isl_picture(isl.BasicSet("{ [i, j] : i >= j }"), {})["caption"]
    assert "empty" in isl_picture("{ [i] : false }", {})["caption"]
    assert len(isl_picture("{ S[0:1, 0:1, 0:1, 0:1]; T[] }", {})["dots"]) == 9
    drawn = isl_picture(isl.Map("{ S[i = 0:2, j = 0:2] -> A[i + j] }"), {})
    assert len(drawn["dots"]) == 9 + 5 and len(drawn["arrows"][0]["ends"]) == 9
    assert views.draw_isl("{ [i] -> [i + 2] : 0 <= i < 9 }")._repr_png_().startswith(b"\x89PNG")
    for thing, parameters, error in (
        ("{ [i", {}, ValueError),
        (3, {}, TypeError),
        ("{ [0] }", {"n": 1}, TypeError),
    ):
        with pytest.raises(error):
            views.draw_isl(thing, **parameters)

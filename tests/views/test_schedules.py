import pytest

import polymagic
from polymagic import views
from polymagic.schedule.catalogue import FORMS
from polymagic.schedule.steps import parse
from tests.views.pages import arrows, parts, picture, session, texts
from tests.views.programs import MATMUL, SKEWED, STENCIL, WAVEFRONT

TWO_NESTS = """void f(int n, double A[n], double B[n]) {
  for (int i = 0; i < n; i++) A[i] = i;
  for (int i = 0; i < n - 1; i++) B[i] = A[i + 1];
}"""


def test_steps_add_up_and_are_undone():
    explorer = polymagic.compile(MATMUL).explore()
    seen = []
    for change in (
        {"step": "interchange(i,j)"},
        {"step": "tile(i=4, j=8)"},
        {"undo": 1},
        {"reset": 1},
        {"undo": 1},
    ):
        explorer.show(**change)
        seen.append(explorer.schedule)
    assert seen == [
        "interchange(i, j)",
        "interchange(i, j); tile(i=4, j=8)",
        "interchange(i, j)",
        "",
        "interchange(i, j)",
    ]


def test_the_views_follow_the_schedule():
    found = session(MATMUL, schedule="block(i=4, j=8); bind(i=x, j=y)")
    assert {"block x (i) →", "block y (j) ↓"} <= set(texts(drawn := picture(found, "grid")))
    assert any(text.endswith("4 \N{MULTIPLICATION SIGN} 8 threads") for text in texts(drawn))
    found = session(WAVEFRONT, step="skew(j, i)")
    assert any(text.startswith("i + j") for text in texts(picture(found, "schedule")))


@pytest.mark.parametrize(
    ("source", "step"),
    [
        (SKEWED, "interchange(i, j)"),
        (STENCIL, "fuse(i.1, i.2)"),
        (TWO_NESTS, "fuse(i.1, i.2)"),
        (MATMUL, "reverse(k)"),
    ],
)
def test_an_illegal_step_is_not_taken_and_its_pair_is_drawn(source, step):
    with pytest.raises(polymagic.ScheduleError) as raised:
        polymagic.compile(source, schedule=step).plan()
    ends = raised.value.violation.source, raised.value.violation.sink
    labels = tuple(
        f"{end.statement}({', '.join(f'{k}={v}' for k, v in end.counters.items())})" for end in ends
    )
    found = session(source, tab="schedule")
    before = found.page()
    found.change({"step": step})
    assert arrows(picture(found, "schedule"), "illegal") == {labels} and found.explored.schedule == ""
    assert parts(found, "schedule", "note")[0]["text"] == str(raised.value)
    found.change({"undo": True})
    assert found.page() == before


def test_text_that_is_no_schedule_is_refused_in_words():
    found = session(MATMUL, schedule="tiel(i=3)")
    assert "did you mean `tile`" in parts(found, "schedule", "note")[0]["text"]
    with pytest.raises(polymagic.ScheduleError):
        views.figure(polymagic.compile(MATMUL), "grid", schedule="tiel(i=3)")


def test_every_step_has_a_control_whose_first_text_is_well_formed():
    forms = parts(session(MATMUL), "schedule", "controls")[0]["items"][0]["forms"]
    written = ("".join(str(p[0] if isinstance(p, list) else p) for p in form) for form in forms.values())
    assert {parse(text)[0].verb for text in written} == set(FORMS)

import numpy as np
import pytest

import polymagic
from polymagic import views
from polymagic.schedule.steps import parse
from tests.views.pages import arrows, parts, picture, session, texts
from tests.views.programs import MATMUL, SKEWED, STENCIL, WAVEFRONT

TWO_NESTS = """void f(int n, double A[n], double B[n]) {
  for (int i = 0; i < n; i++) A[i] = i;
  for (int i = 0; i < n - 1; i++) B[i] = A[i + 1];
}"""
SECTIONS = """# mine
nest 1 on gpu:  # not nest 2 on gpu:
    parallel(i.1)  # first
nest 2 on cpu:
    unroll(i.2=2)"""


def control(found, key):
    items = (item for part in parts(found, "schedule", "controls") for item in part["items"])
    return next(item for item in items if item["key"] == key)


def field(found):
    return control(found, "schedule")["value"]


def listed(found, tab="schedule"):
    (listing,) = (part for part in parts(found, tab, "listing") if part["title"] == "steps")
    return "".join("".join(text for text, _ in line["tokens"]) + "\n" for line in listing["lines"])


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


def test_the_first_text_of_every_control_is_a_step():
    forms = control(session(MATMUL), "step")["forms"]
    written = (
        "".join(str(p[0] if isinstance(p, list) else p) for p in form if not isinstance(p, dict))
        for form in forms.values()
    )
    assert [parse(text)[0].verb for text in written] == list(forms)
    assert {"interchange", "skew", "tile", "fuse", "block", "stage", "plain"} <= set(forms)


@pytest.mark.parametrize("machine", ["gpu", "cpu"])
@pytest.mark.parametrize("source", [MATMUL, STENCIL, SKEWED, TWO_NESTS])
def test_the_automatic_steps_are_listed_and_can_be_taken_into_the_field(source, machine):
    steps = polymagic.compile(source, target="cpu" if machine == "cpu" else "sim").code("steps")
    found = session(source, machine=machine, stage="steps")
    assert listed(found) == listed(found, "code") == steps and f"nest 1 on {machine}:" in steps
    loops = parts(found, "schedule", "listing")[-1]
    found.change({"edit": True})
    assert field(found) == steps.strip() and parts(found, "schedule", "listing")[-1] == loops
    found.change({"undo": True})
    assert field(found) == ""


def test_an_edited_number_reaches_the_kernel_and_comments_stay():
    explorer = polymagic.compile(MATMUL).explore()
    explorer.show(edit=True)
    text = field(explorer.session).replace("block(i=16, j=16)", "block(i=8, j=16)") + "  # <b>mine</b>"
    explorer.show(schedule=text)
    assert field(explorer.session) == text and explorer.session.context.thread.kernel.block == (16, 8, 1)
    program = polymagic.compile(MATMUL, target="sim", schedule=explorer.schedule)
    program(np.ones((9, 5)), np.ones((5, 7)), C := np.zeros((9, 7)))
    assert (C == 5).all() and program.last_run.launches[-1].block == (16, 8, 1)


def test_writing_out_one_machines_steps_keeps_the_others_loops():
    found = session(MATMUL, schedule="assume_parallel(i); interchange(i, j)", edit=True)
    before, after = (
        polymagic.compile(MATMUL, target="cpu", schedule=text).code("schedule")
        for text in ("assume_parallel(i); interchange(i, j)", field(found))
    )
    assert before == after and field(found).count("assume_parallel") == 1


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("block(i.1=64)", SECTIONS.replace("first", "first\n    block(i.1=64)")),
        ("block(i.2=64)", SECTIONS.replace("mine", "mine\nblock(i.2=64)")),
        ("reverse(i.2)", f"{SECTIONS}\n    reverse(i.2)"),
        ("tile(i.1=4, i.2=8)", SECTIONS.replace("first", "first\n    tile(i.1=4)") + "\n    tile(i.2=8)"),
        ("plain", SECTIONS.replace("mine", "mine\nplain").replace("first", "first\n    plain")),
        ("assume_parallel(i.1)", SECTIONS.replace("mine", "mine\nassume_parallel(i.1)")),
    ],
)
def test_a_step_goes_into_the_sections_of_its_loops(step, expected):
    found = session(TWO_NESTS, options={"schedule": SECTIONS}, step=step)
    assert (found.state.refusal, field(found)) == ("", expected)


def test_the_chosen_machines_section_gets_the_step_and_its_loops_are_offered():
    found = session(MATMUL, schedule="nest 1 on gpu: parallel(i); nest 1 on cpu: tile(j=4)", machine="cpu")
    assert "j_tile" in control(found, "step")["forms"]["reverse"][1]
    found.change({"step": "unroll(k=2); block(i=64)"})
    assert field(found).split("\n") == [
        *("nest 1 on gpu:", "    parallel(i)", "    block(i=64)"),
        *("nest 1 on cpu:", "    tile(j=4)", "    unroll(k=2)"),
    ]


@pytest.mark.parametrize(
    ("step", "words"),
    [("reverse(k)", "is illegal"), ("unroll(kk=2)", "did you mean `k`"), ("nest 1 on cpu:", "is a heading")],
)
def test_a_step_that_a_section_refuses_leaves_the_field_alone(step, words):
    found = session(MATMUL, edit=True)
    before = field(found)
    found.change({"step": step})
    assert words in found.state.refusal and field(found) == before


@pytest.mark.parametrize("machine", ["gpu", "cpu"])
def test_refused_text_stays_in_the_field_to_be_mended(machine):
    text = f"nest 1 on {machine}:\n    parallel(k)  # wrong"
    found = session(MATMUL, schedule=text)
    assert "parallel(k)" in found.state.refusal and (field(found), found.explored.schedule) == (text, "")
    found.change({"step": "unroll(k=2)"})
    assert found.state.refusal and field(found) == text
    found.change({"schedule": text.replace("(k)", "(i)")})
    assert not found.state.refusal and found.explored.schedule == f"nest 1 on {machine}: parallel(i)"


def test_a_schedule_that_only_the_cpu_refuses_is_told_of_there():
    found = session(MATMUL, options={"schedule": "pack(C)", "target": "sim"}, machine="cpu", stage="steps")
    assert all("`pack(C)`" in parts(found, tab, "note")[0]["text"] for tab in ("schedule", "code"))
    assert not control(found, "edit")["enabled"] and picture(found, "schedule")


@pytest.mark.parametrize("target", ["auto", "cpu"])
def test_a_schedule_with_no_picture_is_refused_whatever_the_target(target):
    steps = "tile(i=256, j=256, k=64); per_thread(i=8, j=4)"
    found = session(MATMUL, options={"target": target}, schedule=steps, tab="schedule")
    assert "a block would have" in found.state.refusal and picture(found, "schedule")["dots"]

"""The explorer in JupyterLab. Where CI is set these need Chromium, and elsewhere they skip without it."""

import importlib.util
import os
import re

import pytest

from tests.by_hand.test_workbench import TRANSPOSE
from tests.views.lab import PATIENCE, chromium, lab
from tests.views.programs import MATMUL, SKEWED, STENCIL

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    missing = [name for name in ("playwright", "jupyterlab") if not importlib.util.find_spec(name)]
    if not chromium():
        missing.append("chromium")
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"not installed: {', '.join(missing)}")
    with lab(tmp_path_factory.mktemp("lab")) as found:
        yield found


@pytest.fixture
def book(server):
    yield server
    errors, server.errors[:] = list(server.errors), []
    assert errors == [] and server.elsewhere == []


@pytest.fixture
def expect(server):
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE)
    return expect


def dot(explorer, label):
    return explorer.locator(f'.pm-dot[data-label="{label}"]')


def test_hover_click_and_slide(book, expect):
    explorer = book.explorer(1, f"%%polyacc\n{MATMUL}")
    selection = explorer.locator(".pm-selection")
    dot(explorer, "S1(i=1, j=2, k=3)").hover()
    expect(explorer.get_by_role("tooltip")).to_contain_text("S1(i=1, j=2, k=2)")
    expect(explorer.get_by_role("tooltip")).to_contain_text("(1, 0) of block (0, 0)")
    dot(explorer, "S1(i=1, j=2, k=3)").click()
    expect(selection).to_contain_text("i=1, j=2, k=3")

    book.open_tab(explorer, "grid")
    explorer.get_by_label("block (1, 0)").click(position={"x": 2, "y": 2})
    expect(selection).to_contain_text("i=0, j=64, k=0")
    book.open_tab(explorer, "memory")
    expect(explorer).to_contain_text("The elements of thread (0, 0) of block (1, 0)")
    book.open_tab(explorer, "code")
    expect(explorer.locator(".pm-selected").last).to_contain_text("mul")
    book.open_tab(explorer, "summary")
    explorer.get_by_role("button", name="iteration k=1 reads").click()
    expect(selection).to_contain_text("S1(i=0, j=0, k=0) → S1(i=0, j=0, k=1)")

    book.open_tab(explorer, "iterations")
    explorer.get_by_role("slider", name="p", exact=True).fill("1")
    expect(explorer.locator(".pm-caption")).to_contain_text("p = 2.")
    expect(explorer.locator(".pm-dot")).to_have_count(4 * 4 * 3)
    explorer.get_by_role("button", name="Play").click()
    expect(explorer.locator(".pm-now")).to_have_count(16)


def test_an_illegal_step_is_red_and_a_legal_one_moves_the_points(book, expect):
    explorer = book.explorer(1, f"%%polyacc\n{SKEWED}")
    book.open_tab(explorer, "schedule")
    text, red = explorer.get_by_role("textbox"), explorer.locator('.pm-picture [data-kind="illegal"]')
    explorer.get_by_role("button", name="Add").click()
    expect(explorer.get_by_role("alert")).to_contain_text("interchange(i, j) is illegal")
    expect(red.locator("path").first).to_have_css("stroke", "rgb(212, 17, 27)")

    before = dot(explorer, "S0(i=5, j=1)").get_attribute("transform")
    explorer.get_by_label("step", exact=True).select_option("skew")
    for _ in range(2):
        explorer.get_by_role("button", name="Add").click()
    expect(text).to_have_value("skew(j, i); skew(j, i)")
    book.settle(explorer)
    assert red.count() == 0 and dot(explorer, "S0(i=5, j=1)").get_attribute("transform") != before
    explorer.get_by_role("button", name="Undo").click()
    expect(text).to_have_value("skew(j, i)")


def test_the_automatic_steps_are_edited_applied_and_added_to(book, expect):
    explorer = book.explorer(1, f"%%polyacc\n{MATMUL}")
    book.open_tab(explorer, "schedule")
    text, steps = explorer.get_by_role("textbox"), explorer.get_by_role("group", name="steps", exact=True)
    expect(steps).to_contain_text("# no iteration depends on another")
    explorer.get_by_role("button", name="Edit these steps").click()
    expect(text).to_have_value(re.compile("^nest 1 on gpu:"))
    automatic = text.input_value()

    text.fill(wrong := f"{automatic}\n    <img src=x>(i)")
    explorer.get_by_role("button", name="Apply").click()
    expect(explorer.get_by_role("alert")).to_contain_text("<img is not a step")
    expect(text).to_have_value(wrong)
    assert explorer.locator("img").count() == 0

    text.fill(automatic.replace("block(i=16, j=16)", "block(i=8, j=16)"))
    text.press("Shift+Enter")
    text.press("Control+End")  # before the answer has come
    text.press("Enter")
    text.press_sequentially("# not yet applied")
    expect(steps).to_contain_text("block(i=8, j=16)")
    expect(explorer).to_contain_text("16 x 8 x 1 threads")

    explorer.get_by_label("step", exact=True).select_option("block")
    explorer.get_by_role("button", name="Add").click()
    expect(text).to_have_value(re.compile(r"\n# not yet applied\n    block\(i=32\)$"))
    expect(explorer).to_contain_text("16 x 32 x 1 threads")


def test_the_keyboard_reaches_tabs_points_threads_and_launches(book, expect):
    explorer, keyboard = book.explorer(1, f"%%polyacc\n{STENCIL}"), book.page.keyboard
    selection = explorer.locator(".pm-selection")
    explorer.get_by_label("the domain").focus()
    for key in ("Tab", "ArrowRight", "ArrowDown", "Enter"):
        keyboard.press(key)
    expect(selection).to_contain_text("t=0, i=2 (S1")
    keyboard.press("Escape")
    expect(selection).to_contain_text("Select an iteration")
    explorer.get_by_role("tab", name="iterations").press("ArrowRight")
    explorer.get_by_role("slider", name="launch").press("ArrowRight")
    expect(selection).to_contain_text("kernel1 at t=0")
    for key in ("ArrowDown", "Enter"):
        explorer.get_by_label("block 2").press(key)
    expect(selection).to_contain_text("32 of block 2")


def test_text_stays_text_and_the_theme_is_followed(book, expect):
    markup = "<img src=x onerror=alert(1)> $\\alpha$"
    explorer = book.explorer(1, f"%%polyacc\nint f(int a) {{ return a; }} // {markup}")
    expect(explorer.locator(".pm-line")).to_contain_text(markup)
    assert explorer.locator("img, mjx-container").count() == 0
    expect(explorer).to_have_css("background-color", "rgb(255, 255, 255)")
    book.theme("dark")
    expect(explorer).to_have_css("background-color", "rgb(17, 17, 17)")
    book.theme("light")


def test_a_cell_that_runs_again_lets_go_of_its_widget_and_its_program(book, expect):
    watch = """import gc, weakref, ipywidgets
def explorers(): return [each for each in gc.get_objects() if type(each).__name__ == "Explorer"]
old = [weakref.ref(each) for each in (matmul, *explorers(), explorers()[0].session.explored.pipeline)]
def open_widgets(): return sum(issubclass(type(each), ipywidgets.Widget) and bool(each.comm) for each in gc.get_objects())
widgets = open_widgets()"""
    book.open_tab(book.explorer(1, f"%%polyacc\n{MATMUL}"), "grid")
    book.run(2, watch)
    explorer = book.explorer(1, f"%%polyacc\n{MATMUL}")
    book.open_tab(explorer, "memory")
    expect(book.page.locator(".polymagic")).to_have_count(1)
    count = "gc.collect(); print('alive', [each() for each in old if each()], open_widgets() - widgets)"
    output = book.run(3, count).locator(".jp-OutputArea-output")
    output.wait_for()
    assert output.inner_text().strip() == "alive [] 0"


def test_the_summary_marks_arrays_that_are_fused_or_stored(book, expect):
    source = "def softmax(x):\n    low = x - x.max()\n    e = np.exp(low)\n    return e / e.sum()"
    explorer = book.explorer(
        1, f"import numpy as np, polymagic\n\n@polymagic.polyacc\n{source}\n\nsoftmax.explore(np.ones(5000))"
    )
    book.open_tab(explorer, "summary")
    expect(explorer).to_contain_text("low is never stored: it is fused into line")
    expect(explorer).to_contain_text("e is stored: it is too costly")


def test_a_hand_written_kernel(book, expect):
    book.run(1, f"%%polyacc --target sim\n{TRANSPOSE}")
    explorer = book.explorer(
        2, "import numpy\ntranspose[(2, 2), (32, 32)](40, *numpy.ones((2, 40, 40), 'f'))"
    )
    expect(explorer).to_contain_text("tile: 80 requests, 1,520 bank conflicts")
    book.open_tab(explorer, "grid")
    explorer.get_by_label("block (1, 0)").first.click(position={"x": 1, "y": 1})
    expect(explorer.locator(".pm-selection")).to_contain_text("(0, 0) of block (1, 0)")
    book.open_tab(explorer, "memory")
    explorer.locator(".pm-line[data-source='8']").click()
    expect(explorer).to_contain_text("The elements of warp 0 of block (1, 0), at line 8")


def test_c_and_ir_are_edited_in_their_own_languages(book, expect):
    def typed(language, start, keys):
        expect(book.put(1, start).locator(".cm-content")).to_have_attribute("data-language", language)
        return book.typed(1, start, keys).removeprefix(start)

    for magic in ("", '%%polyacc --schedule "tile(i=4)"\n'):
        text = typed("c", f"{magic}void f(int n) {{\n    if (n) {{", "\nn--;\n}\nn++;\t")
        assert text == "\n        n--;\n    }\n    // n++;"
    text = typed("c", "void f(int n) {\n  for (int i = 0; i < n; i++)", "\ng();\nh();\n}")
    assert text == "\n      g();\n  h();\n}"
    assert typed("llvm", "%%polyacc\ndefine void @f() {", "\nret void\t\n}") == "\n    ; ret void\n}"
    assert typed("mlir", "func.func @f() {", "\nreturn\t\n}") == "\n    // return\n}"
    assert typed("python", "%%polyacc\ndef f(n):", "\npass\t") == "\n    # pass"


def test_a_narrow_explorer_is_legible_and_scrolls_to_a_reasons_pair(book, expect):
    book.page.set_viewport_size({"width": 700, "height": 600})
    explorer = book.explorer(1, f"%%polyacc\n{MATMUL} // {'long ' * 60}")
    assert explorer.locator(".pm-picture").bounding_box()["width"] > 800
    frame, points = (explorer.locator(each).bounding_box() for each in (".pm-scroller", ".pm-dots"))
    assert frame["x"] < points["x"] + points["width"] <= frame["x"] + frame["width"]
    book.open_tab(explorer, "summary")
    assert explorer.locator(".pm-lines").evaluate("node => node.scrollWidth <= node.clientWidth")
    explorer.get_by_role("button", name="iteration k=1 reads").click()
    expect(explorer.locator('.pm-picture [data-kind="ink"]')).to_be_in_viewport(ratio=0.99)
    book.page.set_viewport_size({"width": 1400, "height": 1700})


def test_controls_keep_the_focus_and_what_is_typed_and_let_the_notebook_be_saved(book, expect):
    explorer = book.explorer(1, f"%%polyacc\n{MATMUL}")
    book.open_tab(explorer, "schedule")
    (text := explorer.get_by_role("textbox")).fill("# half")
    for tab in ("code", "schedule"):
        book.open_tab(explorer, tab)
    (slider := explorer.get_by_role("slider", name="n", exact=True)).press("ArrowLeft")
    book.settle(explorer)
    expect(slider).to_be_focused()
    expect(text).to_have_value("# half")
    explorer.get_by_label("step", exact=True).select_option("tile")
    explorer.get_by_label("argument 4", exact=True).select_option("k")
    explorer.get_by_role("button", name="Add").click()
    expect(text).to_have_value("# half\ntile(i=4, j=4, k=4)")
    explorer.get_by_role("button", name="Clear").click()
    expect(explorer.get_by_role("tab", name="schedule")).to_be_focused()
    book.page.evaluate(
        "saves = 0; void jupyterapp.commands.commandExecuted.connect((_, { id }) => (saves += id === 'docmanager:save'))"
    )
    for count, control in enumerate((text, explorer.get_by_role("button", name="Add")), 1):
        control.press("Control+s")
        book.page.wait_for_function(f"saves === {count}")


def test_measure_tells_of_its_progress_on_bare_loops(book, expect):
    book.run(2, "x = np.ones(1000)")
    explorer = book.explorer(1, "%%polyacc\nfor (int i = 0; i < 1000; i++) x[i] = i;")
    book.open_tab(explorer, "timing")
    explorer.get_by_role("button", name="Measure").click()
    expect(explorer.locator(".pm-progress")).to_contain_text(re.compile("compiling|calls timed"))
    expect(explorer.locator(".pm-image")).to_be_visible()
    expect(explorer.locator(".pm-progress")).to_be_empty()


def test_a_sweep_names_the_size_that_it_is_at_and_an_interrupt_is_short(book, expect):
    book.run(2, "%%polyacc --quiet\nvoid spin(double A[1]) { while (A[0] > 0) A[0] = 2 - A[0] / 2; }")
    sweep = "spin.benchmark(lambda n: __import__('time').sleep(n) or np.zeros(1), [0, 999], targets='serial', ceilings=False)\nprint('spinning')\nspin(np.ones(1))"
    output = book.put(1, sweep).locator(".jp-OutputArea")
    book.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
    for text in ("size 999", "spinning"):
        expect(output).to_contain_text(text)
        book.command("notebook:interrupt-kernel")
    expect(output).to_contain_text("KeyboardInterrupt")
    assert "size 999" not in output.inner_text() and "polymagic/" not in output.inner_text()


def test_an_explorer_that_has_lost_its_kernel_is_a_picture_that_says_so(book, expect):
    """It is the last, since it restarts the kernel."""
    cell, note = book.page.locator(".jp-CodeCell").nth(1), "This picture is not live"
    book.explorer(1, f"%%polyacc\n{STENCIL}")
    book.command("docmanager:save")
    book.page.reload()
    book.wait_for_kernel()
    book.open_tab(cell.locator(".polymagic"), "grid")
    book.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    book.page.set_viewport_size({"width": 700, "height": 1700})
    for is_reopened in (False, True):
        if is_reopened:
            book.page.reload()
        expect(cell).to_contain_text(note)
        expect(picture := cell.get_by_role("img", name="the explorer's picture")).to_be_visible()
        assert picture.bounding_box()["width"] > 800
        expect(cell).to_contain_text("no iteration touches")
        assert cell.locator(".polymagic").count() == 0 and "model not found" not in cell.inner_text()
    book.errors.clear()  # the widgets' own extension logs what it cannot find

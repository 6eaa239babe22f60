import numpy as np

import polymagic
from polymagic.timing import hardware
from tests.timing.programs import SCALE


def test_it_measures_on_request_under_its_own_schedule_while_the_arrays_live(monkeypatch):
    for ceiling in ("peak_operations", "peak_bandwidth"):
        monkeypatch.setattr(hardware, ceiling, lambda *_: 1e9)
    program, x, y = polymagic.compile(SCALE), np.ones(9), np.ones(9)
    (explorer := program.explore(x, y)).show(tab="timing")
    assert [part["type"] for part in explorer.page["parts"]] == ["controls", "note"]

    explorer.show(schedule="unroll(i=2)", measure=True, plot="roofline")
    controls, image, *_ = explorer.page["parts"]
    assert controls["items"][1]["value"] == "roofline" and "serial" in image["text"] and (y == 1).all()
    assert explorer.session.explored.timer.timings["cpu", ""].schedule == "unroll(i=2)"

    del x
    explorer.show(reset=True, measure=True)
    _, obstacle, _, remark, _ = explorer.page["parts"]
    assert "arrays are gone" in obstacle["text"] and "with the schedule: unroll(i=2)" in remark["text"]

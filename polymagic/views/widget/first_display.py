"""What a cell shows first."""

from __future__ import annotations

import base64
import io
from typing import Any

from polymagic.views.model.observed import ObservedKernel
from polymagic.views.model.state import State
from polymagic.views.widget.sessions import Subject, session_of
from polymagic.views.widget.summary import launch_summary, summary


def first_display(explored: Subject) -> dict[str, Any]:
    """Work out all that a cell shows first, as a value that JSON can hold.

    It has the `summary` and the `picture` as display bundles, and the widget's first `page`. An `Explorer`
    that has this asks nothing of the compiler until it is used.
    """
    from polymagic.views.draw.figures import draw

    session = session_of(explored, State())
    page = session.page()
    pictures = [part for part in page["parts"] if part["type"] == "picture"]
    if not pictures and "summary" in page["tabs"]:
        session.change({"tab": "summary"})
        page = session.page()
    draw(pictures or page["parts"]).savefig(
        png := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3}
    )
    shown = " and the ".join(each["name"] for each in pictures) or "source"
    picture = {
        "image/png": base64.b64encode(png.getvalue()).decode(),
        "text/plain": f"<the {shown} of {explored.title}>",
    }
    text = (
        launch_summary(explored)
        if isinstance(explored, ObservedKernel)
        else summary(explored.title, explored.plan)
    )
    return {"summary": text, "picture": picture, "page": page}

"""Views: plain data worked out from a program's real plan, drawn by a widget and by matplotlib.

Both of those take long to import, so each function imports what it needs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from polymagic.tuning.tunable import TunableFunction
    from polymagic.views.widget.explorer import Explorer

__all__ = ["draw_isl", "explore", "figure"]


def explore(program: TunableFunction, /, *args: Any, **kwargs: Any) -> Explorer:
    from polymagic.views.widget.explorer import Explorer
    from polymagic.views.widget.first_display import first_display
    from polymagic.views.widget.sessions import subject_of

    explored = subject_of(program, args, kwargs)
    return Explorer(explored, first_display(explored))


def figure(
    program: TunableFunction, view: str, /, *args: Any, theme: str = "light", **settings: Any
) -> Figure:
    """Draw one of the explorer's views as a matplotlib figure, without a widget.

    The settings are those of `Explorer.show`.
    """
    from polymagic.errors import ScheduleError
    from polymagic.views.draw.figures import draw
    from polymagic.views.model.state import State
    from polymagic.views.widget.sessions import session_of, subject_of

    session = session_of(subject_of(program, args, {}), State())
    session.change({"tab": view, **settings})
    if session.state.refusal and view != "schedule":
        raise ScheduleError(session.state.refusal)
    return draw(session.parts(view), theme)


def draw_isl(thing: Any, /, theme: str = "light", **parameters: int) -> Figure:
    """Draw an isl set or map, a union of those, or the text of one.

    Parameters that are not given are chosen.
    """
    from polymagic.views.draw.figures import draw
    from polymagic.views.draw.polyhedra import picture

    return draw([picture(thing, parameters)], theme)

"""The explorer's widget. Python works out each page, and the browser draws it and says what the user did."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from polymagic.views import assets
from polymagic.views.model.state import Pick, State
from polymagic.views.page import note
from polymagic.views.widget.kernel_session import KernelSession
from polymagic.views.widget.lifetime import when_cell_is_cleared
from polymagic.views.widget.session import Session
from polymagic.views.widget.sessions import Subject, session_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Explorer(anywidget.AnyWidget):
    """Linked views of a program's plan. `first` is what `first_display` gave for the subject."""

    _esm = assets.text("loader.js")
    _css = assets.text("palette.css") + assets.text("explorer.css")
    # ipywidgets 7 displays through this, which IPython prefers to the bundle that has the picture.
    _ipython_display_ = None
    modules = traitlets.Dict().tag(sync=True)
    page = traitlets.Dict().tag(sync=True)

    def __init__(self, explored: Subject, first: Mapping[str, Any]) -> None:
        super().__init__(page=first["page"], modules=assets.modules())
        self._picture = first["picture"]
        self._session: Session | KernelSession | None = session_of(explored, State())
        self._session.state = replace(self._session.state, tab=first["page"]["tab"])
        self.on_msg(_receive)
        when_cell_is_cleared(self.close)

    @property
    def session(self) -> Session | KernelSession:
        if self._session is None:
            raise ValueError("this explorer is closed, as it is when its cell runs again")
        return self._session

    @property
    def schedule(self) -> str:
        """The schedule that has been applied, on one line, for `--schedule` or `schedule=`."""
        return self.session.explored.schedule

    def show(self, **settings: Any) -> None:
        """Change what is shown, as the controls do."""
        self.session.change(settings, lambda text: self.send({"progress": text}))
        self.page = self.session.page()

    def figure(self, view: str | None = None, theme: str = "light") -> Figure:
        """A view as it stands, by default the one that is open."""
        from polymagic.views.draw.figures import draw

        copy = session_of(self.session.explored, self.session.state)
        copy.change({"tab": view or copy.state.tab})
        return draw(copy.parts(copy.state.tab), theme)

    def close(self) -> None:
        self._session = None
        if layout := self._trait_values.get("layout"):
            layout.close()
        super().close()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        if self._session is None:
            return None
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        # By this mark our extension of JupyterLab knows which outputs to turn into their pictures.
        return data | self._picture, metadata | {"polymagic": "explorer"}


def _receive(explorer: Explorer, message: Mapping[str, Any], buffers: object) -> None:
    """Handle a message from the browser.

    Every request is answered, since the browser sends its next one only then.
    """
    answer: dict[str, Any] = {"id": message["id"]}
    try:
        if pick := message.get("describe"):
            answer["lines"] = explorer.session.describe(Pick(pick["kind"], tuple(pick["at"])))
        else:
            explorer.show(**message["change"])
    except Exception as error:
        failure = note(f"That could not be shown. {type(error).__name__}: {error}", "error")
        explorer.page = {**explorer.page, "parts": [failure, *explorer.page["parts"]]}
        raise
    finally:
        explorer.send(answer)

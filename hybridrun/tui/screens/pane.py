"""What fills a screen between its bars."""

from textual.widget import Widget

from hybridrun.tui.board import Board
from hybridrun.tui.session import Session
from hybridrun.tui.widgets.canvas import Canvas


class Pane(Widget):
    def __init__(self, session: Session, id: str | None = None) -> None:
        super().__init__(id=id)
        self.session = session

    @property
    def board(self) -> Board:
        return self.session.board

    def redraw(self) -> None:
        """Called while it is in view: for each change, and once a second."""
        for canvas in self.query(Canvas):
            canvas.redraw()

    def on_table_moved(self) -> None:
        self.redraw()
        self.refresh_bindings()

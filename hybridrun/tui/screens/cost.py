"""What the month has cost, who spent it, and where it is heading."""

from textual.app import ComposeResult

from hybridrun.tui.draw import money
from hybridrun.tui.draw.lines import Line
from hybridrun.tui.screens.pane import Pane
from hybridrun.tui.widgets.canvas import Canvas
from hybridrun.tui.widgets.table import Table


class Cost(Pane):
    def compose(self) -> ComposeResult:
        yield Canvas(self._summary, classes="auto spaced")
        yield Canvas(lambda *size: money.daily(self.board.spending, *size), classes="chart spaced")
        yield Table(
            money.user_columns(lambda: self.board.spending),
            lambda: sorted(self.board.spending["users"], key=lambda row: -row["instances_usd"]),
            lambda row: row["user"],
            lambda: ("This month, by user", []),
            lambda: "Nobody has rented anything. 'hybridrun offers' lists what could be.",
        )

    def _summary(self, width: int, _: int) -> list[Line]:
        return [*money.budgets(self.board.spending, width), *money.outlook(self.board.spending)]

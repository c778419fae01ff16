"""The queue: every job, to filter, sort and open."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from hybridrun.tui.draw import jobs
from hybridrun.tui.draw.columns import Column
from hybridrun.tui.draw.lines import Line, Piece
from hybridrun.tui.screens.job_keys import JobKeys
from hybridrun.tui.session import Session
from hybridrun.tui.widgets.canvas import Canvas
from hybridrun.tui.widgets.prompt import Prompt
from hybridrun.tui.widgets.table import Table
from hybridrun.wire.replies import JobSummary


class JobList(JobKeys):
    """A table of jobs, with the chosen one's whole reason beneath it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "open"),
        Binding("slash", "filter", "filter"),
        Binding("escape", "clear", show=False),
    ]

    def __init__(
        self,
        session: Session,
        columns: Sequence[Column[JobSummary]],
        rows: Callable[[], list[JobSummary]],
        id: str | None = None,
    ) -> None:
        super().__init__(session, id)
        self._rows = rows
        self._counted: tuple[list[JobSummary], Counter[str]] = [], Counter()
        self._searchable: tuple[object, list[tuple[JobSummary, str]]] = None, []
        self._table = Table(
            columns, rows, lambda job: job["id"], self._heading, lambda: jobs.NO_JOBS
        )
        self._prompt = Prompt(
            "filter: words of a name, user, state, site or reason", self._table, self._filter
        )

    def compose(self) -> ComposeResult:
        yield self._table
        yield Canvas(self._in_full, classes="reason")
        yield self._prompt

    @property
    def job(self) -> JobSummary | None:
        return self._table.selected

    async def action_open(self) -> None:
        if job := self.job:
            await self.run_action(f"app.open_job({job['id']:d})")

    async def on_table_opened(self) -> None:
        await self.action_open()

    def action_filter(self) -> None:
        self._prompt.open()
        self.call_after_refresh(self._texts, self._rows())  # Before the first letter comes.

    def action_clear(self) -> None:
        self._prompt.action_give_up()

    def _filter(self, text: str) -> None:
        wanted = text.lower().split()

        def matching(rows: Sequence[JobSummary]) -> list[JobSummary]:
            pairs = self._texts(rows)
            for word in wanted:
                pairs = [pair for pair in pairs if word in pair[1]]
            return [job for job, _ in pairs]

        self._table.narrow(matching if wanted else None)

    def _texts(self, rows: Sequence[JobSummary]) -> list[tuple[JobSummary, str]]:
        if self._searchable[0] is not rows:
            self._searchable = rows, [(job, jobs.searchable(job)) for job in rows]
        return self._searchable[1]

    def _heading(self) -> tuple[str, Line]:
        if self._counted[0] is not self._rows():
            self._counted = self._rows(), Counter(job["state"] for job in self._rows())
        states = self._counted[1]
        shown = (each for each in ("queued", "running", "failed") if states[each])
        return "Queue", [Piece(f"{states[each]:,} {each}", jobs.TONES[each]) for each in shown]

    def _in_full(self, width: int, height: int) -> list[Line]:
        return jobs.in_full(job, width, height) if (job := self.job) else []


def queue(session: Session) -> JobList:
    return JobList(session, jobs.COLUMNS, lambda: session.board.jobs, "queue")

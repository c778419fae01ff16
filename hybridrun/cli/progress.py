"""A progress bar for a transfer, once it has taken long enough to need one."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from hybridrun import lazy
from hybridrun.sync.meter import Meter

_DELAY, _PACE = 0.3, 0.1


@contextlib.contextmanager
def progress(what: str) -> Iterator[Meter]:
    meter, done = Meter(), threading.Event()
    if not sys.stderr.isatty():
        yield meter
        return
    painter = threading.Thread(target=_paint, args=(what, meter, done), daemon=True)
    painter.start()
    try:
        yield meter
    finally:
        done.set()
        painter.join()


def _paint(what: str, meter: Meter, done: threading.Event) -> None:
    if done.wait(_DELAY):
        return
    with lazy.one_at_a_time:
        from rich import progress as bars
        from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(binary_units=True),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(compact=True),
    )
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task(what, total=None)
        while not done.wait(_PACE):
            bar.update(task, total=meter.total or None, completed=meter.done, refresh=True)

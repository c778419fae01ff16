"""Keeping the state's inventory in step with its file."""

import contextlib
import logging
import threading
import time
from pathlib import Path

from hybridrun.config.inventory import read_inventory
from hybridrun.model.errors import BadInput
from hybridrun.scheduler.loop import Loop
from hybridrun.state.events import InventoryRead

log = logging.getLogger(__name__)

_LOOK_EVERY = 2.0


class InventoryFile:
    def __init__(self, path: Path, loop: Loop) -> None:
        self._path = path
        self._loop = loop
        self._lock = threading.Lock()
        self._stamp: object = None
        self._problem: str | None = None

    def refresh(self) -> None:
        with self._lock:
            status = self._path.stat() if self._path.exists() else None
            stamp = [status and (status.st_mtime_ns, status.st_size, status.st_ino)]
            if stamp != self._stamp:
                self._stamp, self._problem = stamp, None
                try:
                    self._loop.post(InventoryRead(read_inventory(self._path)))
                except BadInput as error:
                    log.warning("%s", error)
                    self._problem = str(error)

    def watch(self) -> None:
        """A budget that is cut must take effect though nobody runs a command."""

        def keep_looking() -> None:
            while True:
                time.sleep(_LOOK_EVERY)
                with contextlib.suppress(OSError):  # An editor is replacing the file.
                    self.refresh()

        threading.Thread(target=keep_looking, daemon=True).start()

    def check(self) -> None:
        """After a bad edit the last good inventory stays in force, but users must be told."""
        self.refresh()
        if self._problem:
            raise BadInput(self._problem)

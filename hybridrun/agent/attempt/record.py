"""An attempt's folder, which holds all that a restarted agent needs to carry on.

    record.json     the order, and the node's report
    log/            what the ranks printed
    metrics/        the numbers that the job reported
    metrics-*.json  how far the job's files of metrics have been read
    inodes.json     the inode of each file that was laid out
    witnesses/      hard links that show whether the job has read its checkpoint
    job/work/       the job's own folder
    job/control/    the files through which `node.sh` is driven
    job/lib/        `hybridrun.train`

A container sees only `job/`. For a plain process, `job/` is a link: see `folder/location.py`.
"""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from hybridrun.agent.attempt.pausing import PauseRecord
from hybridrun.model.report import NodeReport
from hybridrun.sync.files import write_atomically
from hybridrun.sync.log import CappedLog
from hybridrun.wire import codec
from hybridrun.wire.messages import LOG, STREAMS, Order
from hybridrun.wire.upgrade import upgraded_record

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Record:
    order: Order
    report: NodeReport
    launched: bool = False
    """The node's script may have been started, so it must never be started again."""
    grace_ends: float | None = None
    """When the grace period ends. It is set once the ranks have been told to stop."""
    open_at_stop: tuple[str, ...] = ()
    """The files that the ranks had open for writing when they were told to stop."""
    pause: PauseRecord = field(default_factory=PauseRecord)
    format: int = 2


class AttemptFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / "record.json"
        self.job = path / "job"
        self.work = self.job / "work"
        self.control = self.job / "control"
        self.witnesses = path / "witnesses"
        self.streams = {name: CappedLog(path / name) for name in STREAMS}
        self.log = self.streams[LOG]

    def load(self) -> Record | None:
        try:
            return codec.decode(upgraded_record(self.record_file.read_bytes()), Record)
        except (OSError, ValueError, KeyError) as error:
            log.warning("%s has no usable record: %s", self.path, error)
            return None

    def store(self, record: Record) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self.record_file, codec.encode(record))

"""Asking Slurm for allocations and following them. This runs on the login node.

Slurm has no token against repeats, and forgets a job five minutes after its end. So each launch has
a record on the shared file system, and a job's name that comes from its token.
"""

import contextlib
import re
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from hybridrun.backends.slurm import commands
from hybridrun.backends.slurm.cluster import Submitted
from hybridrun.backends.slurm.commands import Queued
from hybridrun.model.cloud import CloudErrorKind, CloudFailure, InstanceStatus, LaunchRequest
from hybridrun.model.units import HOUR
from hybridrun.sync.files import write_atomically
from hybridrun.wire import codec

_WAITING = "PENDING", "CONFIGURING"
_HOLDING = "RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT", "RESIZING"
"""A job that is completing may still be saving, so it does not count as ended."""
_FAILED = "FAILED", "BOOT_FAIL", "OUT_OF_MEMORY"
_SHORTEST_POLL, _LONGEST_POLL = 3.0, 30.0
_REMEMBERED_FOR = 24 * HOUR
_TAIL = 4096
_TOO_LONG = re.compile("MaxWall|PartitionTimeLimit")
_NO_ANSWER = re.compile(r"timed out|Unable to contact|Zero Bytes|temporarily unavailable")


@dataclass(frozen=True)
class Record:
    token: str
    instance_type: str
    zone: str
    nodes: int
    lease: int
    requested_at: float
    id: str | None = None
    """It is None until Slurm is known to have accepted the job."""
    waits_for: str = ""
    started_at: float | None = None
    hosts: tuple[str, ...] = ()
    released: tuple[int, ...] = ()
    """The nodes that the scheduler has given up. When all are, the job is cancelled."""
    missed_at: float | None = None
    ended_at: float | None = None
    problem: str | None = None
    has_completed: bool = False
    """Its pilots ended it, and not Slurm."""


class Allocations:
    def __init__(self, folder: Path, cluster: str, installation: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._cluster = folder, cluster
        self._prefix = f"hybridrun-{installation}-{cluster}-"
        self._lock = threading.Lock()
        self._records = {
            path.stem: codec.decode(path.read_bytes(), Record) for path in folder.glob("*.json")
        }
        self._polled_at, self._changed_at = 0.0, time.time()
        self._outputs: set[Path] = set()

    def submit(
        self, request: LaunchRequest, lease: int, options: list[str], script: str
    ) -> Submitted:
        with self._lock:
            offer, token = request.offers[0], request.token
            if token in self._records:  # The reply to an earlier try may have been lost.
                self._poll()
            else:
                self._put(Record(token, *offer.pool, request.count, lease, time.time()))
            if self._records[token].id is None:
                where = f"--output={self._output(token)}", f"--chdir={self._folder}"
                command = "sbatch", "--parsable", f"--job-name={self._prefix}{token}", *where
                self._changed_at, self._polled_at = time.time(), 0.0
                try:
                    printed = commands.run(*command, *options, script=script)
                except commands.Failed as error:
                    if _NO_ANSWER.search(str(error)):
                        raise
                    self._remove(token)
                    return Submitted(refusal=_refusal(str(error), offer.pool, self._cluster))
                if (number := re.search(r"(?m)^[0-9]{1,20}(?=;|$)", printed)) is None:
                    raise OSError(f"sbatch printed no job's number, but {printed[-200:]!r}")
                self._put(replace(self._records[token], id=number[0]))
            return Submitted(tuple(self._statuses_of(self._records[token])))

    def statuses(self) -> list[InstanceStatus]:
        """Slurm is asked less and less often after a change, and at once when a job has begun."""
        with self._lock:
            now, outputs = time.time(), set(self._folder.glob("*.out"))
            if outputs - self._outputs:
                self._changed_at, self._polled_at = now, 0.0
            self._outputs = outputs
            pause = min(max((now - self._changed_at) / 3, _SHORTEST_POLL), _LONGEST_POLL)
            is_open = any(record.missed_at is None for record in self._records.values())
            if is_open and now >= self._polled_at + pause:
                self._poll()
            return [s for record in self._records.values() for s in self._statuses_of(record)]

    def note_change(self) -> None:
        self._changed_at = time.time()

    def release(self, token: str, node: int) -> None:
        with self._lock:
            record = self._records.get(token)
            if record is None or record.id is None or record.missed_at:
                return
            released = {*record.released, node} if record.hosts else range(record.nodes)
            if len(released) == record.nodes > len(record.released):
                self._cancel(record.id)
            self._put(replace(record, released=tuple(released)))

    def _cancel(self, number: str) -> None:
        commands.run("scancel", "--quiet", number)
        self._changed_at, self._polled_at = time.time(), 0.0

    def _poll(self) -> None:
        ours = [job for job in commands.queue("--me") if job.name.startswith(self._prefix)]
        self._polled_at = now = time.time()
        for record in list(self._records.values()):
            named = (job for job in ours if job.name == self._prefix + record.token)
            job = next((job for job in named if record.id in (None, job.id)), None)
            if record.missed_at is None and (job or record.id):
                self._put(self._as_in_queue(record, job, now))
            elif now > (record.missed_at or record.requested_at) + _REMEMBERED_FOR:
                self._remove(record.token)
        wanted = {record.id for record in self._records.values() if record.missed_at is None}
        for job in ours:  # A request that came late has made it, or an admin has requeued it.
            if job.id not in wanted and job.state in (*_WAITING, "RUNNING"):
                self._cancel(job.id)

    def _as_in_queue(self, record: Record, job: Queued | None, now: float) -> Record:
        if job is None:
            with contextlib.suppress(commands.Failed):  # In case it is only hidden from us.
                commands.run("scancel", "--quiet", record.id or "")
            return replace(record, missed_at=now)
        record = replace(record, id=job.id)
        if job.state in _WAITING and record.started_at is None:
            advice = ", so lower 'max_time'" if _TOO_LONG.search(job.reason) else ""
            return replace(record, waits_for="" if job.reason == "None" else job.reason + advice)
        if job.hosts and not record.hosts:
            hosts = commands.hostnames(job.hosts)
            record = replace(record, hosts=hosts, started_at=job.started_at or now)
            granted = int(job.ends_at - job.started_at) if job.started_at and job.ends_at else 0
            if job.state == "RUNNING" and 0 < granted < record.lease:  # A site may grant less.
                record = replace(record, lease=granted)
        if job.state in _HOLDING:
            return record
        record = replace(record, has_completed=job.state == "COMPLETED")
        problem = self._problem(record, job) if job.state in _FAILED else None
        return replace(
            record, missed_at=now, ended_at=min(job.ends_at or now, now), problem=problem
        )

    def _problem(self, record: Record, job: Queued) -> str:
        output = self._output(record.token)
        said = ""
        with contextlib.suppress(OSError), output.open("rb") as file:
            file.seek(max(0, output.stat().st_size - _TAIL))
            said = " ".join(file.read(_TAIL).decode(errors="replace").split())[-300:]
        return f"Slurm's job {job.id} ended as {job.state}: {said or f'it did not write {output}'}"

    def _statuses_of(self, record: Record) -> list[InstanceStatus]:
        began, is_whole = record.started_at, len(record.released) < record.nodes
        failure = CloudFailure(CloudErrorKind.OTHER, record.problem) if record.problem else None
        was_taken = bool(record.missed_at) and not (failure or record.has_completed)
        return [
            InstanceStatus(
                f"{self._cluster}-{record.id}-{node}",
                record.token,
                record.instance_type,
                record.zone,
                began or record.requested_at,
                address=record.hosts[node] if record.hosts[node:] else None,
                gone=bool(record.missed_at) or (is_whole and node in record.released),
                reclaimed=was_taken and node not in record.released,
                ended_at=record.ended_at,
                pending=began is None,
                lease_until=began and began + record.lease,
                failure=failure,
                waits_for=record.waits_for if began is None else "",
            )
            for node in range(record.nodes if record.id else 0)
        ]

    def _put(self, record: Record) -> None:
        if record != self._records.get(record.token):
            write_atomically(self._folder / f"{record.token}.json", codec.encode(record))
            self._records[record.token] = record

    def _remove(self, token: str) -> None:
        for path in (self._output(token), self._folder / f"{token}.json"):
            path.unlink(missing_ok=True)
        del self._records[token]

    def _output(self, token: str) -> Path:
        return self._folder / f"{token}.out"


def _refusal(said: str, pool: tuple[str, str], cluster: str) -> CloudFailure:
    """Slurm gives no codes, so only its words tell its refusals apart."""
    if re.search("(?i)node (configuration|count)|more processors", said):
        return CloudFailure(CloudErrorKind.CAPACITY, said, (pool,))
    return CloudFailure(CloudErrorKind.ACCOUNT, f"{said}; check slurm.{cluster} in the inventory")

"""A job's files: read here as the user and sent as snapshots, and fetched the same way."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from hybridrun.client.api import TRIES, Client
from hybridrun.config.home import Home
from hybridrun.model.errors import BadInput, Error
from hybridrun.model.spec import JobSpec, Submission
from hybridrun.sync.capture import capture
from hybridrun.sync.ignore import Ignored
from hybridrun.sync.manifest import Entry, Kind
from hybridrun.sync.remote import RemoteStore
from hybridrun.sync.restore import restore
from hybridrun.sync.scan import scan
from hybridrun.sync.store import Store
from hybridrun.wire import codec, replies

T = TypeVar("T")

MAX_CODE_FILES = 200_000
MAX_CODE_BYTES = 10 << 30
MAX_DATA_FILES = 1_000_000

_ACCEPTED = b"HTTP/1.0 200 OK\r\n\r\n"


class _Inputs:
    """A job's files, listed but not yet read."""

    def __init__(self, home: Home, folder: Path, data: dict[str, Path]) -> None:
        ignored = Ignored(folder)
        apart = {home.data, home.config, *(folder / place for place in data)}
        apart_paths = {os.path.relpath(path, folder) for path in apart}
        self.code = _listing(
            folder,
            lambda entry: entry.path in apart_paths or ignored(entry),
            MAX_CODE_FILES,
            MAX_CODE_BYTES,
            "name what the job does not need in .hybridrunignore, and give data with --data",
        )
        self.data = {
            place: _listing(path, lambda _: False, MAX_DATA_FILES, None, "pack them into shards")
            for place, path in data.items()
        }
        self.size = sum(
            each.size for listing in (self.code, *self.data.values()) for each in listing
        )


def submit(client: Client, spec: JobSpec, folder: Path, data: dict[str, Path]) -> replies.JobReply:
    client.call("POST", "/admit", codec.encode(spec))  # Before gigabytes are read in vain.
    inputs = _Inputs(client.home, folder, data)

    def send(store: Store) -> Submission:
        code = capture(folder, inputs.code, store)
        datasets = {place: capture(data[place], inputs.data[place], store) for place in data}
        path = None if spec.image else os.environ.get("PATH")
        return Submission(os.urandom(16).hex(), spec, code, datasets, path, inputs.size)

    job: replies.JobReply = client.call("POST", "/jobs", codec.encode(_with_store(client, send)))
    return job


def dry_run(
    client: Client, spec: JobSpec, folder: Path, data: dict[str, Path]
) -> replies.DryRunReply:
    unsent = Submission("", spec, "", size=_Inputs(client.home, folder, data).size)
    reply: replies.DryRunReply = client.call("POST", "/dry-run", codec.encode(unsent))
    return reply


def fetch(client: Client, job: int, folder: Path) -> list[Entry]:
    """Write a job's outputs and newest checkpoints into a folder. Returns the files."""
    snapshots = client.call("POST", f"/jobs/{job}/results")

    def receive(store: Store) -> list[Entry]:
        layers = [restore(store, snapshot, folder) for snapshot in snapshots]
        newest = {entry.path: entry for layer in layers for entry in layer}
        return [entry for entry in newest.values() if entry.kind is not Kind.FOLDER]

    return _with_store(client, receive)


def _listing(
    folder: Path, skip: Callable[[Entry], bool], most_files: int, most_bytes: int | None, mend: str
) -> list[Entry]:
    entries, size = [], 0
    for entry in scan(folder, skip):
        entries.append(entry)
        size += entry.size
        if len(entries) > most_files:
            raise BadInput(f"{folder} has over {most_files:,} files to send; {mend}")
        if most_bytes and size > most_bytes:
            raise BadInput(f"{folder} has over {most_bytes >> 30} GiB to send; {mend}")
    return entries


def _with_store(client: Client, work: Callable[[Store], T]) -> T:
    for _ in range(TRIES):
        with contextlib.suppress(ConnectionError), client.connect() as connection:
            connection.sendall(b"CONNECT /store HTTP/1.0\r\n\r\n")
            if connection.recv(len(_ACCEPTED)) == _ACCEPTED:
                return work(RemoteStore(connection))
    raise Error(f"the scheduler keeps failing; see {client.home.scheduler_log}")

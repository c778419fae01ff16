"""The state on disk: one SQLite file, which only the scheduler's loop writes to."""

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from hybridrun.config.home import Home
from hybridrun.model.cloud import Account, Instance, Rental
from hybridrun.model.errors import Error
from hybridrun.model.job import Job
from hybridrun.model.machine import Machine
from hybridrun.state.core import Changes, Record, State
from hybridrun.wire import codec

# The format's version is the number of these that have been applied. Never edit one; add one.
MIGRATIONS = (
    """
    CREATE TABLE installation (id TEXT NOT NULL);
    INSERT INTO installation VALUES (lower(hex(randomblob(6))));
    CREATE TABLE records (kind TEXT, key, json TEXT NOT NULL, PRIMARY KEY (kind, key));
    CREATE TABLE events (job INTEGER NOT NULL, at REAL NOT NULL, what TEXT NOT NULL);
    CREATE INDEX events_by_job ON events (job);
    """,
)

_KINDS: dict[type[Record], str] = {
    Job: "job",
    Machine: "machine",
    Rental: "rental",
    Instance: "instance",
    Account: "account",
}


def installation_of(home: Home) -> str:
    """Whether or not a scheduler is running."""
    home.create()
    with contextlib.closing(Database(home.database)) as database:
        return database.installation


def leases_of(home: Home) -> dict[str, float]:
    """The leases on record, by live instance and by rental that is still being launched."""
    with contextlib.closing(Database(home.database)) as database:
        state = database.load()
    return {name: each.lease_until for name, each in (state.launching | state.live).items()}


class Database:
    def __init__(self, path: Path) -> None:
        if not path.exists():  # To close the file would drop other threads' locks on it.
            path.touch(0o600)
        self._db = sqlite3.connect(path)
        try:
            with _alone_in(path.parent):
                self._migrate(path)
        except sqlite3.DatabaseError as error:
            raise Error(f"cannot open {path}: {error}; free some disk, or restore it") from error
        self.installation: str = self._db.execute("SELECT id FROM installation").fetchone()[0]

    def load(self) -> State:
        state = State()
        self._db.execute("BEGIN")  # One view of it all, though a scheduler may be writing.
        for kind, name in _KINDS.items():
            query = "SELECT json FROM records WHERE kind = ? ORDER BY key"
            for (text,) in self._db.execute(query, (name,)):
                state.put(codec.decode(text, kind))
        self._db.rollback()
        state.take_changes()
        return state

    def commit(self, changes: Changes, now: float) -> None:
        records = [
            (_KINDS[kind], key, codec.encode(record).decode())
            for (kind, key), record in changes.records.items()
        ]
        story = [(job, now, what.encode(errors="replace").decode()) for job, what in changes.story]
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", records)
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?)", story)

    def story(self, job: int) -> list[tuple[float, str]]:
        query = "SELECT at, what FROM events WHERE job = ? ORDER BY rowid"
        return self._db.execute(query, (job,)).fetchall()

    def close(self) -> None:
        self._db.close()

    def _migrate(self, path: Path) -> None:
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise Error(f"a newer hybridrun wrote {path}; upgrade this one to use it")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")  # An acknowledged job survives a power cut.
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Or two programs that start together would both apply a migration."""
    with (folder / "migration.lock").open("a") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield

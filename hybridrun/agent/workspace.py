"""The job's own folder: what it starts with, and what the job has added."""

import functools
import re
import shutil
from pathlib import Path

from hybridrun.agent.depot import Depot
from hybridrun.agent.folder import AttemptFolder
from hybridrun.model.errors import Error
from hybridrun.sync.manifest import Entry, Kind, read_manifest
from hybridrun.sync.restore import restore
from hybridrun.sync.scan import scan
from hybridrun.wire.messages import Order

UNFINISHED = (".tmp", ".part", ".partial", ".incomplete")
_NEVER_OUTPUT = ("__pycache__", ".git")


class Workspace:
    def __init__(self, folder: AttemptFolder, order: Order, depot: Depot) -> None:
        self.path = folder.work
        self._folder = folder
        self._order = order
        self._depot = depot
        self._data = order.submission.data
        self._is_unit = matcher(order.submission.spec.checkpoints)
        resumed = (snapshot for each in order.resume for snapshot in each.snapshots)
        self._layers = [order.submission.code, *resumed]

    def fetch(self) -> None:
        for snapshot in (*self._layers, *self._data.values()):
            self._depot.fetch(snapshot)

    def lay_out(self) -> list[Path]:
        """Start afresh. Returns the datasets that the folder now links to."""
        shutil.rmtree(self._folder.job, ignore_errors=True)
        restore(self._depot.cache, self._order.submission.code, self.path)
        for checkpoint in self._order.resume:
            shutil.rmtree(self.path / checkpoint.path, ignore_errors=True)  # One submitted before.
            for snapshot in checkpoint.snapshots:
                restore(self._depot.cache, snapshot, self.path)
        for place in (self._order.submission.spec.checkpoint_folder, *self._data):
            if not (self.path / place).resolve().is_relative_to(self.path.resolve()):
                raise Error(
                    f"{place!r} is a link to outside the job's folder, where nothing would be "
                    "kept; name it in .hybridrunignore"
                )
        (self.path / self._order.submission.spec.checkpoint_folder).mkdir(
            parents=True, exist_ok=True
        )
        library = self._folder.job / "lib" / "hybridrun"  # No __init__, so as to hide no real one.
        library.mkdir(parents=True)
        shutil.copy(Path(__file__).parents[1] / "train.py", library)
        datasets = {place: self._depot.dataset(snapshot) for place, snapshot in self._data.items()}
        for place, dataset in datasets.items():
            (self.path / place).parent.mkdir(parents=True, exist_ok=True)
            (self.path / place).symlink_to(dataset)
        return sorted(set(datasets.values()))

    def units(self) -> dict[str, list[Entry]]:
        """The matches of the checkpoint patterns that the job has written to."""
        units = self._survey()[0]
        return {
            path: entries
            for path, entries in units.items()
            if not path.endswith(UNFINISHED)
            and any(entry.kind is Kind.FILE and self._is_new(entry) for entry in entries)
        }

    @property
    def resumed(self) -> list[str]:
        return [checkpoint.path for checkpoint in self._order.resume]

    def was_given(self, path: str) -> bool:
        return path in self._given

    def output(self) -> list[Entry]:
        """All else that the job has written."""
        made_for_it = self._order.submission.spec.checkpoint_folder
        return [
            entry
            for entry in self._survey()[1]
            if self._is_new(entry) and entry.path != made_for_it
        ]

    def _survey(self) -> tuple[dict[str, list[Entry]], list[Entry]]:
        units: dict[str, list[Entry]] = {}
        rest = []
        unit = None
        for entry in scan(self.path, self._is_left_out):
            if unit and entry.path.startswith(unit + "/"):
                units[unit].append(entry)
            elif entry.kind is not Kind.LINK and self._is_unit.fullmatch(entry.path):
                unit = entry.path
                units[unit] = [entry]
            else:
                rest.append(entry)
        return units, rest

    def _is_left_out(self, entry: Entry) -> bool:
        if entry.path in self._data:
            return True
        return entry.kind is Kind.FOLDER and (
            entry.path.rpartition("/")[2] in _NEVER_OUTPUT
            or (self.path / entry.path / "pyvenv.cfg").exists()
        )

    def _is_new(self, entry: Entry) -> bool:
        given = self._given.get(entry.path)
        return given is None or given._replace(mode=entry.mode, spans=()) != entry

    @functools.cached_property
    def _given(self) -> dict[str, Entry]:
        manifests = (read_manifest(self._depot.cache, snapshot) for snapshot in self._layers)
        return {entry.path: entry for manifest in manifests for entry in manifest}


def matcher(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """As in a shell: `*` and `?` stay within a name, which a leading dot hides from them."""

    def name(pattern: str) -> str:
        if pattern == "**":
            return "(?:[^/]+/)*"
        body = re.escape(pattern).replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
        return ("" if pattern.startswith(".") else r"(?!\.)") + body + "/"

    paths = (re.sub(r"(^|/)\*\*$", r"\1*", pattern).split("/") for pattern in patterns)
    return re.compile("|".join("".join(map(name, path))[:-1] for path in paths) or "(?!)")

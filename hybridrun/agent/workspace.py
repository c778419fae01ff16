"""What a job has added to its folder."""

import functools
from collections.abc import Sequence

from hybridrun.agent import inputs
from hybridrun.agent.folder import AttemptFolder
from hybridrun.agent.formats import UNFINISHED
from hybridrun.sync.manifest import Entry, Kind, read_manifest
from hybridrun.sync.patterns import included, matcher
from hybridrun.sync.scan import scan
from hybridrun.sync.source import FolderSource
from hybridrun.sync.store import Store
from hybridrun.wire.messages import Order

_NEVER_OUTPUT = ("__pycache__", ".git")


class Workspace:
    def __init__(self, folder: AttemptFolder, order: Order, store: Store) -> None:
        self.path = folder.work
        self._order = order
        self._store = store
        self._is_unit = matcher(order.submission.spec.checkpoints)

    def units(self) -> dict[str, list[Entry]]:
        """The matches of the checkpoint patterns that the job has written to."""
        units = self._survey()[0]
        return {
            path: entries
            for path, entries in units.items()
            if not path.endswith(UNFINISHED)
            and any(entry.kind is Kind.FILE and self._is_new(entry) for entry in entries)
        }

    def own(self, entries: list[Entry]) -> list[Entry]:
        """This node's part. Each was given all shards, and its copy of another's is now stale."""
        first = self._order.node_rank == 0
        return [each for each in entries if first or each.kind is Kind.FOLDER or self._is_new(each)]

    @functools.cached_property
    def given_units(self) -> dict[str, list[Entry]]:
        """The checkpoints that it resumed from, where they show what this node's should hold."""
        alone = len(self._order.addresses) <= 1
        whole = (each for each in self._order.resume if alone and len(each.snapshots) == 1)
        return {each.path: read_manifest(self._store, each.snapshots[0]) for each in whole}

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
        if entry.path in self._order.data:
            return True
        return entry.kind is Kind.FOLDER and (
            entry.path.rpartition("/")[2] in _NEVER_OUTPUT
            or (self.path / entry.path / "pyvenv.cfg").exists()
        )

    def _is_new(self, entry: Entry) -> bool:
        given = self._given.get(entry.path)
        return given is None or given._replace(mode=entry.mode)[:6] != entry[:6]

    @functools.cached_property
    def _given(self) -> dict[str, Entry]:
        manifests = (read_manifest(self._store, each) for each in inputs.layers(self._order))
        return {entry.path: entry for manifest in manifests for entry in manifest}


class LiveOutput(FolderSource):
    def __init__(self, workspace: Workspace, include: Sequence[str]) -> None:
        super().__init__(workspace.path, guarded=True)
        self._workspace = workspace
        self._include = include

    def entries(self) -> list[Entry]:
        return included(self._workspace.output(), self._include)

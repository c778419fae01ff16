"""Splitting what a job has made into the layers of a resume point."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from hybridrun.agent.folder import bulk, formats, names
from hybridrun.agent.folder.bulk import Tree
from hybridrun.agent.folder.catalog import Catalog, CheckpointFile, Use
from hybridrun.agent.folder.changes import FolderChanges
from hybridrun.agent.folder.offering import newest_units, to_offer
from hybridrun.agent.folder.old import old_files
from hybridrun.agent.folder.saves import Selection
from hybridrun.agent.folder.start import is_same_version
from hybridrun.model.folder import WHOLE_FOLDER, Role
from hybridrun.model.naming import series_of
from hybridrun.sync.manifest import Entry, Kind, parents

_SMALL = 4096
_MOST_READ_IN_A_FOLDER = 200
_MOST_SEARCHED = 64 << 20


@dataclass(frozen=True)
class LayerPlan:
    layers: dict[Role, list[Entry]]
    bulk: list[Tree]
    """The bulk trees that are stored already, or nearly so."""
    deferred: list[Tree]
    """The bulk trees that are uploaded after the resume point."""
    checkpoint_files: frozenset[str]
    """If one of these files changes while it is copied, the resume point is abandoned."""
    details: frozenset[str]
    """The small files in checkpoints' folders, which the job may delete while they are copied."""
    path: str = WHOLE_FOLDER
    offered: CheckpointFile | None = None
    guessed: bool = False


class Layering:
    def __init__(self, changes: FolderChanges, catalog: Catalog, settle: float) -> None:
        self._changes = changes
        self._catalog = catalog
        self._settle = settle

    def plan(
        self, selection: Selection, held_back: Collection[str], stored: Mapping[str, Entry]
    ) -> LayerPlan:
        """A path that is held back keeps its version in `stored`, or else is left out."""
        known = self._catalog.files.values()
        files = [file for file in known if file.path not in held_back or file.path in stored]
        roles, offered, path = self._roles_of_checkpoints(selection.save, files)
        layers: dict[Role, list[Entry]] = defaultdict(list)
        for entry in self._changes.own.values():
            if entry.path in held_back:
                if entry.path in stored:
                    layers[roles.get(entry.path, Role.FILES)].append(stored[entry.path])
            elif entry.kind is not Kind.FOLDER or self._stands_alone(entry):
                layers[roles.get(entry.path, Role.FILES)].append(entry)
        ready, deferred, rest = self._split_off_bulk(layers[Role.FILES], selection, stored)
        layers[Role.FILES] = rest + self._changes.deletions()
        essential = frozenset(file.path for file in files if file.use in (Use.STATE, Use.POINTER))
        details = frozenset(f.path for f in files if f.use is Use.DETAIL and f.unit != f.path)
        group = [file for file in files if offered and file.group == offered.group]
        all_guessed = all(file.guessed for file in group if file.use is Use.STATE)
        guessed = bool(group and offered and offered.guessed and all_guessed)
        return LayerPlan(layers, ready, deferred, essential, details, path, offered, guessed)

    def is_unfinished_folder(self, entry: Entry) -> bool:
        """Tell whether this is the empty folder of a save, which would pass for the newest."""
        is_empty = entry.kind is Kind.FOLDER and not self._changes.index.children(entry.path)
        return is_empty and self._catalog.is_save_folder(entry.path)

    def _stands_alone(self, folder: Entry) -> bool:
        """Tell whether a folder needs an entry. Others come along with their files' layers."""
        return not (self._changes.index.children(folder.path) or self.is_unfinished_folder(folder))

    def _roles_of_checkpoints(
        self, save: list[CheckpointFile], files: list[CheckpointFile]
    ) -> tuple[dict[str, Role], CheckpointFile | None, str]:
        """Return the role of each checkpoint path, the file to offer, and the path to name."""
        newest = newest_units(files)
        roles = {file.path: Role.NEWEST if file.unit in newest else Role.EARLIER for file in files}
        if not save:
            return roles, None, WHOLE_FOLDER
        group = [file for file in files if file.group == save[0].group and file.unit in newest]
        offered = to_offer(save, group)
        fresh = (file for file in save if file.unit in newest or file.overwrites)
        units = {offered.unit} | {f.unit for f in fresh if offered.is_best or not f.is_best}
        in_save = [file.path for file in files if file.unit in units]
        path = self._loadable_path(offered, files)
        if path != offered.unit and path == offered.folder:
            in_save += (e.path for e in self._own_files_in(path) if not names.is_log(e.path))
        roles |= dict.fromkeys(in_save, Role.SAVE)
        for named in self._pointers_and_targets(files, units):
            if roles.get(named) is not Role.SAVE:
                roles[named] = Role.NEWEST
        for old in old_files(files, lambda: self._texts(roles)):
            if roles[old] is Role.EARLIER:
                roles[old] = Role.OLD
        return roles, offered, path

    def _loadable_path(self, offered: CheckpointFile, files: list[CheckpointFile]) -> str:
        """No pattern says whether a guessed checkpoint is loaded as a file or as a folder."""
        if not offered.guessed:
            return offered.unit
        siblings = map(posixpath.basename, self._changes.index.children(offered.folder))
        if offered.folder and any(map(formats.is_loaded_as_folder, siblings)):
            return offered.folder
        is_alone = sum(file.unit == offered.unit for file in files) == 1
        return offered.path if is_alone else offered.unit

    def _pointers_and_targets(self, files: list[CheckpointFile], units: set[str]) -> Iterator[str]:
        """Yield the links and small files near the save that name checkpoints, and the targets."""
        members: dict[str, list[str]] = defaultdict(list)
        for file in files:
            if file.use is not Use.POINTER:
                members[file.unit].append(file.path)
        for folder in {"", *(above for unit in units for above in parents(unit))}:
            nearby = self._own_files_in(folder)
            if len(nearby) > _MOST_READ_IN_A_FOLDER:
                nearby = [entry for entry in nearby if names.suggests_pointer(entry.path)]
            for entry in nearby:
                known = self._catalog.files.get(entry.path)
                if (known and known.use is not Use.POINTER) or not _could_point(entry):
                    continue
                text = entry.target or self._read(entry, _SMALL).decode(errors="replace")
                words = names.words_in(text)
                if targets := [unit for unit in members if names.is_named(unit, words)]:
                    yield entry.path
                    yield from (path for unit in targets for path in members[unit])

    def _texts(self, roles: Mapping[str, Role]) -> Iterator[bytes]:
        """Yield all that could name a checkpoint: links, text files, and the save's metadata."""
        own = self._changes.own.values()
        counts = Counter(series_of(posixpath.dirname(entry.path)) for entry in own)
        for entry in own:
            role = roles.get(entry.path)
            is_dataset = counts[series_of(posixpath.dirname(entry.path))] > bulk.BULK_FILES
            if entry.kind is Kind.LINK:
                yield entry.target.encode(errors="surrogateescape")
            elif entry.size and role is not Role.EARLIER and (role or not is_dataset):
                yield self._read(entry, _MOST_SEARCHED)

    def _split_off_bulk(
        self, entries: list[Entry], selection: Selection, stored: Mapping[str, Entry]
    ) -> tuple[list[Tree], list[Tree], list[Entry]]:
        """Return the trees that are stored, those that are deferred, and the other entries."""
        if not bulk.is_large(entries):
            return [], [], entries
        changed_at = self._changes.changed_at
        times = (changed_at[file.path] for file in selection.save if file.path in changed_at)
        written_at = min(times, default=max(changed_at.values(), default=0))
        since = min(written_at, selection.began_at) - self._settle
        with_the_save = (path for path, at in changed_at.items() if at > since)
        trees, rest = bulk.split_off(entries, [*with_the_save, *self._catalog.files])
        ready, deferred = [], []
        for tree in trees:
            unsent = [e for e in tree.entries if not is_same_version(stored.get(e.path), e)]
            if bulk.is_large(unsent):
                markers = bulk.markers_of(tree, rest, changed_at, max(self._settle, 2))
                deferred.append(Tree(tree.path, tree.entries + markers))
                rest = list(set(rest).difference(markers))
            else:
                ready.append(tree)
        return ready, deferred, rest

    def _own_files_in(self, folder: str) -> list[Entry]:
        entries = map(self._changes.own.get, self._changes.index.children(folder))
        return [entry for entry in entries if entry and entry.kind is not Kind.FOLDER]

    def _read(self, entry: Entry, most: int) -> bytes:
        return formats.searchable(self._changes.root / entry.path, most)


def _could_point(entry: Entry) -> bool:
    if entry.kind is Kind.LINK:
        return True
    return 0 < entry.size <= _SMALL and not names.is_log(entry.path)

"""Gathering what `get` fetches into one snapshot of the scheduler's store."""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Sequence

from hybridrun.model.errors import BadInput, Error
from hybridrun.model.job import Job
from hybridrun.model.machine import LOCAL
from hybridrun.model.report import Phase
from hybridrun.scheduler.links import Links
from hybridrun.scheduler.loop import Loop
from hybridrun.scheduler.stores import Stores
from hybridrun.state.events import LeftTheCloud
from hybridrun.sync.manifest import (
    Entry,
    Kind,
    object_sizes,
    overlaid,
    read_manifest,
    write_manifest,
)
from hybridrun.sync.meter import Meter
from hybridrun.sync.patterns import included
from hybridrun.sync.push import push
from hybridrun.sync.store import Missing
from hybridrun.sync.transfer import copy_objects
from hybridrun.wire.messages import OpenOutput, attempt_name

_MAX_NAME = 255


class Results:
    def __init__(self, loop: Loop, stores: Stores, links: Links) -> None:
        self._loop = loop
        self._stores = stores
        self._links = links

    def gather(self, job: Job, include: Sequence[str]) -> tuple[str, str]:
        """The snapshot, and what it lacks. Only what is included leaves the cloud."""
        if job.expired:
            raise BadInput(f"the files of job {job.id} have expired, or were removed")
        home, results = self._stores.home, job.results
        with home.writing():
            if not include:
                self._stores.bring_home(job, [each.snapshot for each in results])
            layers = [
                (each.output_of, included(self._manifest(each.snapshot), include))
                for each in results
            ]
            live, lacks = self._live(job, include)
            layers += [(len(job.attempts), layer) for layer in live]
            entries = overlaid([_rewritten(layers), *(layer for _, layer in layers)])
            if home.missing(object_sizes(entries)):
                copy_objects(entries, self._stores.bucket, home, meter := Meter())
                self._loop.post(LeftTheCloud(meter.moved))
            return write_manifest(home, entries), lacks

    def _manifest(self, snapshot: str) -> list[Entry]:
        with contextlib.suppress(Missing):
            return read_manifest(self._stores.home, snapshot)
        return read_manifest(self._stores.bucket, snapshot)

    def _live(self, job: Job, include: Sequence[str]) -> tuple[list[list[Entry]], str]:
        """What a running attempt has written so far, apart from checkpoints that may be torn."""
        attempt, layers, lacks, meter = job.attempt, [], "", Meter()
        for node in reversed(attempt.nodes) if attempt else ():
            if attempt and node.report and node.report.phase in (Phase.RUNNING, Phase.STOPPING):
                request = OpenOutput(attempt_name(job.id, attempt.number), tuple(include))
                try:
                    with self._links[node.machine].source(request, f"job {job.id}") as source:
                        layers.append(push(source, self._stores.home, meter=meter).entries)
                except (OSError, Error) as error:
                    lacks = f"its outputs on {node.machine} could not be read: {error}"
        if attempt and attempt.site != LOCAL:
            self._loop.post(LeftTheCloud(meter.read))
        return layers, lacks


def _rewritten(layers: list[tuple[int | None, list[Entry]]]) -> list[Entry]:
    """Outputs that a later attempt began again, such as logs, under names of their own."""
    versions: dict[str, dict[int, Entry]] = defaultdict(dict)
    for attempt, entries in layers:
        for entry in entries:
            if attempt and entry.kind is Kind.FILE:
                versions[entry.path][attempt] = entry
    renamed = [
        entry._replace(path=f"{path}~attempt-{attempt}")
        for path, written in versions.items()
        for (attempt, entry), (_, later) in itertools.pairwise(written.items())
        if entry.size and (entry.digest or entry.spans) != (later.digest or later.spans)
    ]
    return [each for each in renamed if len(os.fsencode(os.path.basename(each.path))) <= _MAX_NAME]

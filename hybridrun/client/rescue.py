"""A job's results from the bucket alone, by what its instances left there."""

from itertools import groupby

from hybridrun.model.errors import BadInput
from hybridrun.model.job import Attempt, Checkpoint, Node
from hybridrun.model.report import series_of
from hybridrun.model.units import format_time
from hybridrun.state import checkpoints
from hybridrun.sync.manifest import Entry, overlaid, read_manifest
from hybridrun.sync.store import OwnStore
from hybridrun.sync.transfer import has
from hybridrun.wire import codec
from hybridrun.wire.messages import REMAINS, Remains
from hybridrun.wire.replies import DataReply

_KEEP_ALL = 1000


def jobs(store: OwnStore) -> list[DataReply]:
    listed = sorted(store.listing(REMAINS), key=lambda each: each.written_at)
    last = {node[0]: each.written_at for each in listed if (node := Remains.node_of(each.key))}
    return [
        DataReply(
            name=f"job-{job}",
            kind="job",
            files=None,
            size_bytes=None,
            user=None,
            written_at=format_time(written_at),
            snapshot=None,
            detail="what it saved on instances",
        )
        for job, written_at in sorted(last.items())
    ]


def results(store: OwnStore, job: int) -> list[Entry]:
    """Its outputs and newest whole checkpoints, by the scheduler's own rules."""
    keys = (each.key for each in store.listing(f"{REMAINS}{job}."))
    nodes = sorted(filter(None, map(Remains.node_of, keys)))
    if not nodes:
        raise BadInput(
            f"{store} has nothing of job {job}; only a job that ran on an instance leaves its "
            "results there, under s3://BUCKET/hybridrun/INSTALLATION"
        )
    outputs: list[str | None] = []
    saved: tuple[Checkpoint, ...] = ()
    for number, group in groupby(nodes, key=lambda node: node[1]):
        left = [codec.decode(store.get(Remains.key(*node)), Remains) for node in group]
        outputs += (each.report.output for each in reversed(left))
        heard = [Node("", (), report=each.report, secured=each.report) for each in left]
        attempt = Attempt(number, "", (*heard, *[Node("", ())] * (left[0].nodes - len(heard))), 0)
        saved = checkpoints.merged(left[0].resume or saved, attempt, _KEEP_ALL)
    there = (each for each in saved if all(has(store, part) for part in each.snapshots))
    newest = {series_of(each.path): each for each in there}.values()
    snapshots = [*filter(None, outputs), *(part for each in newest for part in each.snapshots)]
    return overlaid(read_manifest(store, snapshot) for snapshot in snapshots)

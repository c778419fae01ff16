"""When the parts that nodes have saved make a whole checkpoint."""

from collections import Counter

from hybridrun.model.job import Attempt, Checkpoint
from hybridrun.model.report import NodeReport, series_of

KEEP_PER_SERIES = 2


def merged(known: tuple[Checkpoint, ...], attempt: Attempt) -> tuple[Checkpoint, ...]:
    """The job's checkpoints, with those that this attempt has completed."""
    reports = [node.secured for node in attempt.nodes if node.secured]
    if len(reports) < len(attempt.nodes):
        return known
    by_path = {checkpoint.path: checkpoint for checkpoint in known}
    for path in {part.path for report in reports for part in report.parts}:
        if whole := _union(path, reports):
            by_path[path] = whole

    seen: Counter[str] = Counter()
    kept = []
    for checkpoint in sorted(by_path.values(), key=_age_order, reverse=True):
        seen[series_of(checkpoint.path)] += 1
        if seen[series_of(checkpoint.path)] <= KEEP_PER_SERIES:
            kept.append(checkpoint)
    return tuple(reversed(kept))


def _union(path: str, reports: list[NodeReport]) -> Checkpoint | None:
    parts = []
    for report in reports:
        own = [part for part in report.parts if part.path == path]
        wrote_its_like = any(series_of(part.path) == series_of(path) for part in report.parts)
        writes_none = report.clean or series_of(path) in map(series_of, report.absent)
        if not (own or (writes_none and not wrote_its_like)):
            return None
        parts += own
    # Where several nodes overwrite one path, their parts could be of different saves.
    ambiguous = len(parts) > 1 and any(part.rewritten for part in parts)
    if ambiguous and not all(report.clean for report in reports):
        return None
    snapshots = tuple(part.snapshot for part in parts)
    size = sum(part.size for part in parts)
    return Checkpoint(path, snapshots, reports[0].attempt, parts[0].written_at, size)


def _age_order(checkpoint: Checkpoint) -> tuple[int, float, int, str]:
    return checkpoint.attempt, checkpoint.written_at, len(checkpoint.path), checkpoint.path

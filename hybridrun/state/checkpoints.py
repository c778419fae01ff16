"""When the parts that nodes have saved make a whole checkpoint, and which one to resume from."""

from collections import Counter

from hybridrun.model.job import Attempt, Checkpoint, Job
from hybridrun.model.records import replace
from hybridrun.model.report import NodeReport, series_of

DOUBTED = "the job failed at once when it resumed from it"


def merged(known: tuple[Checkpoint, ...], attempt: Attempt, keep: int) -> tuple[Checkpoint, ...]:
    """The job's checkpoints, with those that this attempt has completed."""
    reports = [node.secured for node in attempt.nodes if node.secured]
    if len(reports) < len(attempt.nodes) or not any(report.parts for report in reports):
        return known
    versions = {_version(checkpoint): checkpoint for checkpoint in known}
    for path in {part.path for report in reports for part in report.parts}:
        if isinstance(whole := _union(path, reports), Checkpoint):
            versions[_version(whole)] = whole

    seen: Counter[tuple[str, bool]] = Counter()
    kept = []
    for checkpoint in sorted(versions.values(), key=_age_order, reverse=True):
        seen[kind := (series_of(checkpoint.path), bool(checkpoint.set_aside))] += 1
        if seen[kind] <= keep:
            kept.append(checkpoint)
    return tuple(reversed(kept))


def why_not_whole(attempt: Attempt, since: float) -> str:
    """About the newest part, if it was written before `since`."""
    reports = [node.secured for node in attempt.nodes if node.secured]
    parts = [part for report in reports for part in report.parts]
    newest = max(parts, key=lambda part: part.written_at, default=None)
    if newest is None or len(reports) < len(attempt.nodes):
        return ""
    overdue = max(attempt.saved_at or 0, attempt.running_since or 0) < since
    why = _union(newest.path, reports)
    return f"{newest.path} is skipped: {why}" if overdue and isinstance(why, str) else ""


def labels(job: Job) -> dict[str, Checkpoint]:
    """Oldest first. Earlier versions of a path that is overwritten are PATH~1, PATH~2 and so on."""
    later = Counter(each.path for each in job.checkpoints)
    found = {}
    for each in job.checkpoints:
        later[each.path] -= 1
        found[f"{each.path}~{later[each.path]}" if later[each.path] else each.path] = each
    return found


def go_back(job: Job, chosen: Checkpoint, why: str) -> Job:
    """Set aside what came after this checkpoint, but not what other series saved along with it."""
    after = job.checkpoints[job.checkpoints.index(chosen) + 1 :]
    successor = next((c for c in after if series_of(c.path) == series_of(chosen.path)), None)
    limit = (chosen.written_at + successor.written_at) / 2 if successor else float("inf")

    def judged(each: Checkpoint) -> Checkpoint:
        later = each in after and (each.attempt > chosen.attempt or each.written_at >= limit)
        if later:
            return replace(each, set_aside=each.set_aside or why)
        return replace(each, set_aside="") if each == chosen or each.set_aside == why else each

    return replace(job, checkpoints=tuple(map(judged, job.checkpoints)))


def before(job: Job, checkpoint: Checkpoint) -> Checkpoint | None:
    earlier = (
        each
        for each in reversed(job.checkpoints)
        if series_of(each.path) == series_of(checkpoint.path) and not each.set_aside
        if _age_order(each) < _age_order(checkpoint)
    )
    return next(earlier, None)


def without_doubt(job: Job) -> Job:
    cleared = (replace(c, set_aside="") if c.set_aside == DOUBTED else c for c in job.checkpoints)
    return replace(job, checkpoints=tuple(cleared))


def _version(checkpoint: Checkpoint) -> tuple[str, float]:
    """A numbered path that is saved again is the same checkpoint, completed or redone."""
    numbered = series_of(checkpoint.path) != checkpoint.path
    return checkpoint.path, 0 if numbered else checkpoint.written_at


def _union(path: str, reports: list[NodeReport]) -> Checkpoint | str:
    """Or why there is none."""
    parts = []
    for rank, report in enumerate(reports):
        own = [part for part in report.parts if part.path == path]
        wrote_its_like = any(series_of(part.path) == series_of(path) for part in report.parts)
        writes_none = report.clean or series_of(path) in map(series_of, report.absent)
        if not (own or (writes_none and not wrote_its_like)):
            return f"node {rank} has not sent its part"
        parts += own
    # Where several nodes overwrite one path, their parts could be of different saves.
    ambiguous = len(parts) > 1 and any(part.rewritten for part in parts)
    if ambiguous and not all(report.clean for report in reports):
        return "several nodes overwrite it, and could be at different saves; number each save"
    snapshots = tuple(part.snapshot for part in parts)
    size = sum(part.size for part in parts)
    return Checkpoint(
        path, snapshots, reports[0].attempt, parts[0].written_at, size, marked=parts[0].marked
    )


def _age_order(checkpoint: Checkpoint) -> tuple[int, float, int, str]:
    return checkpoint.attempt, checkpoint.written_at, len(checkpoint.path), checkpoint.path

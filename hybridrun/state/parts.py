"""Joining what the nodes of an attempt have saved into resume points, and into its final folder."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

from hybridrun.model.folder import CHECKPOINT_ROLES, Layer, ResumePoint, Role
from hybridrun.model.job import Attempt
from hybridrun.model.naming import numbers_of, without_digits
from hybridrun.model.report import NodeReport, Part, Phase

_SAME_MOMENT, _SAME_MOMENT_AND_COUNT = 0.1, 0.5
"""Parts of one save are written within this share of the time between two saves.

More is allowed if the nodes have counted as many saves. That alone proves nothing, because a node
misses a save when its agent is down or its store fails.
"""
_LEAST_FIRST_INTERVAL = 10.0


def newest_point(attempt: Attempt) -> ResumePoint | None:
    """Return the newest save of which every node's share is safe."""
    return next((point for point in _unions(attempt) if isinstance(point, ResumePoint)), None)


def why_not_whole(attempt: Attempt, since: float) -> str:
    """Say why the newest save is no resume point, if there has been none since that time."""
    newest = next(_unions(attempt), None)
    overdue = max(attempt.saved_at or 0, attempt.running_since or 0) < since
    return newest if overdue and isinstance(newest, str) else ""


def questions(attempt: Attempt, rank: int) -> tuple[str, ...]:
    """Return the saves for which this node is asked to send its share."""
    reports = [node.report for node in attempt.nodes]
    leader = _leader(reports)
    leading = reports[leader]
    if leading is None or leader == rank:
        return ()
    return tuple(part.question for part in leading.parts if part.sequence)


def final_folder(attempt: Attempt, known: Collection[str]) -> tuple[Layer, ...]:
    """Return all that the nodes left. `known` are the snapshots of the job's resume points."""
    layers: list[Layer] = []
    for rank, node in enumerate(attempt.nodes):
        report = node.secured
        last = report.parts[-1] if report and report.parts else None
        for layer in _layers(attempt, rank, last):
            never_whole = last and layer.role in CHECKPOINT_ROLES and layer.snapshot not in known
            layers.append(replace(layer, role=Role.UNFINISHED) if never_whole else layer)
        if report and report.output:
            size = report.output_size
            layers.append(Layer(Role.OUTPUT, report.output, size, attempt.number, rank))
        if report and report.unfinished:
            layers.append(report.unfinished)
    return tuple(layers)


def _unions(attempt: Attempt) -> Iterator[ResumePoint | str]:
    """Yield, newest first, each save as a resume point or as the reason that it is none."""
    reports = [node.secured for node in attempt.nodes if node.secured]
    if len(reports) < len(attempt.nodes):
        return
    leader = _leader(reports)
    for save in reversed(reports[leader].parts):
        yield _union(attempt, reports, leader, save)


def _leader(reports: list[NodeReport] | list[NodeReport | None]) -> int:
    """Return the rank of the node whose saves the others' are matched with."""

    def credibility(rank: int) -> tuple[bool, ...]:
        report = reports[rank]
        last = report.parts[-1] if report and report.parts else None
        return (True, not last.guessed, last.marked) if last and last.sequence else (False,)

    return max(range(len(reports)), key=credibility)


def _union(
    attempt: Attempt, reports: list[NodeReport], leader: int, save: Part
) -> ResumePoint | str:
    all_clean = all(map(_has_sent_everything, reports))
    layers: list[Layer] = []
    shares: list[Part] = []
    size = 0
    for rank, report in enumerate(reports):
        alike = _alike(save, report)
        if rank == leader:
            share: Part | None = save
        elif alike:
            is_final = all_clean and save is reports[leader].parts[-1]
            interval = _interval(attempt, _alike(save, reports[leader]), alike)
            share = _same_save(save, alike, interval, is_final, max(attempt.gpus, len(reports)))
            if share is None:
                return f"{save.path} is skipped: node {rank} has not sent its part of this save"
        elif _has_answered(save, report):
            share = report.parts[-1] if report.parts else None
        else:
            return f"{save.path} is skipped: node {rank} has not sent its part"
        has_saved = share is not None and bool(share.sequence) == bool(save.sequence)
        for layer in _layers(attempt, rank, share):
            is_stale = layer.role is Role.SAVE and not has_saved
            layers.append(replace(layer, role=Role.NEWEST) if is_stale else layer)
        if share:
            shares.append(share)
            size += share.size if has_saved else 0
    return ResumePoint(
        save.path,
        tuple(layers),
        attempt.number,
        save.sequence,
        save.written_at,
        size,
        guessed=save.guessed,
        rotates=any(share.rotates for share in shares),
        missing=tuple(dict.fromkeys(path for share in shares for path in share.missing)),
        root=reports[0].root,
    )


def _alike(save: Part, report: NodeReport) -> list[Part]:
    """Return the node's saves that are named like this one, as the shards of a checkpoint are."""
    name = without_digits(save.path)
    saves = (part for part in report.parts if part.sequence and save.sequence)
    return [part for part in saves if without_digits(part.path) == name]


def _same_save(
    save: Part, alike: list[Part], interval: float, is_final: bool, ranks: int
) -> Part | None:
    """Find a node's part of this save. Names tell, unless they are reused or hold a rank."""
    for part in reversed(alike):
        pairs = list(zip(numbers_of(part.path), numbers_of(save.path), strict=False))
        differing = [number for pair in pairs if pair[0] != pair[1] for number in pair]
        if pairs and not (differing or part.rewritten or save.rewritten):
            return part
        share = _SAME_MOMENT_AND_COUNT if part.sequence == save.sequence else _SAME_MOMENT
        at_once = abs(_time_of(part) - _time_of(save)) <= share * interval
        in_step = at_once or (is_final and part is alike[-1])
        if in_step and all(number < ranks for number in differing):
            return part
    return None


def _interval(attempt: Attempt, *nodes_saves: list[Part]) -> float:
    """Return the shortest time between two saves of any node, or until its only save."""
    began, gaps = attempt.running_since or attempt.started_at, list[float]()
    for times in (list(map(_time_of, saves)) for saves in nodes_saves):
        between = [abs(later - earlier) for earlier, later in itertools.pairwise(times)]
        gaps += between or [max(_LEAST_FIRST_INTERVAL, times[0] - began)]
    return min(gaps)


def _time_of(part: Part) -> float:
    return part.modified_at or part.written_at


def _has_answered(save: Part, report: NodeReport) -> bool:
    """A node that saves nothing need only have said so once."""
    if not save.sequence:
        return bool(report.parts)
    saves_too = any(part.sequence for part in report.parts)
    has_said_so = save.question in report.absent or bool(report.absent and not saves_too)
    return has_said_so or _has_sent_everything(report)


def _has_sent_everything(report: NodeReport) -> bool:
    """A node is clean as soon as its ranks have exited, and only then stores their last save."""
    return report.clean and report.phase is Phase.ENDED and not report.lost


def _layers(attempt: Attempt, rank: int, part: Part | None) -> tuple[Layer, ...]:
    """The first node answers for the files that every node was given."""
    if part is None:
        return tuple(replace(layer, inherited=True) for layer in attempt.resume if rank == 0)
    if not part.snapshot:
        return part.layers
    return *part.layers, Layer(Role.SAVE, part.snapshot, part.size, attempt.number, rank)

"""Attempts that will not end by themselves: a machine is silent, or a rank never came."""

from hybridrun.model.job import Job
from hybridrun.policy.plan import Plan
from hybridrun.state.actions import AbandonNode, BlameRank
from hybridrun.state.core import State


def abandon_silent_nodes(state: State, plan: Plan) -> None:
    """Unreachable is not dead, so a job that may be running is given up only after a while.

    A silent instance needs no such guess: it looks after its job, and its lease ends it.
    """
    fault_is_ours = state.all_silent()
    for name, nodes in state.hosted.items():
        machine = state.machines[name]
        if machine.silent_since is None:
            continue
        deadline = machine.silent_since + state.inventory.timeouts.unreachable
        for job in (state.jobs[job_id] for job_id in nodes):
            if _cannot_have_started(job) and machine.problem:
                plan.actions.append(AbandonNode(job.id, name))
                return  # That ends the attempt, and so changes what other machines host.
            may_give_up = name not in state.instances and (job.cancelled or not fault_is_ours)
            if may_give_up and plan.due(deadline):
                plan.actions.append(AbandonNode(job.id, name))


def blame_absent_ranks(state: State, plan: Plan) -> None:
    for job in (state.jobs[job_id] for job_id in state.active):
        attempt = job.attempts[-1]
        if attempt.stop or attempt.joining_since is None:
            continue
        joined = {rank for report in attempt.reports for rank in report.joined}
        absent = set(range(job.spec.nodes * job.spec.ranks_per_node)) - joined
        silences = [state.machines[node.machine].silent_since for node in attempt.nodes]
        if not absent or any(silences):  # A rank that we cannot see may well have joined.
            continue
        if plan.due(attempt.joining_since + state.inventory.timeouts.join):
            plan.actions.append(BlameRank(job.id, min(absent)))


def _cannot_have_started(job: Job) -> bool:
    return not job.attempts[-1].delivered

"""`apply`, which is the only way in which the state changes."""

from hybridrun.state import (
    actions,
    attempts,
    availability,
    endings,
    events,
    gpu_health,
    instances,
    jobs,
    machines,
    pauses,
    retention,
    storage,
)
from hybridrun.state.core import State


def apply(state: State, event: events.Event | actions.Action, now: float) -> None:
    """Events may come late or twice, and one that no longer applies changes nothing."""
    match event:
        case events.SchedulerWoke(utc_offset, restarted):
            state.awake_since, state.utc_offset = now, utc_offset
            machines.restart_silences(state, now, reconnecting=restarted)
            machines.follow_clock(state, now)
            instances.note_quiet(state, now)
        case events.InventoryRead(inventory):
            machines.adopt_inventory(state, inventory, now)
        case events.MachineAnswered(machine, hardware):
            machines.answered(state, machine, hardware, now)
        case events.MachineFellSilent(machine, problem, lacks_python):
            machines.fell_silent(state, machine, problem, lacks_python, now)
        case events.MachineHeld(machine, claim):
            availability.hold(state, machine, claim, now)
        case events.MachineReleased(machine, holder, gpus):
            availability.release(state, machine, holder, gpus, now)
        case events.MachineDrained(machine, user):
            availability.drain(state, machine, user, now)
        case events.MachineRestored(machine, gpus):
            gpu_health.restore(state, machine, gpus, now)
        case actions.ReviewMachine(machine):
            availability.review(state, state.machines[machine], now)

        case events.JobSubmitted(user, submission, by_admin):
            jobs.submit(state, user, submission, by_admin, now)
        case events.PriorityGiven(job, priority, by_admin):
            jobs.prioritise(state, job, priority, by_admin)
        case events.CancelRequested(job, asker):
            jobs.cancel(state, job, asker, now)
        case events.JobEntered(job, user, how):
            state.tell(job, f"entered by {user}, {how}")
        case events.BurstRequested(job):
            jobs.burst_now(state, job)
        case events.ResumeRequested(job, submission, checkpoint, by_admin):
            jobs.resume(state, job, submission, checkpoint, by_admin, now)
        case actions.UploadInputs(job, store):
            jobs.want_upload(state, job, store)
        case events.InputsUploaded(job, store, supplies):
            jobs.uploaded(state, job, store, supplies)
        case events.InputsDamaged(job, problem, snapshot):
            jobs.inputs_damaged(state, job, problem, snapshot, now)
        case events.DataMeasured(key, measure):
            state.measures[key] = measure
        case events.TransferAdvanced(job, progress, moved):
            attempts.advanced(state, job, progress, moved, now)
        case events.TransferFailed(job, problem):
            jobs.transfer_failed(state, job, problem)

        case actions.Forecast(job, bursts_at, expected_end):
            jobs.forecast(state, job, bursts_at, expected_end)
        case actions.StartAttempt():
            attempts.start(state, event, now)
        case actions.Move():
            attempts.move(state, event, now)
        case actions.PauseAttempt(job, kind, reason):
            pauses.ask(state, job, kind, reason, now)
        case actions.ContinueAttempt(job):
            pauses.end(state, job)
        case events.PauseRequested(job, user):
            pauses.ask_by_hand(state, job, user, now)
        case events.ContinueRequested(job, user):
            pauses.end_by_hand(state, job, user)
        case actions.TimeOut(job):
            attempts.time_out(state, job, now)
        case actions.Stall(job, evidence):
            attempts.stall(state, job, evidence, now)
        case events.ImagePinned(job, image):
            attempts.pin(state, job, image, now)
        case events.ImageRebuilt(job):
            state.tell(job, "no copy of its image was within reach, so it was built again")
        case events.InputsDelivered(job, number, supplies):
            attempts.delivered(state, job, number, supplies, now)
        case events.NodeReported(machine, report):
            attempts.reported(state, machine, report, now)
        case events.ResultsSecured(machine, report):
            attempts.secured(state, machine, report, now)
        case events.ResultsDamaged(machine, report, problem):
            attempts.damaged(state, machine, report, problem, now)
        case events.ResultsAbandoned(machine, job, problem):
            attempts.lose_node(state, job, machine, now, problem)
        case events.SavedReportRead(machine, job, last_report):
            if last_report:
                attempts.reported(state, machine, last_report, now)
            attempts.lose_node(state, job, machine, now)
        case actions.AbandonNode(job, machine):
            attempts.lose_node(state, job, machine, now)
        case actions.BlameRank(job, rank):
            attempts.blame(state, job, rank, now)

        case events.OffersListed(site, offers):
            state.cloud.offers[site] = offers
        case actions.Rent(job=job, remark=remark):
            instances.request(state, event, now)
            if remark:
                state.tell(job, remark)
        case events.Launched(token, statuses):
            instances.launched(state, token, statuses, now)
        case events.LaunchRefused(token, failures):
            instances.refused(state, token, failures, now)
        case events.LaunchForgotten(token, statuses):
            instances.write_off(state, token, statuses, now)
        case events.CloudCallFailed(site, failure):
            state.cloud.backoffs.add(site, failure, now)
        case events.CloudRechecked():
            machines.reconsider_cloud(state)
        case events.InstancePriced(instance, quotes, until):
            instances.priced(state, instance, quotes, until)
        case events.InstancesListed(site, statuses, providers_time):
            instances.listed(state, site, statuses, providers_time, now)
        case actions.ExtendLease(instance, until):
            instances.extend(state, instance, until)
        case events.LeaseExtended(instance, until):
            instances.extended(state, instance, until)
        case actions.BarType(job, instance_type):
            jobs.bar_type(state, job, instance_type)
        case events.ReleaseRequested(job):
            endings.release_idle_instances(state, job, "its job needs it no longer", now)
        case actions.Release(instance, reason):
            instances.release(state, instance, reason, now)

        case events.StoreMeasured(store, found_at, size):
            storage.measured(state, store, found_at, size, now)
        case events.BroughtHome(job, snapshot):
            storage.brought_home(state, job, snapshot)
        case events.Downloaded(size, prices):
            storage.charge_download(state, size, prices, now)
        case events.ResultsCollected(job, count):
            retention.collected(state, job, count)
        case events.RemovalRequested(job):
            retention.remove(state, job)
        case events.PruningRequested(job):
            retention.prune(state, job)
        case events.ExpiryDue(due):
            retention.expire(state, due, now)

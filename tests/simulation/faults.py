"""The faults. Each returns what it did, or None if it found nothing to strike."""

from functools import partial

from hybridrun.model.job import JobState
from hybridrun.model.spec import Market
from hybridrun.policy import pausing
from hybridrun.state import events, retention
from hybridrun.wire.messages import SAVED_REPORTS
from hybridrun.wire.upgrade import decode_saved_report


class Faults:
    def __init__(self, world):
        self._world, self._agenda, self._dice = world, world.agenda, world.agenda.dice
        self._undoings = []
        on_host, on_site, on_scheduler = self._on_host, self._on_site, self._on_scheduler
        self._weighted = {
            "crash the scheduler": (3, self._crash_scheduler),
            "suspend the scheduler": (0.5, self._suspend_scheduler),
            "cut off the scheduler": (0.7, self._cut_off_scheduler),
            "fill the scheduler's disk": (1, partial(on_scheduler, "full disk")),
            "set the scheduler's clock": (1, self._set_schedulers_clock),
            "repeat replies": (1, partial(on_scheduler, "repeated replies")),
            "slow down calls": (1, partial(on_scheduler, "slow calls")),
            "crash an agent": (4, self._crash_agent),
            "drop a connection": (2, partial(self._on_session, "cut")),
            "repeat messages": (1, partial(self._on_session, "repeat")),
            "cut off a machine": (2, self._cut_off_host),
            "cut an instance off its store": (2, partial(on_host, "no bucket", True)),
            "cut the power": (1.5, self._cut_power),
            "fill a disk": (1.5, partial(on_host, "full disk", None)),
            "set a workstation's clock": (1, self._set_workstations_clock),
            "take a GPU by hand": (1.5, self._take_gpu),
            "break a driver": (0.5, partial(on_host, "faulty driver", False)),
            "hang a job": (1.5, self._hang_job),
            "preempt with notice": (4, partial(self._preempt, True)),
            "preempt without notice": (3, partial(self._preempt, False)),
            "lose calls and replies": (2, partial(on_site, "flaky calls")),
            "take a site down": (1, partial(on_site, "outage")),
            "take a store down": (1, partial(on_site, "store outage")),
            "make a store refuse": (0.7, partial(on_site, "store refusal")),
            "raise or lower prices": (1, self._change_prices),
        }
        # Each seed leaves out some kinds, so that the others get deeper into the system.
        self._kinds = [kind for kind in self._weighted if self._dice.random() < 0.75]

    def strike(self):
        """Inject one fault, and return its kind."""
        while True:
            (kind,) = self._dice.choices(self._kinds, [self._weighted[k][0] for k in self._kinds])
            if what := self._weighted[kind][1]():
                self._agenda.note(f"FAULT: {kind} ({what})")
                return kind

    def do_routine_work(self):
        """Do one of the things that are no faults, but may go wrong beside one."""
        self._dice.choice([self._collect_garbage] * 4 + [self._pause_job] * 3 + [self._cancel])()

    def undo_all(self):
        for undo in list(self._undoings):
            self._undo(undo)

    def _for_a_while(self, undo):
        seconds = self._dice.choices([5, 30, 150, 600, 2000], [4, 4, 3, 0.7, 0.15])[0]
        self._undoings.append(undo)
        self._agenda.after(seconds, partial(self._undo, undo))
        return f"for {seconds} s"

    def _undo(self, undo):
        if undo in self._undoings:
            self._undoings.remove(undo)
            undo()

    def _hold(self, conditions, name):
        conditions.begin(name)
        return self._for_a_while(partial(conditions.end, name))

    def _pick(self, candidates):
        candidates = list(candidates)
        return self._dice.choice(candidates) if candidates else None

    def _any_host(self, is_instance=None):
        hosts = (host for host in self._world.hosts.values() if "off" not in host.conditions)
        return self._pick(host for host in hosts if is_instance in (None, bool(host.lease)))

    def _on_scheduler(self, condition):
        return self._hold(self._world.conditions, condition)

    def _on_host(self, condition, is_instance):
        host = self._any_host(is_instance)
        return host and f"{host.name}, {self._hold(host.conditions, condition)}"

    def _on_site(self, condition):
        site = self._pick(self._world.sites.values())
        return f"{site.name}, {self._hold(site.conditions, condition)}"

    def _on_session(self, action):
        host = self._any_host()
        if host and host.agent and host.agent.session:
            getattr(host.agent.session, action)()
            return host.name
        return None

    def _crash_scheduler(self):
        if self._world.scheduler.is_alive:
            self._world.scheduler.doom(self._dice.randrange(30))
            return "soon"
        return None

    def _suspend_scheduler(self):
        scheduler = self._world.scheduler
        if not scheduler.is_alive or scheduler.suspended_until > self._agenda.now:
            return None
        self._cut_sessions(self._world.hosts.values())
        seconds = self._dice.choices([30, 200, 2000], [5, 4, 0.5])[0]
        scheduler.suspended_until = self._agenda.now + seconds
        return f"for {seconds} s"

    def _cut_off_scheduler(self):
        self._cut_sessions(self._world.hosts.values())
        return self._on_scheduler("partition")

    def _set_schedulers_clock(self):
        return self._set_clock(self._world)

    def _set_workstations_clock(self):
        host = self._any_host(is_instance=False)
        return host and f"{host.name}, {self._set_clock(host)}"

    def _set_clock(self, machine):
        def undo():
            machine.clock_error -= error

        error = self._dice.choice([10, 200, 3600, 86400]) * self._dice.choice([-1, 1])
        machine.clock_error += error
        return f"by {error} s, {self._for_a_while(undo)}"

    def _crash_agent(self):
        host = self._any_host()
        if host and host.agent and host.agent.is_alive:
            host.agent.doom(self._dice.randrange(8))
            return f"{host.name}, soon"
        return None

    def _cut_off_host(self):
        if host := self._any_host():
            self._cut_sessions([host])
            return f"{host.name}, {self._hold(host.conditions, 'partition')}"
        return None

    def _cut_sessions(self, hosts):
        for host in hosts:
            if host.agent and host.agent.session:
                host.agent.session.cut()

    def _cut_power(self):
        if not (host := self._any_host(is_instance=False)):
            return None
        host.power_off()
        if loses_disk := self._dice.random() < 0.1:
            host.lose_disk()
        period = self._for_a_while(partial(host.conditions.end, "off"))
        return f"{host.name}, {period}{', and its disk is lost' if loses_disk else ''}"

    def _take_gpu(self):
        def look():
            if host.agent and host.agent.is_alive:
                host.agent.look_at_gpus()

        def leave():
            host.conditions.end(condition)
            look()

        if not (host := self._any_host(is_instance=False)):
            return None
        condition = f"person on {self._pick(host.gpus).uuid}"
        host.conditions.begin(condition)
        look()
        return f"{condition}, {self._for_a_while(leave)}"

    def _hang_job(self):
        """Only on instances, since nothing stops a job that hangs on a workstation."""
        host = self._any_host(is_instance=True)
        if rank := host and self._pick(rank for rank in host.ranks.values() if rank.is_running):
            rank.training.is_hung = True
            return rank.order.name
        return None

    def _preempt(self, with_notice):
        if not (host := self._any_host(is_instance=True)) or host.lease.evicted_at:
            return None
        site = host.lease.site
        if site.market_of(host.name) is not Market.SPOT:
            return None
        notice = site.group.billing.notice if with_notice else 0
        host.lease.evicted_at = self._agenda.now + notice
        self._agenda.after(notice, partial(site.end, host.name, reclaimed=True))
        return host.name

    def _change_prices(self):
        cloud = self._pick(self._world.clouds)
        cloud.change_prices()
        return cloud.name

    def _collect_garbage(self):
        """Keep what the real `kept_snapshots` names, with the real collector's grace periods."""
        world = self._world
        kept = {snapshot for job in world.jobs() for snapshot in retention.kept_snapshots(job)}
        if world.scheduler.is_alive and world.scheduler.suspended_until < self._agenda.now - 60:
            world.home.collect(kept, grace=60)
        for store in (site.store for site in world.sites.values()):
            saved = (data for key, data in store.contents.items() if key.startswith(SAVED_REPORTS))
            reports = (decode_saved_report(data).report for data in saved)
            unread = (
                r for r in reports if not world.disk.job(r.job).attempts[r.attempt - 1].outcome
            )
            store.collect(kept.union(*(report.snapshots for report in unread)), grace=3600)

    def _pause_job(self):
        world = self._world
        running = (job for job in world.jobs() if job.state is JobState.RUNNING)
        if job := self._pick(j for j in running if not pausing.why_never(world.scheduler.state, j)):
            world.users.ask(events.PauseRequested(job.id, job.user))

    def _cancel(self):
        if job := self._pick(job for job in self._world.jobs() if not job.ended):
            self._world.promises.cancelled.add(job.id)
            self._world.users.ask(events.CancelRequested(job.id))

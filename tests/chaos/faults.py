"""What a storm does. Each fault returns how to undo it, or None if it found nothing to strike."""

import contextlib
import os
import signal
import time
from functools import partial

from hybridrun.client.api import Client
from hybridrun.model.errors import BadInput, Error
from hybridrun.sync.files import holder
from tests.chaos.stage import BACKENDS, WORKSTATIONS, backend_of
from tests.lab.host import kill_role

_NOTICE = 8
_CALLS = {
    "aws": (
        *("CreateFleet", "DescribeInstances", "TerminateInstances", "CreateTags", "s3", "*"),
        *("submitjob", "describejobs", "terminatejob"),
    ),
    "azure": (
        *(f"microsoft.compute/virtualmachines/{verb}" for verb in ("write", "read", "delete")),
        *("blobs", "metadata", "*"),
    ),
}
_SERVER_ERROR = {"code": "InternalError", "status": 500}
_FAILURES = {
    "aws": ({"code": "RequestLimitExceeded", "status": 503}, {"delay": 3}),
    "azure": ({"code": "TooManyRequests", "status": 429},),
}


def _nothing():
    pass


class Faults:
    def __init__(self, stage, witness, work, rng):
        self.scheduler_is_down = False
        self._site, self._lab, self._cluster = stage.site, stage.lab, stage.cluster
        self._client = Client(stage.site.home, patient=False)
        self._witness, self._work = witness, work
        self._rng = rng
        self._dark = set()
        self._pausing = set()
        self.all = {
            "kill the scheduler": self._kill_scheduler,
            "kill an agent": partial(self._kill, "agent"),
            "kill a sidecar": partial(self._kill, "sidecar"),
            "cut a link": partial(self._for_a_while, "cut_link", "mend_link"),
            "cut the power": self._cut_power,
            "fill a disk": partial(self._for_a_while, "fill_disk", "free_disk"),
            "preempt on EC2": partial(self._preempt, "aws"),
            "preempt on Azure": partial(self._preempt, "azure"),
            "preempt on Batch": partial(self._preempt, "batch"),
            "preempt on Slurm": partial(self._preempt, "slurm"),
            "drop the login to Slurm": self._drop_login,
            "fail calls to AWS": partial(self._fail_calls, "aws"),
            "fail calls to Azure": partial(self._fail_calls, "azure"),
            "pause a job": self._pause,
            "hold a workstation": self._hold,
        }

    def _kill_scheduler(self):
        """It stays down until the fault is over, or until a command starts another."""
        # A command that is still starting the scheduler would rightly fail, and submit no job.
        is_new = time.monotonic() < self._witness.unanswered_at + 3
        if is_new or not (pid := holder(self._site.home.scheduler_lock)):
            return None
        os.kill(pid, signal.SIGKILL)
        self.scheduler_is_down = True
        return partial(setattr, self, "scheduler_is_down", False)

    def _kill(self, role):
        backend, host = self._any_host(*BACKENDS)
        if backend == "slurm":
            return _nothing if kill_role(self._cluster.processes(), role) else None
        return _nothing if host and self._lab.tell("kill", host, role) else None

    def _for_a_while(self, action, undo):
        _, host = self._any_host("local", "aws", "azure")
        if host is None:
            return None
        self._lab.tell(action, host)
        return partial(self._lab.tell, undo, host)

    def _cut_power(self):
        def power_on():
            self._lab.tell("power_on", host)
            self._dark.remove(host)

        hosts = WORKSTATIONS
        if "local" not in self._witness.cut_short_after_a_save():
            jobs = filter(self._has_saved_and_is_far_from_done, self._witness.running("local"))
            hosts = [job["attempts"][-1]["machines"][0] for job in jobs] or hosts
        if (host := self._rng.choice(hosts)) in self._dark:
            return None
        self._dark.add(host)
        self._lab.tell("cut_power", host)
        return power_on

    def _preempt(self, backend):
        """Until a job there has been cut short after a save, wait for one that will be."""
        jobs = self._witness.running(backend)
        if backend not in self._witness.cut_short_after_a_save():
            jobs = list(filter(self._has_saved_and_is_far_from_done, jobs))
        if not jobs:
            return None
        machine = self._rng.choice(self._rng.choice(jobs)["attempts"][-1]["machines"])
        has_notice = self._rng.random() < 0.5
        if backend == "slurm":
            how = "" if has_notice else "--full --signal=KILL"
            self._cluster.run(f"scancel --quiet {how} {machine.split('-')[-2]} || true")
            return _nothing
        return _nothing if self._lab.tell("preempt", machine, has_notice * _NOTICE) else None

    def _has_saved_and_is_far_from_done(self, job):
        if not self._witness.has_saved(job, job["attempts"][-1]):
            return False
        work = self._work[job["name"]]
        return work.step_of(job["checkpoints"][-1]) <= work.epochs - 3

    def _drop_login(self):
        servers = [p.pid for p in self._cluster.processes() if "sshd" in "".join(p.argv[:1])]
        for pid in servers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return _nothing if servers else None

    def _fail_calls(self, cloud):
        failures = _SERVER_ERROR, _SERVER_ERROR | {"takes_effect": True}, *_FAILURES[cloud]
        faults = {self._rng.choice(_CALLS[cloud]): self._rng.choice(failures)}
        self._lab.tell("conditions", cloud, {"faults": faults})
        return partial(self._lab.tell, "conditions", cloud, {"faults": {}})

    def _pause(self):
        def go_on():
            self._pausing.remove(number)
            with contextlib.suppress(BadInput):  # Another fault may have ended the attempt.
                self._site.client.go_on(number)

        jobs = (job for job in self._witness.running("local") if job["nodes"] == 1)
        if not (numbers := [job["id"] for job in jobs if job["id"] not in self._pausing]):
            return None
        try:
            self._client.pause(number := self._rng.choice(numbers))
        except Error:  # The job has just ended, or the scheduler is dead.
            return None
        self._pausing.add(number)
        return go_on

    def _hold(self):
        """Its jobs are paused, or are stopped if they are known to save then."""
        try:
            self._client.hold(host := self._rng.choice(WORKSTATIONS), None)
        except Error:
            return None
        return partial(self._site.client.release, host, None)

    def _any_host(self, *backends):
        """Return a backend, and a machine of it that is a workstation or runs a job."""
        hosts = {("local", name) for name in WORKSTATIONS if name not in self._dark}
        for attempt in (job["attempts"][-1] for job in self._witness.running(*backends)):
            if backend_of(attempt) != "local":
                hosts.update((backend_of(attempt), name) for name in attempt["machines"])
        return self._rng.choice(sorted(hosts)) if hosts else (None, None)

"""What a user who kept running `show --json` would have seen during a storm."""

import time
from collections import defaultdict

from hybridrun.client.api import Client
from hybridrun.model.errors import Error
from tests.chaos.stage import backend_of
from tests.chaos.work import FULL_DISK, step_in


def failures_of(job):
    """Return the attempts that failed, except those that died on a full disk."""
    failed = (attempt for attempt in job["attempts"] if attempt["outcome"] == "failed")
    return [attempt for attempt in failed if f"status {FULL_DISK}" not in attempt["reason"]]


class Witness:
    def __init__(self, home, work):
        self.jobs = {}
        """The latest view of each job, by its number."""
        self.safe_points = defaultdict(list)
        """For each job, every resume point that has ever been listed."""
        self.held_by_budget = {}
        """For each job that the budget has kept from bursting, the reason that it was given."""
        self.unanswered_at = time.monotonic()
        self._paused = set()
        self._work = work
        self._client = Client(home, patient=False)

    def look(self):
        """Return False if the scheduler does not answer."""
        try:
            listed = (job["id"] for job in self._client.jobs(include_ended=True))
            open_ = [str(n) for n in listed if not self.jobs.get(n, {}).get("ended_at")]
            jobs = self._client.details(open_) if open_ else []
        except Error:
            self.unanswered_at = time.monotonic()
            return False
        for job in jobs:
            self.jobs[job["id"]] = job
            points = self.safe_points[job["id"]]
            points += [point for point in job["checkpoints"] if point not in points]
            if job["reason_code"] == "budget":
                self.held_by_budget[job["id"]] = job["reason"]
            if job["paused"]:
                self._paused.add((job["id"], len(job["attempts"])))
        return True

    def ended(self):
        return [job for job in self.jobs.values() if job["ended_at"]]

    def broken(self):
        """Return the jobs that have already failed the test, as far as `show` can tell."""
        return [
            job
            for job in self.jobs.values()
            if job["state"] == "failed" or failures_of(job) or self._went_back(job)
        ]

    def _went_back(self, job):
        """Only a numbered path gives the step here. The jobs' logs are checked at the end."""
        work, points = self._work[job["name"]], self.safe_points[job["id"]]
        for attempt in job["attempts"]:
            step = step_in(attempt["resumed_from"]) if attempt["resumed_from"] else 0
            if step is not None and step < work.safe_step(points, attempt["number"]):
                return True
        return False

    def finished_after_a_pause(self):
        """Return the jobs whose last attempt was paused, and went on to succeed."""
        succeeded = (job for job in self.jobs.values() if job["state"] == "succeeded")
        return [job for job in succeeded if (job["id"], len(job["attempts"])) in self._paused]

    def waits_for_money(self):
        return any(job["reason_code"] == "budget" for job in self.jobs.values())

    def running(self, *backends):
        running = (job for job in self.jobs.values() if job["state"] == "running")
        return [job for job in running if backend_of(job["attempts"][-1]) in backends]

    def has_saved(self, job, attempt):
        return any(point["attempt"] == attempt["number"] for point in self.safe_points[job["id"]])

    def cut_short_after_a_save(self):
        """Return the backends at which an attempt has saved, and a fault then ended it."""
        return {
            backend_of(attempt)
            for job in self.jobs.values()
            for attempt in job["attempts"]
            if attempt["outcome"] in ("preempted", "lost", "failed")
            and self.has_saved(job, attempt)
        }

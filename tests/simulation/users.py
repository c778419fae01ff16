"""The users, who submit jobs until they get a reply, and resume those that a fault made fail."""

from functools import partial

from hybridrun.model.gpus import GpuRequest
from hybridrun.model.job import JobState
from hybridrun.model.spec import Burst, JobSpec, Market, Submission
from hybridrun.model.units import DOLLAR, GIB
from hybridrun.state import events
from tests.simulation.stores import write_snapshot
from tests.simulation.training import STEP_TIME, Script

_RETRY = 20.0


class Users:
    def __init__(self, world):
        self._world, self._dice = world, world.agenda.dice
        self.scripts = {}
        """Each job's script, by the job's name."""
        self.unanswered = 0

    def submit_later(self, seconds):
        name, dice = f"job{len(self.scripts)}", self._dice
        script = self.scripts[name] = Script(
            seed=dice.randrange(2, 10**6),
            steps=dice.choice([3, 10, 30, 60]),
            save_every=dice.choice([2, 4, 8]),
            overwrites=dice.random() < 0.3,
            saves_on_stop=dice.random() < 0.5,
        )
        shape = dice.choice([{}] * 5 + [{"nodes": 2}, {"gpus": GpuRequest(2)}, {"workers": (1, 3)}])
        spec = JobSpec(
            "train",
            name,
            **{"gpus": GpuRequest(1)} | shape,
            preemptible=not shape and dice.random() < 0.15,
            burst=dice.choice([Burst.AUTO, Burst.NOW]),
            market=dice.choice([Market.SPOT] * 3 + [Market.ON_DEMAND]),
            max_cost=dice.choice([None] * 3 + [DOLLAR // 4]),
            estimate=dice.choice([None, script.steps * STEP_TIME]),
            retries=dice.choice([0, 3]),
            grace=60,
            disk=GIB,
        )
        self.unanswered += 1
        self._world.agenda.after(seconds, partial(self._submit, spec, dice.choice(["ada", "bo"])))

    def ask(self, event):
        """Send a request whose fate the user does not follow."""
        if self._world.scheduler.is_alive:
            self._world.scheduler.loop.post(event)

    def resume_failed_jobs(self):
        for job in self._world.jobs():
            if job.ended is JobState.FAILED:
                key = f"{job.spec.name} after {len(job.attempts)}"
                submission = Submission(key, job.spec, job.submission.code)
                self.ask(events.ResumeRequested(job.id, submission))

    def _submit(self, spec, user):
        """Do as `Admission.submit` does. A client that gets no reply sends the same key again."""
        world, answer = self._world, None
        if world.scheduler.is_alive and "full disk" not in world.conditions:
            code = write_snapshot(world.home, {"train.py": spec.name})
            self.ask(events.JobSubmitted(user, Submission(spec.name, spec, code)))
            answer = world.scheduler.loop.ask_soon(lambda state: state.job_with_key(spec.name))
            answer.add_done_callback(lambda _: self._hear(spec, answer.result()))
        world.agenda.after(_RETRY, partial(self._retry, spec, user, answer))

    def _hear(self, spec, number):
        self._world.promises.check_acknowledged(spec.name, number)

    def _retry(self, spec, user, answer):
        if answer and answer.done() and self._dice.random() < 0.8:  # Or else the reply is lost.
            self.unanswered -= 1
        else:
            self._submit(spec, user)

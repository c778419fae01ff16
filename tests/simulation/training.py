"""A training script: what its ranks do to their folders, and what they must end with."""

from dataclasses import dataclass
from functools import partial

from hybridrun.agent.attempt.control import Exit
from tests.simulation.agenda import require

CHECKPOINTS, BEST, LOG, RESULT = "checkpoints/", "best.txt", "train.log", "result.txt"
TORN = "torn"
STEP_TIME = 20.0
FAILED, KILLED, TERMINATED = 1, 137, 143


@dataclass(frozen=True)
class Script:
    seed: int
    steps: int
    save_every: int
    overwrites: bool
    """It has one checkpoint, and not a numbered series."""
    saves_on_stop: bool

    def total(self, step):
        """Return the model after this many steps."""
        return pow(self.seed, step + 2, 1_000_003)

    def checkpoint(self, step):
        return f"{CHECKPOINTS}last" if self.overwrites else f"{CHECKPOINTS}step-{step}"

    def plain_results(self):
        """Return the files, apart from checkpoints, that a run in one plain folder leaves."""
        return {BEST: f"{self.total(1)}", LOG: f"{self.steps}", RESULT: f"{self.total(self.steps)}"}

    def load(self, folder, checkpoint, what):
        """Return the step of the checkpoint, after requiring all that a resume needs."""
        first = folder.get(f"{checkpoint}/rank-0.pt", "missing")
        require(first not in (TORN, "missing"), f"{what} has a checkpoint that is {first}")
        step, total, nodes = map(int, first.split())
        shards = [folder.get(f"{checkpoint}/rank-{rank}.pt") for rank in range(nodes)]
        require(shards == [first] * nodes, f"{what} has shards that do not match: {shards}")
        require(total == self.total(step), f"{what} has another job's checkpoint")
        require(folder.get(BEST) == f"{self.total(1)}", f"{what} lacks the best model")
        return step


class Rank:
    """The processes of one node. They outlive the agent, but not the machine."""

    def __init__(self, host, order, folder):
        self.host, self.order, self.folder = host, order, folder
        self.training = None
        self.is_alive = True
        self.exit = None
        self.is_told = self.is_paused = self.met_full_disk = False
        self.being_written = ()
        self.pause_outcomes, self.modified_at = {}, {}

    @property
    def is_running(self):
        return self.is_alive and self.training is not None

    def write(self, path, text):
        """Like a real script, it dies if it cannot write."""
        if "full disk" in self.host.conditions:
            self.met_full_disk = True
            self.end(FAILED)
        elif self.is_alive:
            self.folder[path], self.modified_at[path] = text, self.host.time()
            self.host.wake(self.order.name)

    def end(self, status):
        """With no status, it has vanished with its machine."""
        if self.is_alive:
            self.is_alive, self.being_written = False, ()
            self.exit = None if status is None else Exit(status, self.is_told, self.host.time())
            self.host.wake(self.order.name)


class Training:
    """The ranks of one attempt, which work in lockstep."""

    def __init__(self, world, script, nodes):
        self._world, self._script, self._nodes = world, script, nodes
        self.ranks = {}
        self.step = 0
        self.is_hung = False

    def join(self, rank):
        order, rank.training = rank.order, self
        self.ranks[order.node_rank] = rank
        what = f"attempt {order.name}"
        self.step = order.resume_from and self._script.load(rank.folder, order.resume_from, what)
        self.step = self.step or 0
        self._world.promises.check_resume(order, self.step)
        if len(self.ranks) == self._nodes:
            self._after(STEP_TIME, self._train)

    def tell_to_stop(self, rank):
        rank.is_told = True
        if not self._script.saves_on_stop or len(self.ranks) < self._nodes:
            rank.end(TERMINATED)

    def _after(self, seconds, action):
        self._world.agenda.after(seconds, partial(self._go_on, action))

    def _go_on(self, action):
        ranks = self.ranks.values()
        if not all(rank.is_alive for rank in ranks):
            for rank in ranks:  # Some frameworks notice that a peer has gone, and others hang.
                if self._script.seed % 2:
                    rank.end(FAILED)
        elif any(rank.is_paused for rank in ranks):
            self._after(STEP_TIME, action)
        elif not self.is_hung:
            action()

    def _train(self):
        self.step += 1
        for rank in self.ranks.values():
            rank.host.worked_at = self._world.agenda.now
        self.ranks[0].write(LOG, f"{self.step}")
        if self.step == 1:
            self.ranks[0].write(BEST, f"{self._script.total(1)}")
        is_stopping = any(rank.is_told for rank in self.ranks.values())
        if self.step >= self._script.steps:
            self.ranks[0].write(RESULT, f"{self._script.total(self.step)}")
            self._after(0.1, self._exit)
        elif is_stopping or self.step % self._script.save_every == 0:
            self._begin_save(0, self._exit if is_stopping else self._train)
        else:
            self._after(STEP_TIME, self._train)

    def _begin_save(self, number, then):
        path = f"{self._script.checkpoint(self.step)}/rank-{number}.pt"
        self.ranks[number].being_written = (path,)
        self.ranks[number].write(path, TORN)
        seconds = self._world.agenda.dice.uniform(0.5, 8) / self._nodes
        self._after(seconds, partial(self._end_save, number, path, then))

    def _end_save(self, number, path, then):
        rank = self.ranks[number]
        rank.being_written = ()
        rank.write(path, f"{self.step} {self._script.total(self.step)} {self._nodes}")
        if number + 1 < self._nodes:
            self._after(0.01, partial(self._begin_save, number + 1, then))
        else:
            self._after(0.01, partial(self._delete_old_checkpoints, then))

    def _delete_old_checkpoints(self, then):
        newest = self._script.checkpoint(self.step) + "/"
        for rank in self.ranks.values():
            for path in list(rank.folder):
                if path.startswith(CHECKPOINTS) and not path.startswith(newest):
                    del rank.folder[path]
        self._after(STEP_TIME if then == self._train else 0.1, then)

    def _exit(self):
        for rank in self.ranks.values():
            rank.end(0)

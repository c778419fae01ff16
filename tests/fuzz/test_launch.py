"""The stand-in for launchers inside a job, up to the point where it would start programs."""

import os
import shlex
import signal
import sys

import pytest

from hybridrun.agent.in_job import children, launch, ranks, rendezvous, startup
from hybridrun.agent.in_job.ranks import Group, Plan
from tests.fuzz.mutation import texts
from tests.fuzz.running import fuzz, survive

COMMANDS = [
    "torchrun --standalone --nnodes 1:3 --nproc_per_node=2 --no-python ./train",
    "python -m torch.distributed.launch --nproc_per_node 2 train.py",
    "horovodrun -np 4 --fusion-threshold-mb 8 --log-level INFO --hostfile hosts python t.py",
    "mpirun -x A=1 -mca btl self -env B 2 -wdir . -H a:2,b:2 ./train",
    "mpirun -wdir nowhere ./train",
    "accelerate launch --num_processes 2 --gpu_ids 0,1 train.py",
    "deepspeed --include localhost:0,1 --exclude localhost:1 train.py",
]
PLAN = Plan(Group([2], 0, ["127.0.0.1"], 0, "lo", 1)).encode()


class Started(BaseException):
    pass


@pytest.fixture
def start(tmp_path, monkeypatch, capsys):
    def instead_of_exec(program, _):
        if not program:
            real_exec(program, [program])  # It fails, and in a way of its own.
        raise Started

    def instead_of_running(ranks, _):
        assert ranks
        raise Started

    def start(command):
        """The words are split at spaces, and have no NUL, since no argument can."""
        words = command.replace("\0", "").split(" ")
        monkeypatch.setattr(sys, "argv", ["launch", *words])
        os.environ.update({ranks.PLAN: PLAN, "CUDA_VISIBLE_DEVICES": "0,1", startup.GPUS: "0,1"})
        try:
            launch.main(tmp_path / "library")
        except Started:
            return True
        except SystemExit as end:
            said = capsys.readouterr().err + str(end.code)
            assert "hybridrun: " in said, f"{shlex.join(words)[:80]} ended without a message"
            return False
        finally:
            os.chdir(tmp_path)
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment.items() - os.environ.items())

    environment, real_exec = dict(os.environ), os.execvp
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execvp", instead_of_exec)
    monkeypatch.setattr(children, "run", instead_of_running)
    monkeypatch.setattr(rendezvous, "serve", lambda *_: None)
    monkeypatch.setattr(launch, "_free_port", lambda: 29500)
    monkeypatch.setattr(launch, "_find_real", lambda _: None)
    before = signal.getsignal(signal.SIGPIPE)
    yield start
    signal.signal(signal.SIGPIPE, before)


def test_a_launcher_starts_its_ranks_or_says_why_not(start):
    fuzz(start, texts(COMMANDS, ("=", "  ", " -- ", " : ", "99", "a" * 300), longest=100_000))


@pytest.mark.parametrize(
    "command",
    [
        "mpirun -H " + "a:9999," * 1000 + " ./train",
        "mpirun -env a=b c ./train",
        "mpirun -env  c ./train",
    ],
    ids=lambda command: command[:20],
)
def test_what_cannot_be_started_is_refused(start, command):
    assert survive(start, [command]) == [False]


def test_a_name_or_a_number_that_is_too_long_is_passed_over(start):
    name, number = "a" * 300, "9" * 5000
    cases = [
        f"mpirun --hostfile {name} ./train",
        f"python -m torch.distributed.launch {name}/train.py",
        f"accelerate launch --gpu_ids {number} train.py",
    ]
    assert all(survive(start, cases))

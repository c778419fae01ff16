"""A lab's first day in the sandbox, which leaves something of every kind that is stored."""

import json
import os
from pathlib import Path

from tests.support.folders import contents
from tests.support.planting import Account
from tests.support.scripts import COUNTER, has_checkpoint_of
from tests.support.waiting import until

ABOUT_THE_PAST = ("show 1", "show 2", "show 3", "data ls")
_ABOUT_THE_PRESENT = (
    "ps -a",
    "cost",
    "wait 1",
    "machines",
    "offers",
    "doctor",
    "cleanup --dry-run",
    "scheduler status",
    "sandbox up",
    "run --dry-run --gpus T4 --estimate 1h --run true",
    "data push corpus words",
    "data pull words pulled",
    "data gc",
    "simulate --policy default --machines 2x8 --buy 20000",
    "plan --hours 100 --on-demand 3.67 --spot 1.10 --redone 20%",
)
_FILES = """
    mkdir -p out/empty; cp data/words 'out/é x'; chmod 755 out/é*; ln -s 'é x' out/link
    seq 1 3 > checkpoints/last; echo '{"step": 1, "loss": 0.5}' > metrics.jsonl; echo done
"""


def live_through(site):
    """Jobs 1 to 3 succeed at home, succeed after a preemption, and fail. Job 4 is left waiting.

    Returns the record that an agent kept of job 2, while it ran.
    """
    site.edit_inventory(cloud={"aws": {"idle_timeout": "0s"}}, burst={"come_home": False})
    site.write("corpus/words", "alpha\n")
    site.cli("data", "push", "corpus", "words")
    site.wait(site.submit(_FILES, "--data", "data=words", "--deadline", "1d"))
    site.submit(COUNTER, "--gpus", "T4")
    until(lambda: has_checkpoint_of(site, 2, 1))
    folders = (each for each, _, _ in os.walk(site.home.data / "sandbox/instances"))
    attempt = next(each for each in folders if each.endswith("/attempts/2.1"))
    record = Path(attempt, "record.json").read_text()
    site.cli("sandbox", "preempt", 2)
    site.wait(2)
    site.get(2)
    site.wait(site.submit("echo {n} went wrong; exit 3", "--sweep", "n=1"))
    site.cli("machines", "hold", "ws1")
    site.submit("cat data/words", "--data", "data=words", "--burst", "never")
    until(lambda: len(site.client.machines()) == 1)
    Account(site).volume()
    return record


def replies(site, commands=(*ABOUT_THE_PAST, *_ABOUT_THE_PRESENT)):
    def ask(first, *rest):
        words = (first, "--json", *rest) if first == "run" else (first, *rest, "--json")
        return json.loads(site.cli(*words, status=None).stdout)

    return {command: ask(*command.split()) for command in commands}


def files(folder):
    return {
        entry.path: [entry.kind.value, entry.mode & 0o100, entry.target, data and data.decode()]
        for entry, data in contents(folder)
    }

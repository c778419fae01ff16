"""Six frameworks' ways of saving, preempted twice, against one run in a plain folder."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.attempts import tree
from tests.support.scripts import wait_for
from tests.support.waiting import until

SCRIPTS = Path(__file__).with_name("frameworks")
LAYOUTS = ("Unlisted", "Linked", "Pointer", "BestAtEnd", "Pair", "LastAndBest")


def saves_in(log):
    return [int(line.split()[1]) for line in log.splitlines() if line.startswith("saved")]


def preempt_twice_and_compare(site, layout):
    # The first two attempts cannot finish. The third is told how far to go.
    steps_file = site.root / f"steps-{layout}"
    command = f"""
        if [ $HYBRIDRUN_ATTEMPT -lt 3 ]; then exec python layouts.py {layout} 99999 0.1; fi
        {wait_for(steps_file)}; python layouts.py {layout} $(cat {steps_file}) 0
    """
    job = site.submit(command, "--gpus", "T4", cwd=SCRIPTS)
    site.await_log(job, "saved 60")
    site.cli("sandbox", "preempt", job)
    # If the second attempt cannot load its checkpoint, the third waits without a word.
    until(lambda: site.log(job).count("starting at") > 1 or len(site.job(job)["attempts"]) > 2)
    assert site.log(job).count("starting at") == 2, site.log(job)
    saved_on_notice = saves_in(site.log(job).rpartition("starting at")[0])[-1]

    until(lambda: sum(each["attempt"] == 2 for each in site.job(job)["checkpoints"]) == 2)
    site.cli("sandbox", "preempt", job, "--no-notice")
    steps = saves_in(site.log(job))[-1] + 45
    steps_file.with_suffix(".new").write_text(str(steps))
    steps_file.with_suffix(".new").replace(steps_file)
    assert site.outcomes(job) == ["preempted", "preempted", "succeeded"], site.log(job)

    plain = site.root / f"plain-{layout}"
    plain.mkdir()
    script = [sys.executable, SCRIPTS / "layouts.py", layout, str(steps), "0"]
    subprocess.run(script, cwd=plain, check=True, capture_output=True)
    ours, theirs = tree(site.get(job)), tree(plain)
    assert json.loads(ours["result.json"]) == json.loads(theirs["result.json"])
    assert set(ours["history.csv"].split()) == set(theirs["history.csv"].split())
    starts = list(map(int, ours["starts.txt"].split()))
    assert starts[:2] == [0, saved_on_notice]
    assert starts[2] > saved_on_notice
    assert not [path for path in ours if "~attempt" in path]
    attempts = site.job(job)["attempts"]
    assert len({attempt["machines"][0] for attempt in attempts}) == 3
    assert [attempt["read_checkpoint"] for attempt in attempts] == [None, True, True]
    assert site.job(job)["warning"] == ""


def test_each_layout_ends_with_the_same_best_and_final_state_as_in_one_folder(sandbox):
    sandbox.edit_inventory(cloud={"aws": {"max_instances": 12}})
    with ThreadPoolExecutor(len(LAYOUTS)) as pool:
        runs = [pool.submit(preempt_twice_and_compare, sandbox, layout) for layout in LAYOUTS]
    for run in runs:
        run.result()

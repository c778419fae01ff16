"""Carrying on from a checkpoint: by choice, as a rehearsal, and when the newest is no good."""

import pytest

from hybridrun.sync.store import digest, object_key
from tests.support.scripts import COUNTER
from tests.support.waiting import until

SAVE = "echo $1 > checkpoints/.new; mv checkpoints/.new checkpoints/step-$1"


@pytest.fixture
def job(site):
    """It has ended, with two checkpoints."""
    site.edit_inventory(timeouts={"settle": "0.3s"})
    site.write("version", "old")
    go = site.root / "go"
    job = site.submit(
        f"""
        if [ $HYBRIDRUN_ATTEMPT != 1 ]; then echo $(cat version $HYBRIDRUN_RESUME_FROM) $X; exit; fi
        save() {{ {SAVE}; }}
        save 1; until [ -e {go} ]; do sleep 0.05; done; save 2
        """
    )
    until(lambda: site.job(job)["checkpoints"])
    go.touch()
    site.wait(job)
    return job


def test_resume_keeps_what_is_not_given_anew(site, job):
    site.write("version", "new")
    assert site.cli("resume", job).stdout == "old2\n"
    assert site.cli("resume", job, "--code", ".", "-e", "X=x").stdout == "new2 x\n"
    assert site.cli("resume", job, "--from", "step-1").stdout == "new1 x\n"
    refusal = site.cli("resume", job, "--from", "step-3", status=2).stderr
    assert "use one of checkpoints/step-1, checkpoints/step-2" in refusal


def test_a_damaged_checkpoint_is_never_handed_to_a_job(site, job):
    until(lambda: not list(site.home.data.glob("agent/*/attempts/*")))
    copies = list(site.home.data.glob(f"**/{object_key(digest(b'2' + bytes([10])))}"))
    for path in copies:
        path.write_text("9\n")
    assert copies
    assert site.cli("resume", job).stdout == "old1\n"
    assert "step-2 is damaged" in site.cli("show", job).stdout


@pytest.mark.parametrize(
    ("command", "status", "verdict"),
    [
        (COUNTER, 0, "fit for spot\n  It resumed from checkpoints/step-"),
        (f"unset HYBRIDRUN_RESUME_FROM; {COUNTER}", 1, "NOT fit for spot\n  It never read"),
        ("true", 1, "NOT fit for spot\n  It saved no checkpoint"),
    ],
    ids=["resumes", "begins again", "never saves"],
)
def test_a_rehearsal_says_whether_a_job_is_fit_for_spot(site, command, status, verdict):
    site.edit_inventory(timeouts={"settle": "0.3s"})
    assert (
        f"job 1: {verdict}" in site.cli("run", "--rehearse", "--run", command, status=status).stderr
    )


def test_ps_and_show_say_why_a_checkpoint_is_skipped(site):
    site.edit_inventory(timeouts={"settle": "0.3s"})
    job = site.submit("exec 5> checkpoints/last; echo half >&5; sleep 600")
    why = until(lambda: site.job(job)["warning"])
    assert why == "checkpoints/last is skipped: the job has it open for writing"
    assert why in site.cli("ps").stdout
    assert why in site.cli("show", job).stdout

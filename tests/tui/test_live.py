"""How `top` follows a scheduler that changes, goes away and comes back."""

import os
import pty
import re
import select
import signal
import subprocess

from hybridrun.sync.files import holder
from hybridrun.wire import feed
from tests.support.watching import on_a_loop, watch


@on_a_loop
async def test_empty_screens_say_what_to_do_next(site):
    site.cli("machines")
    async with watch(site) as top:
        for key, advice in {
            "1": r"never scanned(.|\n)*hybridrun run --(.|\n)*add 'cloud' and 'budget'",
            "2": "hybridrun run --",
            "4": "Press r",
            "5": "hybridrun offers",
        }.items():
            await top.press(key)
            await top.sees(advice)
        await top.press("4", "r")  # No cloud answers here.
        await top.sees("The scan failed, so something may be forgotten")
        await top.press("1")
        await top.sees("The scan for forgotten instances failed")


@on_a_loop
async def test_the_cursor_and_a_question_stay_on_their_job_as_changes_are_pushed(site):
    jobs = [site.submit("sleep 999", "--name", name, "--gpus", 2) for name in ("one", "two", "six")]
    async with watch(site) as top:
        await top.press("2", "down", "c")
        await top.sees(r"Cancel job 2 \(two")
        site.client.cancel(jobs[0])
        await top.sees(r"two .*running")
        await top.press("n")
        assert "two" in top.chosen
        assert site.job(jobs[1])["state"] == "running"
        await top.press("c", "y")
        await top.sees(r"▸ +2 +two .*cancelled")
    assert site.job(jobs[2])["state"] != "cancelled"


@on_a_loop
async def test_it_says_that_it_is_stale_and_reconnects_with_the_log_whole(site, monkeypatch):
    go = site.root / "go"
    job = site.submit(f"echo before; until [ -e {go} ]; do sleep 0.1; done; echo after; sleep 999")
    monkeypatch.setattr(feed, "SILENCE", 2 * feed.HEARTBEAT)
    async with watch(site) as top:
        await top.press("enter")
        await top.sees("\nbefore")
        site.kill_scheduler()
        await top.sees(r"STALE for .*is not running;\s+'hybridrun\s+scheduler\s+start'")
        await top.press("c", "y")
        await top.told("the scheduler is not running")
        go.touch()
        site.cli("scheduler", "start")
        await top.sees(r"live\n(.|\n)*following\nbefore\nafter\n\n")

        os.kill(pid := holder(site.home.scheduler_lock), signal.SIGSTOP)
        try:
            await top.sees("STALE for .*does not answer")
        finally:
            os.kill(pid, signal.SIGCONT)
        await top.sees("live\n")
    assert site.job(job)["state"] == "running"


def test_in_a_real_terminal_names_and_logs_are_only_text(site):
    name = "[red]x[/] [@click=app.quit]$y"
    job = site.submit(
        r"printf '\033[5;5Ha\033]0;title\007b\033[31mc\302\2332Jd\342\200\256e\n'; sleep 99",
        "--name",
        name,
    )
    site.await_log(job, "e\n")
    ours, theirs = pty.openpty()
    env = site.env | {"TERM": "xterm-256color", "COLUMNS": "160", "LINES": "48"}
    with subprocess.Popen(
        [*site.command, "top"], stdin=theirs, stdout=theirs, stderr=theirs, env=env
    ) as top:
        seen = ""
        for wanted, key in ((name, "\r"), ("abc2Jd?e", "c"), (f"Cancel job 1 ({name}", "n")):
            while wanted not in re.sub(r"\x1b\[[\d;]*m", "", seen):
                assert select.select([ours], [], [], 60)[0], seen[-3000:]
                seen += os.read(ours, 1 << 20).decode(errors="replace")
            os.write(ours, key.encode())
        while top.poll() is None:
            os.write(ours, b"q")
            while select.select([ours], [], [], 0.3)[0]:
                os.read(ours, 1 << 20)
    assert top.returncode == 0
    assert not re.search("\x1b]0;title|\x9b|\u202e", seen)


@on_a_loop
async def test_an_ended_job_is_resumed_by_its_key(site):
    site.wait(job := site.submit("test $HYBRIDRUN_ATTEMPT = 2"))
    async with watch(site) as top:
        await top.press("2", "r", "y")
        await top.sees("succeeded")
    assert site.outcomes(job) == ["failed", "succeeded"]


@on_a_loop
async def test_keys_hold_release_and_change_priority(site):
    site.cli("machines")
    async with watch(site) as top:
        await top.press("3", "tab", "h")
        await top.sees("Hold GPU 0 of localhost")
        await top.press("y")
        await top.sees("held")
        job = site.submit("true", "--gpus", 2)
        await top.press("2")
        await top.sees("GPU 0 is held by")
        await top.press("plus")
        await top.sees("priority 1: waiting")
        await top.press("3", "r")
        await top.until(lambda: site.job(job)["state"] == "succeeded")

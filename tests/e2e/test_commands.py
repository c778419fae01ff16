"""The commands, as a user on one machine meets them."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hybridrun.agent.host.processes import all_processes
from tests.support.scripts import wait_for
from tests.support.site import marked_processes
from tests.support.waiting import until


def test_an_attached_run_streams_the_log_and_exits_as_the_job_did(site):
    site.write("hello.txt", "hello\n")
    done = site.cli("run", "--", "sh", "-c", "cat hello.txt; exit 7", status=7)
    assert done.stdout == "hello\n"
    assert "job 1 failed: the command on localhost exited with status 7" in done.stderr
    assert "hello" not in done.stderr, "its last lines were shown already"


def test_arguments_and_variables_stay_text(site):
    nasty = 'a b\'; touch pwned; $(id) `id` "é" [bold]\n*'
    script = "import os, sys; print(ascii([sys.argv[1], os.environ['V']]))"
    done = site.cli("run", "-e", f"V={nasty}", "--", "python", "-c", script, nasty)
    assert done.stdout == ascii([nasty, nasty]) + "\n"


def test_a_job_file_with_setup_data_and_overriding_flags(site):
    site.write("corpus/words", "alpha\n")
    site.write(".gitignore", "corpus/\n")
    site.write(
        "job.yaml",
        """
        name: counting
        gpus: 2
        env: {A: 010, B: no}
        data: {data: corpus}
        setup: echo prepared > prepared
        run: |
          cat prepared data/words
          test ! -e corpus
          echo $A $B $HYBRIDRUN_GPUS_PER_NODE $CUDA_VISIBLE_DEVICES
        """,
    )
    done = site.cli("run", "job.yaml", "--gpus", "a6000", "--env", "B=yes")
    gpu = site.machine("localhost")["gpus"][0]["uuid"]
    assert done.stdout == f"prepared\nalpha\n010 yes 1 {gpu}\n"
    assert site.job(1)["name"] == "counting"


def test_a_failure_in_a_pipeline_or_the_setup_fails_the_job(site):
    assert site.cli("run", "--", "false | cat; echo on", status=1).stdout == ""
    done = site.cli("run", "--setup", "echo no such wheel; exit 4", "--", "echo ran", status=4)
    assert done.stdout == "[setup] no such wheel\n"
    assert "the setup on localhost exited with status 4" in done.stderr


def test_a_failed_job_is_retried_from_its_checkpoint(site):
    command = "if [ -e checkpoints/a ]; then exit 0; fi; echo 1 > checkpoints/a; " + wait_for(
        site.root / "fail"
    )
    job = site.submit(f"{command}; exit 1", "--retries", 1)
    until(lambda: site.job(job)["checkpoints"])
    (site.root / "fail").touch()
    assert site.outcomes(job) == ["failed", "succeeded"]


def test_an_output_that_a_later_attempt_begins_again_is_not_lost(site):
    writes = "echo $HYBRIDRUN_ATTEMPT >> train.log; echo same > config; [ $HYBRIDRUN_ATTEMPT = 2 ]"
    site.wait(job := site.submit(writes, "--retries", 1))
    files = {path.name: path.read_text() for path in site.get(job).iterdir()}
    assert files == {"train.log~attempt-1": "1\n", "train.log": "2\n", "config": "same\n"}


def test_jobs_queue_for_gpus_and_the_reports_say_so(site):
    first = site.submit(wait_for(site.root / "go"), "--gpus", 2)
    second = site.submit("exit 3")
    until(lambda: site.job(first)["state"] == "running")

    listed = site.json("ps")
    assert [(job["id"], job["state"], job["site"]) for job in listed] == [
        (first, "running", "local"),
        (second, "queued", None),
    ]
    assert listed[0].keys() >= {"id", "name", "user", "state", "reason", "site", "cost_usd"}
    assert "waiting for 1 GPU" in site.cli("ps").stdout
    (machine,) = site.json("machines")
    assert machine.keys() >= {"name", "site", "state", "gpus"}
    assert [(gpu["state"], gpu["memory_mib"]) for gpu in machine["gpus"]] == [("ours", 49140)] * 2
    assert "job 1" in site.cli("machines").stdout

    (site.root / "go").touch()
    site.cli("wait", first)
    site.cli("wait", first, second, status=1)
    assert site.json("ps") == []
    assert len(site.json("ps", "-a")) == 2
    shown = site.json("show", second)
    assert shown["exit_code"] == 3
    expected = {"number": 1, "site": "local", "machines": ["localhost"], "outcome": "failed"}
    assert shown["attempts"][0].items() >= expected.items()
    assert "attempt 1 placed on localhost" in site.cli("show", second).stdout


def test_get_brings_all_that_the_job_wrote_but_not_the_code(site):
    site.write("code.py", "")
    site.write("notes", "old\n")
    saves = "for n in 9 10; do echo $n > checkpoints/step-$n; done"
    site.cli("run", "--", f"{saves}; mkdir out; echo m > out/model; echo new > notes")

    fetched = site.cli("get", 1).stdout.split()
    written = ("checkpoints/step-10", "checkpoints/step-9", "notes", "out/model")
    assert sorted(fetched) == [f"job-1/{path}" for path in written]
    assert site.cli("get", 1, "--newest").stdout == "job-1/checkpoints/step-10\n"
    assert (site.folder / "notes").read_text() == "old\n"
    assert site.cli("run", "--", "find job-1 -type f").stdout == ""


def test_ctrl_c_detaches_and_logs_returns(site):
    run = site.start("run", "--", f"echo one; {wait_for(site.root / 'go')}; echo two")
    assert run.stdout.readline() == "one\n"
    run.send_signal(signal.SIGINT)
    assert "hybridrun logs -f 1" in run.communicate()[1]
    assert site.cli("logs", 1).stdout == "one\n"

    follow = site.start("logs", "-f", 1)
    (site.root / "go").touch()
    assert follow.communicate()[0] == "one\ntwo\n"


def test_a_stopped_scheduler_leaves_no_process_not_even_a_jobs_daemon(site):
    site.cli("scheduler", "status", status=1)
    site.cli("run", "--", "setsid sleep 600 & (env -i /bin/sleep 613 &); sleep 0.1")
    assert not [each for each in all_processes() if each.argv == ("/bin/sleep", "613")]
    assert site.json("scheduler", "status").keys() == {"pid", "socket"}
    assert "already running" in site.cli("scheduler", "run", status=1).stderr
    site.cli("scheduler", "stop")
    until(lambda: marked_processes(site.root) == [])


def test_a_home_whose_path_is_too_long_for_a_socket_works(site):
    site.env["HYBRIDRUN_HOME"] = str(site.root / ("deep " * 30).strip())
    assert site.cli("run", "--", "echo fine").stdout == "fine\n"
    site.cli("scheduler", "stop")


def test_ps_imports_nothing_heavy(site):
    site.cli("scheduler", "start")
    command = [sys.executable, "-X", "importtime", "-m", "hybridrun", "ps"]
    done = subprocess.run(command, env=site.env, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"boto3", "paramiko", "docker", "yaml", "cattrs", "sqlite3"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "job.yaml"], "job.yaml:2: unknown key 'gpu'; did you mean 'gpus'?"),
        (["run", "missing.yaml"], "cannot read missing.yaml: No such file or directory"),
        (["run"], "there is nothing to run; name a job file, or give a command after --"),
        (["run", "python", "t.py"], "a command goes after --, as in: hybridrun run -- python t.py"),
        (["run", "t.py"], "a command goes after --, as in: hybridrun run -- python t.py"),
        (
            ["run", "python", "t.py", "--lr", "1"],
            "a command goes after --, as in: hybridrun run -- python train.py --lr ...",
        ),
        (["run", "--nodes", "0", "--", "x"], "--nodes: '0' is not a whole number from 1 to 256"),
        (["show", "9"], "there is no job 9; 'hybridrun ps -a' lists them"),
        (
            ["run", "--gpus", "H100:8", "--", "x"],
            "this job can never start: it needs 8 H100 GPUs, but localhost has 2 NVIDIA RTX A6000 "
            "GPUs; and the inventory has no cloud. Ask for less, or add to the inventory",
        ),
    ],
)
def test_bad_input_gets_one_message_and_no_job(site, arguments, message):
    site.write("job.yaml", "run: 'true'\ngpu: 1\n")
    done = site.cli(*arguments, status=2)
    assert (done.stdout, done.stderr) == ("", f"hybridrun: {message}\n")
    assert not (site.home.data / "store/snapshots").exists()


def test_a_dry_run_does_not_say_that_a_job_without_gpus_waits_for_one(site):
    site.cli("machines", "hold", "localhost")
    forecast = site.cli("run", "--dry-run", "--gpus", "0", "--", "true").stdout
    assert forecast.startswith("It would wait for room on your own machines, and not burst")


def test_a_bad_inventory_is_named_whether_or_not_the_scheduler_runs(site):
    site.edit_inventory(machnes=[])
    message = (
        f"hybridrun: {site.home.inventory}:1: unknown key 'machnes'; did you mean 'machines'?\n"
    )
    assert site.cli("ps", status=2).stderr == message
    site.home.inventory.unlink()
    job = site.submit(wait_for(site.root / "go"))

    site.edit_inventory(machnes=[])
    assert site.cli("run", "--", "true", status=2).stderr == message
    (site.root / "go").touch()
    assert site.outcomes(job) == ["succeeded"]


def test_an_unreachable_host_gives_one_message_and_the_job_waits_for_it(site):
    (site.root / "config").write_text("Host ws9\n  HostName 127.0.0.1\n  Port 9\n")
    site.edit_inventory(machines=["ws9"], ssh_config=str(site.root / "config"))
    done = site.cli("run", "-d", "--gpus", 1, "--", "true")
    assert done.stderr == (
        "job 1 queued: ws9 is unreachable: cannot connect to 127.0.0.1 port 9 "
        "(Connection refused); check that 'ssh ws9' works\n"
    )
    site.edit_inventory(machines=["localhost"])
    site.cli("wait", 1)


def test_a_match_that_never_counted_as_a_checkpoint_is_kept_as_output(site):
    site.cli("run", "--", "mkdir checkpoints/exp; echo w > checkpoints/exp/w; exit 1", status=1)
    assert (site.get(1) / "checkpoints/exp/w").read_text() == "w\n"


def test_a_job_may_signal_its_own_group_and_its_children_heed_sigint(site):
    interrupted = "python -c 'import signal; signal.raise_signal(2)' 2> /dev/null || echo heeded"
    job = site.submit(f"{interrupted}; trap '' TERM; kill 0")
    assert (site.outcomes(job), site.log(job)) == (["succeeded"], "heeded\n")


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("rot")])
def test_a_hosts_cache_that_has_lost_or_spoilt_an_object_is_mended(site, harm):
    site.write("hello", "hello\n")
    site.cli("run", "--", "true")
    (cached,) = site.home.data.glob("agent/*/store/objects/*/*")
    harm(cached)
    assert site.cli("run", "--", "cat hello").stdout == "hello\n"


def test_a_fault_of_the_machine_rests_it_and_fails_no_job(site):
    site.machine("localhost")
    (agent,) = site.home.data.glob("agent/*/agent.lock")
    (agent.parent / "attempts").write_text("not a folder")
    job = site.submit("true")
    until(lambda: "localhost: " in site.job(job)["reason"])
    assert [each["outcome"] for each in site.job(job)["attempts"]] == ["lost"]

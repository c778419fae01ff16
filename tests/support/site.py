"""One installation, driven through its commands as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import urllib.request
from pathlib import Path

import boto3
import yaml

from hybridrun.agent.host.processes import all_processes
from hybridrun.backends.aws.account import AwsAccount
from hybridrun.backends.aws.compute import AwsCompute
from hybridrun.backends.azure.account import AzureAccount
from hybridrun.client import daemon
from hybridrun.client.api import Client
from hybridrun.config.home import Home
from hybridrun.config.inventory import read_inventory
from hybridrun.sandbox.hosts import add_gpus
from hybridrun.scheduler.ownership import installation_of
from hybridrun.sync.files import holder
from hybridrun.wire.replies import ENDED
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"
MARK = "TEST_SITE"
"""In the environment of every process that a site starts, and of no other."""


def marked_processes(value):
    def is_marked(process):
        with contextlib.suppress(OSError):
            return f"{MARK}={value}\0".encode() in Path(f"/proc/{process.pid}/environ").read_bytes()

    return list(filter(is_marked, all_processes()))


class Site:
    def __init__(self, root, wrapper=(), env=None, show_logs=True):
        self._show_logs = show_logs
        self.root = root
        self.home = Home(root / "home", root / "home")
        self.folder = root / "project"
        self.folder.mkdir()
        add_gpus(root, "NVIDIA RTX A6000", 2, 49140)
        self.command = [*wrapper, sys.executable, "-m", "hybridrun"]
        self.env = {
            **os.environ,
            "HYBRIDRUN_HOME": str(self.home.data),
            "PATH": f"{root / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            MARK: str(root),
            **(env or {}),
        }
        self.client = _Client(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        daemon.stop(self.home)
        logs = self._logs()  # The instances' logs are deleted with the sandbox.
        if (self.home.data / "sandbox" / "sandbox.log").exists():
            self.cli("sandbox", "down")
        while leftovers := marked_processes(self.root):
            for process in leftovers:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
        logs |= self._logs()
        for path, text in logs.items() if self._show_logs else ():
            print(f"--- {path}\n{text}")
        assert "Traceback" not in (log := logs.get(self.home.scheduler_log, "")), log

    def _logs(self):
        logs = {}
        for folder, _, names in os.walk(self.home.data):
            for path in (Path(folder, name) for name in names if name.endswith(".log")):
                with contextlib.suppress(FileNotFoundError):
                    logs[path] = path.read_text()
        return logs

    def start(self, *arguments, cwd=None):
        return subprocess.Popen(
            [*self.command, *map(str, arguments)],
            cwd=cwd or self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A test run in the background would pass on that Ctrl-C is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
        )

    def cli(self, *arguments, status=0, cwd=None):
        process = self.start(*arguments, cwd=cwd)
        out, err = process.communicate(timeout=240)
        assert status in (None, process.returncode), f"exit {process.returncode}\n{out}{err}"
        assert "hybridrun/cli" not in err, f"a traceback reached the user:\n{err}"
        # Whether a command says this depends only on how busy the machine is.
        starting = f"waiting for the scheduler to start (see {self.home.scheduler_log})\n"
        err = err.replace(starting, "")
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def submit(self, command, *flags, cwd=None):
        return int(self.cli("run", "-d", *flags, "--run", command, cwd=cwd).stdout)

    def job(self, job):
        return self.client.job(job)

    def log(self, job):
        replies = self.client.log(job, follow=False)
        return "".join(piece["text"] for reply in replies for piece in reply["pieces"])

    def wait(self, job):
        return self.client.wait(job)

    def outcomes(self, job):
        return [attempt["outcome"] for attempt in self.wait(job)["attempts"]]

    def await_log(self, job, text, count=1):
        try:
            until(lambda: self.job(job)["state"] in ENDED or self.log(job).count(text) >= count)
        except TimeoutError:
            print(json.dumps([self.job(job), self.client.machines()], indent=1), self.log(job))
            raise
        assert self.log(job).count(text) >= count, self.job(job)["reason"]

    def get(self, job):
        folder = self.root / f"results-{job}"
        self.cli("get", job, folder)
        return folder

    def machine(self, name):
        return next(each for each in self.client.machines() if each["name"] == name)

    def inventory(self):
        path = self.home.inventory
        return yaml.safe_load(path.read_text()) if path.exists() else {}

    def edit_inventory(self, **changes):
        def merged(old, new):
            if not (isinstance(old, dict) and isinstance(new, dict)):
                return new
            return old | {key: merged(old.get(key), value) for key, value in new.items()}

        self.home.create()
        edited = self.home.inventory.with_suffix(".new")
        edited.write_text(yaml.safe_dump(merged(self.inventory(), changes)))
        edited.replace(self.home.inventory)

    def kill(self, lock_file):
        """`kill -9` the scheduler, agent or sidecar that holds this file."""
        pid = until(lambda: holder(lock_file))
        os.kill(pid, signal.SIGKILL)
        until(lambda: holder(lock_file) != pid)

    def kill_scheduler(self):
        self.kill(self.home.scheduler_lock)

    def aws(self, service, region="us-east-1"):
        endpoint_url = self.inventory()["cloud"]["aws"]["endpoint_url"]
        return boto3.client(service, region, endpoint_url=endpoint_url)

    def azure(self):
        settings = read_inventory(self.home.inventory).cloud["azure"]
        return AzureAccount(settings, installation_of(self.home))

    def resources(self):
        return AwsAccount(
            read_inventory(self.home.inventory).cloud["aws"], installation_of(self.home)
        )

    def compute(self):
        return AwsCompute(self.resources(), self.root)

    def control(self, path, body=None, cloud="aws"):
        url = f"{self.inventory()['cloud'][cloud]['endpoint_url']}/_sandbox/{path}"
        with urllib.request.urlopen(url, json.dumps(body).encode(), timeout=60) as reply:
            return json.load(reply)

    def conditions(self, cloud="aws", **changes):
        """Change how the sandbox's cloud behaves. Returns its counts of calls, and its bill."""
        return self.control("conditions", changes, cloud)

    def instances(self, region="us-east-1"):
        """As the provider has them."""
        reservations = self.aws("ec2", region).describe_instances()["Reservations"]
        return [instance for each in reservations for instance in each["Instances"]]

    def running_instances(self):
        everywhere = [*self.instances(), *self.instances("us-west-2")]
        return [each for each in everywhere if each["State"]["Name"] != "terminated"]


class _Client(Client):
    """Starts the scheduler as the site's own commands would, not as a child of the tests."""

    def __init__(self, site):
        super().__init__(site.home)
        self._site = site

    def connect(self):
        while not (connection := daemon.try_connect(self.home)):
            self._site.cli("scheduler", "start")
        return connection

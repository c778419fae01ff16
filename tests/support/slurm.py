"""Debian's real Slurm with two nodes and an ordinary user, in namespaces of its own.

The only way in is OpenSSH, whose server is started for each connection.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hybridrun.agent.host.processes import all_processes, family
from hybridrun.sandbox.hosts import add_gpus
from hybridrun.ssh import keys
from hybridrun.sync.files import write_atomically
from tests.support.needs import need
from tests.support.openssh import GUARDS, SSHD
from tests.support.waiting import until

APPTAINER = Path(__file__).parents[2] / ".venv/apptainer/bin/apptainer"
USER, UID = "ada", 54321
_FREEZER = Path("/sys/fs/cgroup/freezer")

_SLURM_CONF = """\
ClusterName=campus
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket=/run/munge.sock
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile={root}/slurmctld.log
SlurmdLogFile={root}/slurmd-%n.log
ProctrackType=proctrack/{tracking}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=20
MpiDefault=none
GresTypes=gpu
NodeName=DEFAULT CPUs=4 RealMemory=8000 Gres=gpu:a100:2
NodeName={node}1 NodeHostname=login NodeAddr=127.0.0.1 Port=7001
NodeName={node}2 NodeHostname=login NodeAddr=127.0.0.1 Port=7002
PartitionName=gpu Nodes=ALL Default=YES PriorityTier=1
PartitionName=short Nodes=ALL MaxTime=1 PriorityTier=1
PartitionName=owners Nodes=ALL PriorityTier=2
"""
# The second address is for getaddrinfo, which otherwise takes the machine to have no IPv4.
_BOOT = """\
set -e
ip link set lo up; ip address add 192.0.2.1/32 dev lo; hostname login
mount -t tmpfs tmpfs /run; mkdir /run/sshd
for file in passwd group hosts; do mount --bind $file /etc/$file; done
{uncover}
munged --force --key-file=$PWD/munge.key --socket=/run/munge.sock --pid-file=/run/munge.pid \\
    --seed-file=/run/munge.seed --log-file=/run/munge.log
slurmctld; slurmd -N {node}1; slurmd -N {node}2
: > up
cat
"""


class Cluster:
    def __init__(self, tracking="cgroup"):
        """With `cgroup`, a step's end kills all that it started. With `linuxproc` it does not."""
        need(os.getuid() == 0 and shutil.which("slurmctld", path="/usr/sbin"), "root and Slurm")
        self.root = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.home, self.scratch = self.root / "home", self.root / "scratch"
        self.node = f"n{os.urandom(3).hex()}x"  # Each node has a cgroup of its name.
        self._tracking = tracking if _FREEZER.exists() else "linuxproc"
        self._env = os.environ | {"SLURM_CONF": str(self.root / "slurm.conf")}
        self._env["PATH"] += ":/usr/sbin"

    def __enter__(self):
        self._write_files()
        spaces = "--mount", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"
        command = ["unshare", *spaces, "sh", "-c", _BOOT.format(node=self.node, uncover=_uncover())]
        self._init = subprocess.Popen(command, cwd=self.root, env=self._env, stdin=subprocess.PIPE)
        until(lambda: (self.root / "up").exists() or self._init.poll() is not None)
        pid = str(family(all_processes(), self._init.pid)[1].pid)
        self.enter = ["nsenter", "--target", pid, "--mount", "--net", "--uts", "--pid"]
        self._write_ssh_files()
        until(lambda: self.run("sinfo -hN -p gpu -o%T").split() == ["idle", "idle"])
        return self

    def __exit__(self, *_):
        self._init.communicate()  # With its first process, all in the namespace end.
        for folder in sorted(_FREEZER.glob(f"slurm*{self.node}*/**"), reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        shutil.rmtree(self.root)

    def run(self, command):
        """Run a command as the cluster's admin."""
        return subprocess.check_output([*self.enter, "sh", "-c", command], env=self._env, text=True)

    def jobs(self, columns="%i"):
        return self.run(f"squeue -h -u {USER} -o {shlex.quote(columns)}").splitlines()

    def processes(self):
        """Return the processes in the cluster's namespaces, those of its logins too."""

        def namespace(pid):
            with contextlib.suppress(OSError):
                return os.readlink(f"/proc/{pid}/ns/pid")

        ours = os.readlink(f"/proc/{self._init.pid}/ns/pid_for_children")
        return [process for process in all_processes() if namespace(process.pid) == ours]

    def clear(self):
        self.run("squeue -h -o%i | xargs -r scancel; scontrol reconfigure")
        until(lambda: not self.run("squeue -h"))

    def add_to(self, site, **settings):
        defaults = {"host": "campus", "workdir": "~/jobs", "scratch": str(self.scratch)}
        defaults |= {"python": sys.executable, "apptainer": str(APPTAINER), "idle_timeout": "2s"}
        config = self.root / "ssh_config"
        if theirs := site.inventory().get("ssh_config"):
            config = site.root / "ssh_config"
            config.write_text(
                f"Include {self.root}/ssh_config {site.home.inventory.parent / theirs}\n"
            )
        site.edit_inventory(ssh_config=str(config), slurm={"campus": defaults | settings})
        site.edit_inventory(
            machines=site.inventory().get("machines", []), timeouts={"settle": "0.3s"}
        )

    def ssh(self, *arguments):
        command = ["ssh", "-F", self.root / "ssh_config", *arguments, "campus"]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)

    def _write_files(self):
        root = self.root
        root.chmod(0o755)
        for folder in (self.home, self.scratch, root / "state"):
            folder.mkdir()
            os.chown(folder, UID, UID)
        add_gpus(root, "NVIDIA A100-SXM4-40GB", 2, 40960)
        for number in range(2):
            os.mknod(root / f"gpu{number}", 0o20666, os.makedev(1, 3))
        write_atomically(root / "munge.key", os.urandom(128))
        account = f"{USER}:*:{UID}:{UID}::{self.home}:/bin/sh\n"
        for name, text in {
            "slurm.conf": _SLURM_CONF.format(root=root, node=self.node, tracking=self._tracking),
            "gres.conf": f"Name=gpu Type=a100 File={root}/gpu[0-1]\n",
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
            "hosts": "127.0.0.1 localhost login\n",
            "passwd": Path("/etc/passwd").read_text() + account,
            "group": f"{Path('/etc/group').read_text()}{USER}:x:{UID}:\n",
        }.items():
            (root / name).write_text(text)

    def _write_ssh_files(self):
        root = self.root
        for name in ("id", "host"):
            write_atomically(root / name, private := keys.new_private_key())
            (root / f"{name}.pub").write_text(keys.public_key(private))
        (root / "known").write_text(f"campus {(root / 'host.pub').read_text()}\n")
        (root / "sshd_config").write_text(
            f"HostKey {root}/host\nAuthorizedKeysFile {root}/id.pub\nUsePAM no\nStrictModes no\n"
            f"PasswordAuthentication no\nMaxSessions 2\nSetEnv SLURM_CONF={root}/slurm.conf "
            f"PATH={root}/bin:/usr/bin:/bin {GUARDS}\n"
        )
        server = shlex.join([*self.enter, SSHD, "-i", "-f", f"{root}/sshd_config"])
        (root / "ssh_config").write_text(
            f"Host campus\n  User {USER}\n  ProxyCommand {server}\n  IdentityFile {root}/id\n"
            f"  UserKnownHostsFile {root}/known\n  ControlPath {root}/master\n"
        )


def _uncover():
    """Return commands that let the user reach our Python, even if it is in root's closed home."""
    needed, closed, back = [Path(sys.base_prefix), Path(__file__).parents[2]], set(), []
    for number, path in enumerate(needed):
        closed.update([above for above in path.parents if not above.stat().st_mode & 1][-1:])
        back.append(f"mkdir -p {path}; mount --bind /run/{number} {path}")
    aside = [f"mkdir /run/{n}; mount --bind {path} /run/{n}" for n, path in enumerate(needed)]
    return "\n".join([*aside, *(f"mount -t tmpfs tmpfs {path}" for path in closed), *back])

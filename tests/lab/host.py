"""A host with its own namespaces, folders, OpenSSH server and Docker engine."""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import docker

from hybridrun.agent.host.processes import all_processes, family
from hybridrun.sandbox import fence
from tests.support.waiting import until

NETWORK = "10.213.0.0/24"
HUB = "10.213.0.1"
IMAGE = "lab/python"

_HERE = Path(__file__).parent
_UID = 4000
_LENT = ["/usr", *{each for each in (sys.base_prefix, sys.prefix) if not each.startswith("/usr")}]
_SSHD_CONFIG = """\
HostKey /run/lab/etc/ssh/ssh_host_ed25519_key
PidFile none
UsePAM no
StrictModes no
PasswordAuthentication no
SetEnv PATH=/run/lab/bin:/usr/bin:/bin AWS_EC2_METADATA_DISABLED=true \
AWS_ACCESS_KEY_ID=lab AWS_SECRET_ACCESS_KEY=lab AWS_ENDPOINT_URL=http://127.0.0.1:9
"""


class LabHost:
    """`root` holds the host key and the login's home, or else the user data that makes them."""

    def __init__(self, root, login, number, small_disk=False, in_background=False):
        """A host whose user data calls its cloud must boot `in_background`, to get an answer."""
        self.root = root
        self.address = f"10.213.0.{number}"
        self._login = login
        self._number = number
        self._name = f"host-{os.getpid()}-{number}"
        self._processes = []
        self._natives = None
        self._is_instance = (root / "user-data").exists()
        self._disk = root / (f"home/{login}" if self._is_instance else "var/tmp")
        (root / "var/tmp").mkdir(parents=True)
        if self._is_instance or small_disk:  # The mount is private to the lab.
            small = f"mount -t tmpfs -o size=96m,mode=755 tmpfs {self._disk}"
            subprocess.run(small.split(), check=True)
        self._is_doomed = False
        self._booting = threading.Thread(target=self._boot)
        self._booting.start()
        if not in_background:
            self._booting.join()
            assert self.has_booted

    @property
    def has_booted(self):
        return self._natives is not None

    def _boot(self):
        if self._is_instance:
            self._start(fence.command(self.root))
            until(lambda: (self.root / "booted").exists() or self._is_doomed)
        if not self._is_doomed:
            self._lay_out()
            self.power_on()

    def power_on(self):
        (self.root / "ready").unlink(missing_ok=True)
        interface = f"enp{self._number}s0"  # Different on each host, as in a real lab.
        init = self._start(
            [
                *("unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork"),
                *("--kill-child", "--mount-proc", "sh", _HERE / "init.sh"),
                *(self.root, self._name, interface, f"{self.address}/24", *_LENT),
            ]
        )
        until(lambda: os.readlink(f"/proc/{init.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        cable = f"cable{self._number}"
        subprocess.run(["ip", "link", "delete", cable], capture_output=True, check=False)
        mac = f"02:00:00:00:00:{self._number:02x}"
        _ip(f"link add {cable} type veth peer name {interface} address {mac} netns {init.pid}")
        _ip(f"link set {cable} master hub up")
        with contextlib.closing(until(self._engine)) as engine:
            if not engine.images.list(IMAGE):
                path = f"ENV PATH={Path(sys.executable).parent}:/bin"
                engine.api.import_image_from_data(_image(), IMAGE, changes=[path])
        (self.root / "ready").touch()
        until(lambda: any("[listener]" in " ".join(each.argv) for each in self._everyone()))
        self._natives = {each.pid for each in self._everyone()}

    def cut_power(self):
        self._is_doomed = True
        self._booting.join()
        doomed = [each.pid for each in self._everyone()]
        for pid in doomed[:2]:  # The namespace's init takes the rest with it, all at once.
            _kill(pid)
        for pid in doomed:
            _kill(pid)
        for process in self._processes:
            process.wait()
        until(lambda: not set(doomed) & {each.pid for each in all_processes()})
        self._processes = []
        if self._is_instance:
            subprocess.run(["umount", "--lazy", self._disk], check=True)
        for folder, _, _ in os.walk("/sys/fs/cgroup", topdown=False):  # Others' come and go.
            if f"hybridrun-lab-{self._name}" in Path(folder).parts:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)

    def cut_link(self):
        _ip(f"link set cable{self._number} nomaster")

    def mend_link(self):
        if self._processes:  # Or else it has lost its power since, and its cable with it.
            _ip(f"link set cable{self._number} master hub")

    def fill_disk(self):
        assert self._disk.is_mount(), "only a small disk of the lab's own may be filled"
        with open(self._disk / "filler", "ab", buffering=0) as filler, contextlib.suppress(OSError):
            while filler.write(bytes(1 << 20)):
                pass

    def free_disk(self):
        (self._disk / "filler").unlink(missing_ok=True)

    def kill(self, role):
        """Every "agent" or "sidecar" on this host. True if there was one."""
        return kill_role(self._everyone(), role)

    def guests(self):
        """The commands of the processes that were not there when it had booted."""
        return [" ".join(each.argv) for each in self._everyone() if each.pid not in self._natives]

    def _everyone(self):
        processes = all_processes()
        return [each for root in self._processes for each in family(processes, root.pid)]

    def _start(self, command):
        with (self.root / "console.log").open("ab") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={"PATH": os.defpath}
            )
        self._processes.append(process)
        return process

    def _engine(self):
        with contextlib.suppress(docker.errors.DockerException):
            return docker.DockerClient(f"unix://{self.root}/docker.sock")

    def _lay_out(self):
        login, root = self._login, self.root
        files = {
            "passwd": "root:*:0:0::/root:/bin/sh\nsshd:*:101:65534::/run/sshd:/bin/false\n"
            f"{login}:*:{_UID}:{_UID}::/home/{login}:/bin/sh\n",
            "group": f"root:x:0:\ndocker:x:999:{login}\n{login}:x:{_UID}:\n",
            "hosts": f"127.0.0.1 localhost\n127.0.1.1 {self._name}\n",
            "docker.json": '{"deprecated-key-path": "/run/lab/etc/key.json"}' if _old() else "{}",
            "lent": "\n".join(_LENT),
            "ssh/sshd_config": _SSHD_CONFIG,
        }
        for name, text in files.items():
            (root / "etc" / name).write_text(text)
        shutil.copy(_HERE / "gpu_hook.py", root / "bin/nvidia-container-runtime-hook")
        (root / "bin/nvidia-container-runtime-hook").chmod(0o755)
        (root / "var/tmp").chmod(0o1777)
        subprocess.run(["chown", "-R", f"{_UID}:{_UID}", root / "home" / login], check=True)


def kill_role(processes, role):
    """Kill each "agent" or "sidecar" among the processes. Return True if there was one."""
    module = {"agent": "hybridrun.agent.daemon", "sidecar": "hybridrun.agent.attempt.sidecar"}
    doomed = [process.pid for process in processes if module[role] in process.argv]
    for pid in doomed:
        _kill(pid)
    return bool(doomed)


def _old():
    """Engines before 23 write a key into the machine's /etc unless told otherwise."""
    return "version 20." in subprocess.check_output(["dockerd", "--version"], text=True)


def _image():
    """Busybox, and empty folders for the hook to mount the Python environment on."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:

        def add(name, kind, target="", data=b""):
            member = tarfile.TarInfo(name.lstrip("/"))
            member.type, member.linkname, member.size, member.mode = kind, target, len(data), 0o755
            tar.addfile(member, io.BytesIO(data))

        busybox = shutil.which("busybox")
        tar.add(busybox, "bin/busybox")
        for applet in subprocess.check_output([busybox, "--list"], text=True).split():
            if applet != "busybox":
                add(f"bin/{applet}", tarfile.SYMTYPE, "busybox")
        for folder in ("/tmp", "/root", *_LENT):
            add(folder, tarfile.DIRTYPE)
        for folder in ("lib", "lib64"):
            add(folder, tarfile.SYMTYPE, f"usr/{folder}")
        add("etc/passwd", tarfile.REGTYPE, data=b"root:x:0:0::/root:/bin/sh\n")
    return archive.getvalue()


def _ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def _kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)

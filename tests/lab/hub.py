"""The lab's process, in a network namespace with no way out: a bridge, hosts and stand-in clouds.

It takes lines of JSON on standard input, such as `["cut_link", "ws1"]`, and answers each with one.
"""

import contextlib
import itertools
import json
import subprocess
import sys
from pathlib import Path

from hybridrun.sandbox.hosts import add_gpus
from hybridrun.ssh import keys
from hybridrun.sync.files import write_atomically
from tests.lab.clouds import Clouds
from tests.lab.host import HUB, LabHost


def main(folder, small_disks):
    for command in ("link set lo up", "link add hub address 02:00:00:00:00:01 up type bridge"):
        subprocess.run(["ip", *command.split()], check=True)
    subprocess.run(["ip", "address", "add", f"{HUB}/24", "dev", "hub"], check=True)
    numbers = itertools.count(2)
    login_key = keys.new_private_key()
    write_atomically(folder / "id", login_key)
    hosts, config = {}, ""

    with contextlib.ExitStack() as stack:
        for name in ("ws1", "ws2"):
            root, host_key = folder / name, keys.new_private_key()
            (root / "etc/ssh").mkdir(parents=True)
            (root / "home/lab/.ssh").mkdir(parents=True)
            write_atomically(root / "etc/ssh/ssh_host_ed25519_key", host_key)
            (root / "home/lab/.ssh/authorized_keys").write_text(keys.public_key(login_key))
            add_gpus(root, "NVIDIA RTX A6000", 2, 49140)
            host = hosts[name] = LabHost(root, "lab", next(numbers), small_disks)
            stack.callback(host.cut_power)
            config += f"Host {name}\n  HostName {host.address}\n  User lab\n"
            with (folder / "known_hosts").open("a") as known_hosts:
                known_hosts.write(f"{host.address} {keys.public_key(host_key)}\n")
        config += f"Host *\n  IdentityFile {folder}/id\n  UserKnownHostsFile {folder}/known_hosts\n"
        (folder / "ssh_config").write_text(config)
        clouds = Clouds(
            folder, lambda root, login, **how: LabHost(root, login, next(numbers), **how)
        )
        stack.callback(clouds.close)

        print(json.dumps(clouds.aws.url), flush=True)
        for line in sys.stdin:
            print(json.dumps(obey(json.loads(line), hosts, clouds)), flush=True)


def obey(command, hosts, clouds):
    match command:
        case ["preempt", instance, notice]:
            return clouds.preempt(instance, notice)
        case ["instances"]:
            return clouds.instances()
        case ["conditions", cloud, changes]:
            return getattr(clouds, cloud).conditions.change(changes)
        case ["settings", cloud]:
            return getattr(clouds, cloud).settings()
        case ["bills"]:
            return clouds.bills()
        case [action, name, *arguments] if name in hosts:
            return getattr(hosts[name], action)(*arguments)
        case [action, instance, *arguments]:
            return clouds.act_on(instance, action, arguments)


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--small-disks" in sys.argv)

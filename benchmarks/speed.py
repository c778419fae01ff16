"""`make bench`: each speed target, and whether it is met. Arguments name the parts to run."""

import importlib.util
import shutil
import subprocess
import sys

from benchmarks import dispatch, scale

PARTS = {
    "slurm": dispatch.beside_slurm,
    "hyperqueue": dispatch.beside_hyperqueue,
    "container": dispatch.in_a_container,
    "notice": dispatch.after_a_notice,
    "commands": scale.commands,
    "decisions": scale.decisions,
    "rest": scale.at_rest,
}


def main() -> None:
    parts = sys.argv[1:] or list(PARTS)
    if set(parts) - PARTS.keys():
        sys.exit(f"the parts are {', '.join(PARTS)}")
    if "slurm" in parts and not shutil.which("slurmctld"):
        sys.exit("this needs Slurm; install the packages slurm-wlm and munge")
    if "hyperqueue" in parts and not importlib.util.find_spec("hyperqueue"):
        sys.exit("this needs HyperQueue's Python package; run 'make bench', which installs it")
    if subprocess.check_output(["ip", "-oneline", "address"]):
        sys.exit("this needs a network namespace of its own; run 'make bench', as root")
    # Slurm resolves no name, not even its own, while 127.0.0.1 is the only address.
    for command in ("link set lo up", "address add 127.0.0.2/8 dev lo"):
        subprocess.run(["ip", *command.split()], check=True)
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    main()

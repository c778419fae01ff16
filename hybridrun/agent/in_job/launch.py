"""Our stand-in for torchrun, horovodrun, mpirun and deepspeed, and our front for Accelerate.

A job reaches it through its PATH, or through `startup.py`. It keeps what the command says about
the ranks, and replaces what it says about machines, ports and GPUs with what the job was given.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import socket
import sys
import time
from pathlib import Path
from typing import NoReturn

from hybridrun.agent.in_job import children, ranks, rendezvous, startup
from hybridrun.agent.in_job.children import Child
from hybridrun.agent.in_job.ranks import Group, Plan
from hybridrun.agent.in_job.startup import say
from hybridrun.model import launchers
from hybridrun.model.launchers import Launch, Tool

_AS_MPI_RANK = "--as-mpi-rank"
_ACCELERATE_PLACEMENT = (
    "num-processes num-machines machine-rank main-process-ip main-process-port gpu-ids "
    "rdzv-backend rdzv-conf deepspeed-multinode-launcher"
)
_ACCELERATE_MODES = "config-file cpu tpu multi-gpu use-deepspeed use-fsdp use-megatron-lm"
_MOST_FILES_SEARCHED = 1000
_MOST_READ = 1 << 20
_MOST_RANKS = 4096


def main(library: Path) -> None:
    """The arguments are the command as it was typed, from the launcher's name or `python` on."""
    words, control = sys.argv[1:], library.parent / "control"
    if words[0] == _AS_MPI_RANK:
        _become_mpi_rank(Group(*json.loads(words[1])), words[2:])
    launch = launchers.read(words)
    if launch is None or launch.is_question or not launch.program:
        _become_real(words)
    if (control / "stop").exists():  # The job is stopping, and nothing would tell new ranks so.
        sys.exit(128 + signal.SIGTERM)
    plan = _take_plan()
    startup.keep_to_own_gpus()
    if launch.has_several_programs or _reaches_the_nodes_itself(launch, plan.group):
        _become_real(words)
    if launch.unknown:
        say(f"{launch.tool.value} runs without {', '.join(launch.unknown)}, which we do not know")
    for name, value in launch.variables.items():
        if not name or "=" in name:
            sys.exit(f"hybridrun: {name!r} cannot name a variable; give the name, then the value")
        os.environ[name] = value
    startup.keep_to_own_gpus()  # A flag may have set the variable again.
    try:
        os.chdir(launch.value("wdir") or ".")
    except OSError as error:
        sys.exit(f"hybridrun: mpirun cannot enter {error.filename}: {error.strerror}")
    if plan.rank is not None:
        _become(_command(launch, plan.group.ranks.index(plan.rank)))
    if launch.has("standalone") and len(plan.group.layout) > 1 and not plan.least_workers:
        say("with --standalone, each node runs ranks of its own; leave it out to train together")
        plan = _alone()
    if len(plan.group.layout) == 1:
        _choose_gpus(launch)
    group = _group(launch, plan)
    for name, value in ranks.defaults(group, launch.tool.is_for_horovod).items():
        os.environ.setdefault(name, value)
    children.note_failed_rank(control, None)
    if launch.tool is Tool.ACCELERATE:
        _become_accelerate(launch, group)
    startup.note_workers(group.size)
    if launch.tool.is_for_horovod:
        _meet_for_horovod(group)
    sys.exit(children.run(_children(launch, group, library), control))


def _take_plan() -> Plan:
    """A launcher that is called under `exec`, or by a rank, has no plan, and keeps to its node."""
    if ranks.PLAN in os.environ:
        return Plan.decode(os.environ.pop(ranks.PLAN))
    return _alone()


def _alone() -> Plan:
    job = int(os.environ.get("HYBRIDRUN_JOB_ID", "0"))
    return Plan(Group([len(_gpus()) or 1], 0, ["127.0.0.1"], 0, "lo", job))


def _reaches_the_nodes_itself(launch: Launch, group: Group) -> bool:
    """A script that names this job's own nodes means its launcher to reach them by SSH."""
    hosts = launch.value("hosts") + _start_of(launch.value("hostfile"))
    return len(group.addresses) > 1 and set(group.addresses) <= set(re.findall(r"[\d.]+", hosts))


def _start_of(path: str | Path) -> str:
    """Return the first part of a file's text, or nothing if it cannot be read."""
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            return file.read(_MOST_READ)
    return ""


def _gpus() -> list[str]:
    """Return the GPUs that the command can see."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", os.environ.get(startup.GPUS, ""))
    return [gpu for gpu in visible.split(",") if gpu not in ("", "-1")]


def _choose_gpus(launch: Launch) -> None:
    """Flags that name GPUs choose among the job's own, so that launchers can run side by side."""
    included, excluded = (
        re.findall(r"[0-9]+", value) if re.fullmatch(r"[0-9,]+", value) else []
        for value in (
            launch.value("gpu-ids") or launch.value("include").partition(":")[2],
            launch.value("exclude").partition(":")[2],
        )
    )
    gpus = [gpu for number, gpu in enumerate(_gpus()) if str(number) not in excluded]
    if gpus and (included or excluded):
        chosen = startup.own_gpus_for(included, gpus) if included else gpus
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(chosen)


def _group(launch: Launch, plan: Plan) -> Group:
    """Return the ranks to start: as many as the command says, or else one for each GPU."""
    group, (per_node, nodes, total), gpus = plan.group, launch.count, len(_gpus())
    layout = group.layout
    if per_node and plan.least_workers and not total:
        total = (per_node * (nodes or 1),) * 2
    if total:
        # The launcher that trains gets all of the job's workers, and a smaller one what it asks.
        if total[0] == total[1] and not (plan.least_workers and plan.least_workers <= total[0]):
            layout = _spread(total[0], layout)
    elif per_node:
        layout = [per_node] * len(layout)
    elif len(layout) == 1 and gpus:
        layout = [gpus]
    if not layout[group.node]:
        sys.exit(0)
    if layout[group.node] > _MOST_RANKS:
        problem = f"{launch.tool.value} asks for {layout[group.node]:,} ranks on this node"
        sys.exit(f"hybridrun: {problem}, and the limit is {_MOST_RANKS:,}; ask for fewer")
    if gpus and layout[group.node] > gpus:
        wanted = layout[group.node]
        say(f"{wanted} ranks share this node's {gpus} GPU(s); for one each, give --gpus {wanted}")
    layout = [here for here in layout if here]
    # A port of its own lets a script run several launchers at once.
    return group._replace(layout=layout, port=group.port if len(layout) > 1 else _free_port())


def _spread(total: int, room: list[int]) -> list[int]:
    """Fill the nodes in order, and share out evenly the ranks for which there is no room."""
    layout = [min(here, max(0, total - sum(room[:node]))) for node, here in enumerate(room)]
    each, more = divmod(total - sum(layout), len(layout))
    return [here + each + (node < more) for node, here in enumerate(layout)]


def _children(launch: Launch, group: Group, library: Path) -> list[Child]:
    if launch.tool is Tool.MPIRUN:
        real = _find_real("mpirun")
        if real and len(group.layout) == 1:
            return [_real_mpirun(real, launch, group, library)]
        if group.node == 0 and group.size > 1:
            why = "across machines" if real else "as there is no MPI here"
            say(f"{why}, the ranks meet through Horovod's Gloo, and cannot call MPI themselves")
    variables = {
        Tool.HOROVODRUN: ranks.for_horovod,
        Tool.MPIRUN: ranks.for_mpi,
        Tool.DEEPSPEED: ranks.for_deepspeed,
    }.get(launch.tool, ranks.for_torch)
    return [
        Child(rank, _command(launch, local_rank), {**os.environ, **variables(group, rank)})
        for local_rank, rank in enumerate(group.ranks)
    ]


def _command(launch: Launch, local_rank: int) -> list[str]:
    program, *arguments = launch.program
    if launch.tool is Tool.DEEPSPEED and not launch.has("no-local-rank"):
        arguments.insert(0, f"--local_rank={local_rank}")
    if launch.tool is Tool.TORCH_LAUNCH and not launch.has("use-env"):
        arguments.insert(0, f"{_local_rank_flag(Path(program))}={local_rank}")
    if launch.tool.is_for_horovod or launch.has("no-python"):
        return [program, *arguments]
    return [sys.executable, "-u", *["-m"] * launch.has("module"), program, *arguments]


def _local_rank_flag(script: Path) -> str:
    """PyTorch 2 changed the flag's spelling, and many scripts accept only one of the two."""
    folders = itertools.product((script.parent, Path()), ("*.py", "*/*.py"))
    nearby = itertools.chain([script], *(folder.glob(pattern) for folder, pattern in folders))
    with contextlib.suppress(OSError):  # The script's path may be too long to be one.
        for text in map(_start_of, itertools.islice(nearby, _MOST_FILES_SEARCHED)):
            for flag in ("--local-rank", "--local_rank"):
                if any(f"{flag}{quote}" in text for quote in "'\""):
                    return flag
    return "--local_rank"


def _meet_for_horovod(group: Group) -> None:
    """Serve the rendezvous, or wait for it, since Horovod's ranks fail if it is not up."""
    if group.node == 0:
        rendezvous.serve(group.port, group.addresses, Path(os.devnull))
        return
    while True:
        with socket.socket() as probe:
            if probe.connect_ex((group.addresses[0], group.port)) == 0:
                return
        time.sleep(0.1)


def _real_mpirun(mpirun: str, launch: Launch, group: Group, library: Path) -> Child:
    """On one machine, the real mpirun starts the ranks, so that they can call MPI."""
    allowances = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    # If ranks were bound to cores, every job on the machine would get the same ones.
    command = [mpirun, "-n", str(group.size), "-bind-to", "none", sys.executable, "-I", "-S"]
    command += [str(library / startup.ENTRY), _AS_MPI_RANK, json.dumps(group), *launch.program]
    return Child(None, command, {**allowances, **os.environ})


def _become_mpi_rank(group: Group, command: list[str]) -> NoReturn:
    """A Horovod that was built with MPI uses it. One that was not finds the rendezvous."""
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    variables = ranks.for_horovod(group, rank)
    del variables["HOROVOD_CONTROLLER"], variables["HOROVOD_CPU_OPERATIONS"]
    os.environ.update(variables)
    _become(command)


def _become_accelerate(launch: Launch, group: Group) -> NoReturn:
    """Accelerate's launcher configures the training too, so the real one must run."""
    kept = [flag.typed for flag in launch.flags if flag.name not in _ACCELERATE_PLACEMENT.split()]
    placement = {
        "num_processes": group.size,
        "num_machines": len(group.layout),
        "machine_rank": group.node,
        "main_process_ip": group.addresses[0],
        "main_process_port": group.port,
        "gpu_ids": "all",
        "rdzv_backend": "static",
        "deepspeed_multinode_launcher": "standard",  # The others would reach the nodes by SSH.
    }
    command = [sys.executable, "-m", "accelerate.commands.launch", *itertools.chain(*kept)]
    command += [f"--{name}={value}" for name, value in placement.items()]
    if group.size > 1 and not any(map(launch.has, _ACCELERATE_MODES.split())):
        command.append("--multi_gpu")  # Otherwise it may start only one of the ranks.
    startup.note_workers(len(group.layout))  # If it starts more ranks, they note that themselves.
    os.environ[startup.REAL_LAUNCHER] = "1"
    _become([*command, *launch.program])


def _become_real(words: list[str]) -> NoReturn:
    real = sys.executable if words[0] == "python" else _find_real(words[0])
    if real is None:
        say(f"{words[0]} is not installed here, and this command needs the real one")
        sys.exit(127)
    os.environ[startup.REAL_LAUNCHER] = "1"
    _become([real, *words[1:]])


def _find_real(name: str) -> str | None:
    folders = [path for path in os.get_exec_path() if not Path(path, "..", startup.ENTRY).exists()]
    return shutil.which(name, path=os.pathsep.join(folders))


def _become(command: list[str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    try:
        os.execvp(command[0], command)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        sys.exit(127)
    except ValueError:
        say("the program's name is empty; check the variable that should hold it")
        sys.exit(127)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])

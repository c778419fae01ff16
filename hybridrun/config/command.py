"""Giving a job the GPUs that the launchers in its `run` ask for."""

import re
from dataclasses import dataclass, replace

from hybridrun.config import scripts
from hybridrun.config.scripts import Call, Reading
from hybridrun.model import launchers
from hybridrun.model.errors import BadInput
from hybridrun.model.gpus import MAX_PER_NODE, GpuRequest
from hybridrun.model.launchers import Launch, Tool
from hybridrun.model.spec import MAX_NODES, MAX_WORKERS, JobSpec, Launcher
from hybridrun.model.units import counted

_COUNT_FLAGS = "nproc-per-node", "nnodes", "np", "num-processes", "num-gpus"
_LONGEST_CONFIG = 10_000
_FIRST_NODE_ONLY = '{ [ "$HYBRIDRUN_NODE_RANK" = 0 ] || exit 0; }'
_REST_OF_PIPELINE = re.compile(
    r"""(?:[^'"\\;&|\n#]|\\.|'[^']*'|"(?:[^"\\]|\\.)*"|[<>]&|&>|\|(?!\|))*(?:#[^\n]*)?""", re.DOTALL
)
_COUNT_IN_CONFIG = re.compile(r"(?m)^(num_processes|num_machines): *['\"]?(\d+)")
_HAS_BRANCHES = re.compile(
    r"(?m)(^|[;&|])[ \t]*((for|while|until|if|case|function)\b|\(|\w+ ?\(\))"
)


@dataclass(frozen=True)
class Found:
    """A call of a launcher."""

    launch: Launch
    call: Call

    @property
    def ranks(self) -> int:
        count = self.launch.count
        return count.total[1] if count.total else (count.per_node or 0) * (count.nodes or 1)

    @property
    def name(self) -> str:
        return self.launch.tool.value + (f" in {self.call.script}" if self.call.script else "")


def find(reading: Reading) -> list[Found]:
    found = []
    for call in reading.calls:
        launch = launchers.read(call.words)
        if launch and not launch.is_question:
            found.append(Found(_with_config_file(launch, call), call))
    return found


def with_launchers(spec: JobSpec, found: list[Found]) -> tuple[JobSpec, list[str]]:
    """Return the job as its launchers need it, and what the user should know before it runs."""
    if not found:
        return spec, []
    for each in found:
        if each.call.script is None:
            _check(each.launch)
    largest = max(found, key=lambda each: each.ranks)
    launcher = Launcher.HOROVOD if largest.launch.tool.is_for_horovod else Launcher.TORCHRUN
    retries = largest.launch.number("max-restarts") or spec.retries
    rank_command = _as_rank_command(spec, largest) if len(found) == 1 else None
    spec, notices = _with_count(spec, largest, is_all=rank_command is not None)
    _check_limits(spec, largest)
    spec = replace(spec, launcher=launcher, retries=retries, launcher_in_run=not rank_command)
    notices += filter(None, (_doubt(spec, each) for each in found))
    return replace(spec, run=rank_command or _rest_on_first_node(spec, found[-1])), notices


def _with_config_file(launch: Launch, call: Call) -> Launch:
    """Accelerate may have its counts in a file, whose lines stand for flags."""
    config = scripts.text_of(call.folder, launch.value("config-file")) or ""
    counts = dict(_COUNT_IN_CONFIG.findall(config, 0, _LONGEST_CONFIG))
    defaults = launchers.read(["accelerate-launch", *(f"--{key}={n}" for key, n in counts.items())])
    if defaults and launch.tool is Tool.ACCELERATE:
        return replace(launch, flags=defaults.flags + launch.flags)
    return launch


def _check(launch: Launch) -> None:
    if not (launch.program or launch.unknown):
        raise BadInput(f"the {launch.tool.value} command names no program; add one, like train.py")
    for name in _COUNT_FLAGS:
        value = launch.value(name)
        if (
            value
            and not launch.number(name)
            and not re.search(r"^(auto|[cgx]pu|-1|\d+:\d+)$|[$`{]", value)
        ):
            advice = f"give a whole number from 1 to {MAX_WORKERS:,}"
            raise BadInput(f"--{name} {value!r} is not a count; {advice}")


def _check_limits(spec: JobSpec, found: Found) -> None:
    least, most = spec.workers or (1, 1)
    if least > most:
        raise BadInput(
            f"{found.name} asks for at least {least} ranks and at most {most}; swap them"
        )
    for count, limit, noun in (
        (max(most, spec.ranks or 0), MAX_WORKERS, "ranks"),
        (spec.nodes, MAX_NODES, "nodes"),
        (spec.shape.gpus.count, MAX_PER_NODE, "GPUs on a node"),
    ):
        if count > limit:
            problem = f"{found.name} asks for {count:,} {noun}"
            raise BadInput(f"{problem}, and the limit is {limit:,}; ask for fewer")


def _as_rank_command(spec: JobSpec, found: Found) -> str | None:
    """If `run` is one launcher and nothing else, return what each of its ranks runs.

    The agent then starts the ranks itself, and so can tell when one of them never joins the others.
    """
    launch, call, command = found.launch, found.call, found.call.command
    if launch.tool not in (Tool.TORCHRUN, Tool.HOROVODRUN) or call.is_nested or spec.interactive:
        return None
    is_as_typed = len(call.words) == len(command.words) and launch.program
    if not is_as_typed or "$" in launch.program[0]:  # A variable there may hold more flags.
        return None
    first_word = command.starts[len(command.words) - len(launch.program)]
    before, flags = spec.run[: command.starts[0]], spec.run[command.starts[0] : first_word]
    program, after = spec.run[first_word : command.end], spec.run[command.end :]
    is_last = re.fullmatch(r"(#.*)?", after.strip())
    is_alone = is_last and re.fullmatch(r"\s*(\w+=[\w.,:/-]*\s+)*", before)
    is_plain = not re.search(r"[<>]", flags + program) and not re.search(r"[$`{]", flags)
    needs_more = launch.variables or launch.unknown or "CUDA_VISIBLE_DEVICES" in before
    if not (is_alone and is_plain) or needs_more:
        return None
    if launch.tool is Tool.TORCHRUN and not launch.has("no-python"):
        python = re.sub(r"torchrun$", "python", command.words[0])
        program = f"{python} -m {program}" if launch.has("module") else f"{python} {program}"
    return (before + program + after).strip()


def _with_count(spec: JobSpec, found: Found, is_all: bool) -> tuple[JobSpec, list[str]]:
    """Set the GPUs. `is_all` says that the job is nothing but this launcher."""
    per_node, nodes, total = found.launch.count
    if total and total[0] == total[1] and spec.nodes > 1 and total[0] % spec.nodes == 0:
        per_node, total = total[0] // spec.nodes, None
    gpus = spec.gpus.count if spec.gpus else 1
    wanted, given = (total[1], gpus * spec.nodes) if total else (per_node, gpus)
    spec = replace(spec, nodes=(nodes or spec.nodes) if is_all else max(nodes or 1, spec.nodes))
    if wanted is None or (total and total[0] == given == wanted > 1):
        return spec, []
    # `--gpus A100` counts as one GPU, and a called script may have a branch that needs only one.
    is_chosen = given > 1 or (found.call.script is not None and spec.gpus == GpuRequest(1))
    if is_chosen and (given != wanted or (total and total[0] == total[1])):
        problem = f"{found.name} asks for {counted(wanted, 'rank')}, "
        problem += f"and the job for {counted(given, 'GPU')}"
        if is_all or (given < wanted and found.call.script is None):
            raise BadInput(f"{problem}; make them agree, or leave out --gpus")
        return spec, [problem] if given != wanted else []
    if total:
        return replace(spec, workers=spec.workers or total), []
    if spec.workers:
        return spec, []
    request = spec.gpus and replace(spec.gpus, count=spec.gpus.count and wanted)
    return replace(spec, ranks=wanted, gpus=request), []


def _doubt(spec: JobSpec, found: Found) -> str | None:
    """Without a count, torchrun starts one rank. The other launchers look at the machine."""
    is_torch = found.launch.tool in (Tool.TORCHRUN, Tool.TORCH_LAUNCH)
    if found.launch.unknown:
        return f"{found.name} will run without {found.launch.unknown[0]}, which we do not know"
    if re.search(r"[$`{]", found.launch.value("nnodes")) and spec.nodes == 1 and not spec.workers:
        return f"we cannot tell how many nodes {found.name} means, so it gets one; give --nodes N"
    if found.ranks or spec.gpus or spec.workers or spec.ranks:
        return None
    may_hold_flags = any(word.startswith("$") for word in found.launch.program[:1])
    if is_torch and not (found.launch.has("nproc-per-node") or may_hold_flags):
        return None
    return f"we cannot tell how many ranks {found.name} means, so it gets one GPU; give --gpus N"


def _rest_on_first_node(spec: JobSpec, last: Found) -> str:
    """Every node runs the script, but what follows a launcher for the whole job should run once.

    PyTorch's launchers are made to be called on every node, so they count only at the very start.
    """
    run, end = spec.run, last.call.command.end
    is_first = re.fullmatch(r"\s*(\w+=\S*\s+)*", run[: last.call.command.starts[0]])
    is_for_whole_job = (
        last.launch.tool in (Tool.HOROVODRUN, Tool.MPIRUN, Tool.DEEPSPEED) or is_first
    )
    is_simple = not (last.call.is_nested or _HAS_BRANCHES.search(run))
    if not ((spec.nodes > 1 or spec.workers) and is_for_whole_job and is_simple):
        return run
    pipeline = _REST_OF_PIPELINE.match(run, end)
    assert pipeline is not None
    before, after = run[: pipeline.end()], run[pipeline.end() :]
    separator = re.match(r"(&&|;|\n)(?=\s*\S)", after)
    if separator is None or _FIRST_NODE_ONLY in run or "<<" in run[last.call.command.starts[0] :]:
        return run
    return f"{before}{separator[0]} {_FIRST_NODE_ONLY} {after}"

"""The options of the commands that submit a job: a flag for each job file key, and the command."""

import itertools
import os
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from hybridrun.cli.arguments import numbers
from hybridrun.cli.options import F
from hybridrun.client.api import Client
from hybridrun.config.jobfile import JobRequest, read_job
from hybridrun.model.errors import BadInput
from hybridrun.model.interactive import NO_SWEEP
from hybridrun.model.spec import JobSpec

_SCRIPTS = (".py", ".sh")
_AFTER_DASHES = "a command goes after --, as in: hybridrun run --"
_DATA_HELP = "Show a dataset, a local folder, a bucket's URL or the results of job:N in the job."
_repeated = partial(click.option, multiple=True)
_switch = partial(click.option, flag_value="true", default=None)
_OPTIONS = (
    click.argument("job_files", nargs=-1, type=click.Path(path_type=Path)),
    click.option("-d", "--detach", is_flag=True, help="Print the job's number and return."),
    click.option("--name", help="Default: the folder's name."),
    click.option("--image", help="A Docker image. Without one, the job is a plain process."),
    click.option("--build", metavar="DOCKERFILE", help="Build the image, once."),
    click.option("--gpus", metavar="REQUEST", help="Per node: 0, 0.25, 2, A100:4, 24GB+:2."),
    click.option("--nodes", metavar="N", help="How many machines."),
    click.option("--workers", metavar="N|N..M", help="GPUs in all, on as few machines as will do."),
    click.option("--schedule", metavar="STEP:N,...", help="Grow to N workers at each STEP."),
    click.option("--instance-type", metavar="TYPE", help="Run only on this type of instance."),
    click.option("--machine", metavar="NAME", help="Run only on this workstation."),
    _switch("--preemptible", help="Use idle GPUs, and give way to any other job."),
    click.option("--pause", metavar="auto|never", help="Whether it may be paused in place."),
    click.option("--shm", metavar="private|host", help="Whose /dev/shm its container has."),
    click.option("--cpus", metavar="N", help="Per node."),
    click.option("--memory", metavar="SIZE", help="RAM, per node."),
    click.option("--launcher", metavar="horovod|torchrun|none", help="Start a rank for each GPU."),
    click.option("--requirements", metavar="FILE", help="Python packages, installed once."),
    click.option("--setup", metavar="COMMAND", help="Run once on each node, first."),
    click.option("--run", metavar="COMMAND", help="A shell command, in place of one after --."),
    _repeated("--env", "-e", metavar="NAME=VALUE", help="Set a variable."),
    _repeated("--secrets", "--secret", metavar="NAME", help="From your shell."),
    _repeated("--data", metavar="FOLDER=SOURCE", help=_DATA_HELP),
    _repeated("--checkpoints", metavar="PATTERN", help="Where checkpoints appear."),
    click.option("--keep", metavar="N", help="How many resume points to keep."),
    click.option("--restore", metavar="folder|checkpoints", help="What it gets back on a resume."),
    _repeated("--exclude", metavar="PATTERN", help="Leave out of resume points."),
    click.option(
        "--resume-args", metavar="ARGUMENTS", help="Added on a resume: '--resume {checkpoint}'."
    ),
    _switch("--rehearse", help="Stop it once, to see if it is fit for spot."),
    click.option("--metrics", metavar="FILE", help="JSON Lines that it writes, for top to plot."),
    click.option("--burst", metavar="auto|never|now", help="When to rent."),
    click.option("--market", metavar="spot|on-demand|auto", help="What to rent."),
    click.option("--max-cost", metavar="DOLLARS", help="The most that it may spend on instances."),
    click.option("--estimate", metavar="DURATION", help="How long it is likely to run."),
    click.option("--time-limit", metavar="DURATION", help="The most that it may run."),
    click.option(
        "--idle-limit",
        metavar="DURATION",
        help="The most that it may idle, if rented or interactive.",
    ),
    click.option("--deadline", metavar="DURATION", help="By when it should be done."),
    click.option("--priority", metavar="N", help="Higher goes first."),
    _repeated("--after", metavar="JOB", help="Start once this has succeeded."),
    click.option("--disk", metavar="SIZE", help="Room on an instance for what it writes."),
    click.option("--retries", metavar="N", help="How often to run again after a failure."),
    click.option("--grace", metavar="DURATION", help="Time to save, once told to stop."),
)

interactive_option = click.option(
    "-i", "-t", "--interactive", is_flag=True, help="Run it under a terminal, as a debugger needs."
)


class JobCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Split at `--` first. click drops it, and a job file could then pass for a command."""
        split = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:split])
        except click.NoSuchOption as error:
            flag = error.option_name
            before = itertools.takewhile(lambda word: not word.startswith(flag), args)
            if split == len(args) and any(word.endswith(_SCRIPTS) for word in before):
                raise BadInput(f"{_AFTER_DASHES} python train.py {flag} ...") from None
            raise
        ctx.params["command"] = args[split + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        words = {"job": "JOB", "job_files": "[JOB.yaml]"}
        given = (words[param.name] for param in self.params if param.name in words)
        return [*given, "[OPTIONS]", "[-- COMMAND...]"]


def as_script(command: list[str]) -> str:
    is_shell_line = len(command) == 1 and not os.path.exists(command[0])
    return command[0] if is_shell_line else shlex.join(command)


def job_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def read_request(options: dict[str, Any], defaults: JobSpec) -> JobRequest:
    options = dict(options)
    job_files, command = options.pop("job_files"), options.pop("command")
    if after := [name for flag in options["after"] for name in flag.split(",")]:
        options["after"] = tuple(map(str, numbers(Client(), after)))
    if len(job_files) > 1 or any(path.suffix in _SCRIPTS for path in job_files):
        python = ["python"] if job_files[0].suffix == ".py" else []
        raise BadInput(f"{_AFTER_DASHES} {shlex.join([*python, *map(str, job_files)])}")
    if options.pop("interactive", False):
        defaults = replace(defaults, interactive=True)
    if defaults.interactive and options["rehearse"]:
        raise BadInput("a rehearsal stops the job, which would end its terminal; leave it out")
    request = read_job(job_files[0] if job_files else None, _flags(options, command), defaults)
    if request.spec.interactive and request.axes:
        raise BadInput(NO_SWEEP)
    return request


def _flags(options: dict[str, Any], command: list[str]) -> dict[str, Any]:
    flags = {key: value for key, value in options.items() if value not in (None, ())}
    for key in flags.keys() & {"env", "data", "sweep"}:
        if bad := next((pair for pair in flags[key] if "=" not in pair), None):
            raise BadInput(f"--{key}: {bad!r} has no '='; write it like {bad}=...")
        pairs = [pair.partition("=")[::2] for pair in flags[key]]
        flags[key] = dict(pairs)
        if key == "sweep" and len(flags[key]) < len(pairs):
            raise BadInput("--sweep: give each name once, with values, as in lr=0.1,0.01")
    flags |= {key: list(value) for key, value in flags.items() if isinstance(value, tuple)}
    if command and "run" in flags:
        raise BadInput("there are two commands; give --run, or one after --")
    if command:
        flags["run"] = as_script(command)
    return flags

"""`hybridrun run`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from hybridrun.cli.logs import stream_log
from hybridrun.cli.output import describe, notice, one_line
from hybridrun.client import files
from hybridrun.client.api import Client
from hybridrun.config.jobfile import read_job
from hybridrun.model.errors import BadInput


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would drop the `--`, and with it what tells a job file from a command."""
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = args[split + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[JOB.yaml]", "[OPTIONS]", "[-- COMMAND...]"]


@click.command(cls=_Run)
@click.argument("job_files", nargs=-1, type=click.Path(path_type=Path))
@click.option("-d", "--detach", is_flag=True, help="Print the job's number and return.")
@click.option("--name", help="Default: the folder's name.")
@click.option("--image", help="A Docker image. Without one, the job is a plain process.")
@click.option("--gpus", metavar="REQUEST", help="Per node: 0, 2, A100:4, 24GB+:2.")
@click.option("--nodes", metavar="N", help="How many machines.")
@click.option("--launcher", metavar="horovod|torchrun|none", help="Start a rank for each GPU.")
@click.option("--setup", metavar="COMMAND", help="Run once on each node, first.")
@click.option("--run", metavar="COMMAND", help="A shell command, in place of one after --.")
@click.option("--env", "-e", multiple=True, metavar="NAME=VALUE", help="Set a variable.")
@click.option(
    "--data", multiple=True, metavar="FOLDER=PATH", help="Show a local folder in the job."
)
@click.option("--checkpoints", multiple=True, metavar="PATTERN", help="Where checkpoints appear.")
@click.option("--burst", metavar="auto|never|now", help="When to rent.")
@click.option("--retries", metavar="N", help="How often to run again after a failure.")
@click.option("--grace", metavar="DURATION", help="Time to save, once told to stop.")
def run(job_files: tuple[Path, ...], detach: bool, command: list[str], **options: Any) -> None:
    """Submit the current folder as a job, and stream its log. Ctrl-C detaches.

    Flags override the job file. What .gitignore or .hybridrunignore names is left out.
    """
    if len(job_files) > 1 or any(path.suffix in (".py", ".sh") for path in job_files):
        words = shlex.join(map(str, job_files))
        raise BadInput(f"a command goes after --, as in: hybridrun run -- {words}")
    folder = Path.cwd()
    name = one_line(folder.name)[:100] or "job"
    request = read_job(job_files[0] if job_files else None, _flags(options, command), name)
    client = Client()
    job = files.submit(client, request.spec, folder, request.data)
    if detach:
        click.echo(job["id"])
        if job["state"] == "queued":
            notice(describe(job))
        return
    try:
        stream_log(client, job["id"], follow=True)
    except KeyboardInterrupt:
        number = job["id"]
        notice(
            f"\ndetached; 'hybridrun logs -f {number}' returns, 'hybridrun cancel {number}' stops"
        )
        sys.exit(130)
    job = client.job(job["id"])
    sys.exit(0 if job["state"] == "succeeded" else job["exit_code"] or 1)


def _flags(options: dict[str, Any], command: list[str]) -> dict[str, Any]:
    flags = {key: value for key, value in options.items() if value not in (None, ())}
    for key in flags.keys() & {"env", "data"}:
        if bad := next((pair for pair in flags[key] if "=" not in pair), None):
            raise BadInput(f"--{key}: {bad!r} has no '='; write it like {bad}=...")
        flags[key] = dict(pair.partition("=")[::2] for pair in flags[key])
    if "checkpoints" in flags:
        flags["checkpoints"] = list(flags["checkpoints"])
    if command and "run" in flags:
        raise BadInput("there are two commands; give --run, or one after --")
    if command:
        is_shell_line = len(command) == 1 and not os.path.exists(command[0])
        flags["run"] = command[0] if is_shell_line else shlex.join(command)
    return flags

"""`hybridrun run`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from hybridrun.cli.logs import stream_log
from hybridrun.cli.output import describe, notice, one_line, print_json
from hybridrun.client import files
from hybridrun.client.api import Client
from hybridrun.config.jobfile import read_job
from hybridrun.model.errors import BadInput
from hybridrun.model.units import counted, format_dollars, format_duration
from hybridrun.wire.replies import DryRunReply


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
@click.option("--dry-run", is_flag=True, help="Only say where it would run, and for how much.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run, print JSON.")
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
@click.option("--metrics", metavar="FILE", help="JSON Lines that it writes, for top to plot.")
@click.option("--burst", metavar="auto|never|now", help="When to rent.")
@click.option("--market", metavar="spot|on-demand", help="What to rent.")
@click.option("--max-cost", metavar="DOLLARS", help="The most that it may spend on instances.")
@click.option("--estimate", metavar="DURATION", help="How long it is likely to run.")
@click.option("--disk", metavar="SIZE", help="Room on an instance for what it writes.")
@click.option("--retries", metavar="N", help="How often to run again after a failure.")
@click.option("--grace", metavar="DURATION", help="Time to save, once told to stop.")
def run(
    job_files: tuple[Path, ...],
    detach: bool,
    dry_run: bool,
    as_json: bool,
    command: list[str],
    **options: Any,
) -> None:
    """Submit the current folder as a job, and stream its log. Ctrl-C detaches.

    Flags override the job file. What .gitignore or .hybridrunignore names is left out.
    """
    if len(job_files) > 1 or any(path.suffix in (".py", ".sh") for path in job_files):
        words = shlex.join(map(str, job_files))
        raise BadInput(f"a command goes after --, as in: hybridrun run -- {words}")
    if as_json and not dry_run:
        raise BadInput(
            "--json goes with --dry-run; for a job that runs, use 'hybridrun show --json'"
        )
    folder = Path.cwd()
    name = one_line(folder.name)[:100] or "job"
    request = read_job(job_files[0] if job_files else None, _flags(options, command), name)
    client = Client()
    if dry_run:
        reply = files.dry_run(client, request.spec, folder, request.data)
        if as_json:
            print_json(reply)
        else:
            click.echo(_forecast(reply, request.spec.nodes))
        return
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


def _forecast(reply: DryRunReply, nodes: int) -> str:
    if reply["machines"]:
        return f"It would start now on {', '.join(reply['machines'])}, at no cost."
    if reply["bursts_in_s"] is None or reply["usd_per_hour"] is None:
        return f"It would wait for a GPU of your own, and not burst: {reply['reason']}."
    wait = format_duration(reply["bursts_in_s"])
    when = f"wait up to {wait} for a GPU of your own, then burst" if wait != "0s" else "burst now"
    what = counted(nodes, f"{reply['market']} {reply['instance_type']} instance")
    hourly, most = map(format_dollars, (reply["usd_per_hour"], reply["max_usd_per_hour"] or 0))
    total = "Give --estimate for a total."
    if reply["estimate_usd"] is not None:
        total = f"That is about {format_dollars(reply['estimate_usd'])} in all."
    return (
        f"It would {when} to {reply['site']}, most likely on {what}.\n"
        f"With disk and address, that costs about {hourly} an hour, and at most {most}. {total}"
    )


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

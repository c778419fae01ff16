"""`hybridrun run`: submitting a job, a sweep or a trial, or forecasting where it would run."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hybridrun.cli.following import follow
from hybridrun.cli.job_options import JobCommand, interactive_option, job_options, read_request
from hybridrun.cli.options import duration_option, micros_option
from hybridrun.cli.output import notice, one_line, print_json
from hybridrun.cli.progress import progress
from hybridrun.client.api import Client
from hybridrun.client.upload import JobUpload, defaults_for, sweep_name
from hybridrun.model.errors import BadInput
from hybridrun.model.spec import JobSpec
from hybridrun.model.units import DOLLAR, Micros, counted, format_dollars, format_duration
from hybridrun.wire.replies import DryRunReply


@click.command(cls=JobCommand)
@click.option("--dry-run", is_flag=True, help="Only say where it would run, and for how much.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run, print JSON.")
@click.option(
    "--sweep", multiple=True, metavar="NAME=A,B|0..4", help="A job for each value of {NAME}."
)
@click.option("--parallel", type=click.IntRange(1), help="Of a sweep: the most jobs at a time.")
@micros_option("--sweep-max-cost", help="Of a sweep: the most to spend in all.")
@duration_option("--trial", help="Run this long on each --instance-type, for `plan`.")
@interactive_option
@job_options
def run(
    detach: bool,
    dry_run: bool,
    as_json: bool,
    parallel: int | None,
    sweep_max_cost: Micros | None,
    trial: float | None,
    **options: Any,
) -> None:
    """Submit the current folder as a job, and stream its log. Ctrl-C detaches.

    Flags override the job file. What .gitignore or .hybridrunignore names is left out.
    """
    if as_json and not dry_run:
        advice = "for a job that runs, use 'hybridrun show --json'"
        raise BadInput(f"--json goes with --dry-run; {advice}")
    folder, client = Path.cwd(), Client()
    if trial is not None:
        if dry_run or trial < 1:
            raise BadInput("--trial takes a second or more, and no --dry-run")
        _submit_trials(client, folder, trial, detach, options)
        return
    request = read_request(options, defaults_for(folder))
    sweep = sweep_name(request.spec) if request.axes else None
    if not sweep and (parallel or sweep_max_cost is not None):
        raise BadInput("--parallel and --sweep-max-cost are for a sweep; add --sweep NAME=A,B")
    upload = JobUpload(client, request, folder)
    for remark in upload.remarks():
        notice(one_line(remark))
    if dry_run and (left_out := upload.left_out()):
        notice(one_line(left_out))
    if dry_run and as_json:
        print_json(upload.dry_run())
    elif dry_run:
        click.echo(_forecast(reply := upload.dry_run()))
        notes = reply.get("notes", []) if reply["bursts_in_s"] is not None else []
        for remark in (*notes, *_shortfalls(reply, request.spec)):
            click.echo(remark)
    else:
        if sweep:
            _warn_if_name_is_reused(client, sweep)
        with progress("sending") as meter:
            jobs = upload.submit(meter, parallel, sweep_max_cost)
        if sweep:
            advice = f"'hybridrun show {shlex.quote(sweep)}' lists them"
            notice(f"sweep {sweep} is jobs {jobs[0]} to {jobs[-1]}; {advice}")
        follow(client, jobs, detach, interactive=request.spec.interactive)


def _submit_trials(
    client: Client, folder: Path, seconds: float, detach: bool, options: dict[str, Any]
) -> None:
    """Submit a trial for each instance type. All are admitted before any is uploaded."""
    defaults = replace(defaults_for(folder), trial=seconds)
    types = dict.fromkeys((options["instance_type"] or "").split(","))
    requests = [read_request(options | {"instance_type": name or None}, defaults) for name in types]
    if requests[0].axes:
        raise BadInput("a trial cannot be a sweep; leave out --sweep, or the job file's 'sweep'")
    uploads = [JobUpload(client, request, folder) for request in requests]
    with progress("sending") as meter:
        jobs = [job for upload in uploads for job in upload.submit(meter)]
    notice(f"afterwards: hybridrun plan {' '.join(map(str, jobs))} --steps TOTAL")
    follow(client, jobs, detach)


def _warn_if_name_is_reused(client: Client, name: str) -> None:
    with contextlib.suppress(BadInput):
        jobs = client.numbers(name)
        notice(f"the earlier sweep {name} now goes by its numbers, {jobs[0]} to {jobs[-1]}")


def _forecast(reply: DryRunReply) -> str:
    if reply["machines"]:
        return f"It would start now on {', '.join(reply['machines'])}, at no cost."
    if reply["bursts_in_s"] is None or reply["usd_per_hour"] is None:
        return f"It would wait for room on your own machines, and not burst: {reply['reason']}."
    if not reply["max_usd_per_hour"]:
        nodes = counted(reply["instances"] or 1, "node")
        return (
            f"It would ask {reply['site']} for {nodes} with {reply['instance_type']}, at no cost."
        )
    wait = format_duration(reply["bursts_in_s"])
    when = f"wait up to {wait} for a GPU of your own, then burst" if wait != "0s" else "burst now"
    what = counted(reply["instances"] or 1, f"{reply['market']} {reply['instance_type']} instance")
    hourly, most = map(format_dollars, (reply["usd_per_hour"], reply["max_usd_per_hour"] or 0))
    total = "Give --estimate for a total."
    if reply["estimate_usd"] is not None:
        total = f"That is about {format_dollars(reply['estimate_usd'])} in all."
    return (
        f"It would {when} to {reply['site']}, most likely on {what}.\n"
        f"With disk and address, that costs about {hourly} an hour, and at most {most}. {total}"
    )


def _shortfalls(reply: DryRunReply, spec: JobSpec) -> Iterator[str]:
    cost, limit = reply["estimate_usd"], spec.max_cost
    if reply["bursts_in_s"] is not None and reply["reason"]:
        yield f"It cannot burst as things are: {reply['reason']}."
    if not reply["machines"] and cost and limit is not None and cost > limit / DOLLAR:
        yield f"It would stop renting at its max_cost of {format_dollars(limit / DOLLAR)}."
    if spec.estimate and spec.deadline and spec.estimate > spec.deadline:
        yield f"By its estimate, it cannot meet its deadline of {format_duration(spec.deadline)}."

"""`hybridrun run`."""

from pathlib import Path
from typing import Any

import click

from hybridrun.cli.job_options import JobCommand, follow, job_options, read_request
from hybridrun.cli.output import notice, one_line, print_json
from hybridrun.cli.progress import progress
from hybridrun.client.api import Client
from hybridrun.client.files import Parcel
from hybridrun.model.errors import BadInput
from hybridrun.model.spec import JobSpec
from hybridrun.model.units import counted, format_dollars, format_duration
from hybridrun.wire.replies import DryRunReply


@click.command(cls=JobCommand)
@click.option("--dry-run", is_flag=True, help="Only say where it would run, and for how much.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run, print JSON.")
@job_options
def run(detach: bool, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Submit the current folder as a job, and stream its log. Ctrl-C detaches.

    Flags override the job file. What .gitignore or .hybridrunignore names is left out.
    """
    if as_json and not dry_run:
        raise BadInput(
            "--json goes with --dry-run; for a job that runs, use 'hybridrun show --json'"
        )
    folder, client = Path.cwd(), Client()
    request = read_request(options, JobSpec("", name=one_line(folder.name)[:100] or "job"))
    parcel = Parcel(client, request, folder)
    for remark in parcel.remarks():
        notice(one_line(remark))
    if dry_run and as_json:
        print_json(parcel.dry_run())
    elif dry_run:
        click.echo(_forecast(parcel.dry_run(), request.spec.nodes))
    else:
        with progress("sending") as meter:
            job = parcel.submit(meter)
        follow(client, job, detach)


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

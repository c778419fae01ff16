"""`hybridrun ps`."""

import click

from hybridrun.cli.output import json_option, notice, print_json, print_table, seconds_since
from hybridrun.client.api import Client
from hybridrun.model.units import format_dollars, format_duration
from hybridrun.wire.replies import JobSummary


@click.command()
@click.option("-a", "--all", "include_ended", is_flag=True, help="Also those that have ended.")
@json_option
def ps(include_ended: bool, as_json: bool) -> None:
    """List the jobs that are queued or running."""
    jobs = Client().jobs(include_ended)
    if as_json:
        print_json(jobs)
    elif not jobs:
        more = (
            "" if include_ended else " queued or running; 'hybridrun ps -a' lists those that ended"
        )
        notice(f"no jobs{more}")
    else:
        rows = [
            (
                job["id"],
                job["name"],
                job["user"],
                job["state"],
                job["gpus"] + (f" x{job['nodes']}" if job["nodes"] > 1 else ""),
                job["site"] or "",
                format_duration(seconds_since(job["submitted_at"])),
                _checkpoint_age(job),
                format_dollars(job["cost_usd"]) if job["cost_usd"] else "",
                "; ".join(filter(None, [job["reason"].partition("\n")[0], job["warning"]])),
            )
            for job in jobs
        ]
        print_table(
            ("JOB", "NAME", "USER", "STATE", "GPUS", "SITE", "AGE", "CKPT", "COST", "REASON"), rows
        )


def _checkpoint_age(job: JobSummary) -> str:
    saved = job["checkpoint_at"]
    return format_duration(seconds_since(saved)) if saved and not job["ended_at"] else ""

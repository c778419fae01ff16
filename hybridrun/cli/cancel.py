"""`hybridrun cancel`."""

import click

from hybridrun.cli.output import JOB, describe, notice
from hybridrun.client.api import Client
from hybridrun.wire.replies import ENDED


@click.command()
@click.argument("jobs", nargs=-1, required=True, type=JOB)
def cancel(jobs: tuple[int, ...]) -> None:
    """Stop jobs for good. Each has its grace period to save, and `get` still has its results."""
    client = Client()
    for job in [client.job(job) for job in jobs]:  # If one number is mistyped, none is cancelled.
        if job["state"] in ENDED:
            notice(f"job {job['id']} has already ended: {job['state']}")
        else:
            notice(describe(client.cancel(job["id"])))

"""`hybridrun get`."""

from pathlib import Path

import click

from hybridrun.cli.output import JOB, notice, one_line
from hybridrun.client import files
from hybridrun.client.api import Client
from hybridrun.model.units import counted
from hybridrun.wire.replies import ENDED


@click.command()
@click.argument("job", type=JOB)
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False))
def get(job: int, folder: str | None) -> None:
    """Fetch a job's outputs and newest checkpoint into DIR, by default job-JOB.

    Files of the same name in DIR are replaced.
    """
    client = Client()
    ended = client.job(job)["state"] in ENDED
    destination = Path(folder or f"job-{job}")
    fetched = files.fetch(client, job, destination)
    if not fetched:
        notice(f"job {job} wrote no files" if ended else f"job {job} has saved nothing yet")
        return
    if folder is None:  # Or the next `run` from this folder would submit the results.
        (destination / ".hybridrunignore").write_text("*\n")
    for entry in fetched:
        click.echo(one_line(str(destination / entry.path)))
    more = "" if ended else "; its outputs come when it ends"
    notice(f"fetched {counted(len(fetched), 'file')} of job {job}{more}")

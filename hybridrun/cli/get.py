"""`hybridrun get`."""

from pathlib import Path

import click

from hybridrun.cli.arguments import JOB, numbers
from hybridrun.cli.output import notice, one_line
from hybridrun.cli.progress import progress
from hybridrun.client import results
from hybridrun.client.api import Client
from hybridrun.model.errors import Error
from hybridrun.model.units import counted


@click.command()
@click.argument("job", type=JOB)
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False))
@click.option(
    "--include", multiple=True, metavar="PATTERN", help="Only what matches, like '*.png'."
)
def get(job: str, folder: str | None, include: tuple[str, ...]) -> None:
    """Fetch a job's outputs and newest checkpoint into DIR, by default job-JOB.

    Files of the same name in DIR are replaced. It works while the job runs, too. Each job of a
    sweep gets a folder of its own.
    """
    client = Client()
    for number in numbers(client, [job]):
        own = folder if job.isdecimal() else None
        destination = Path(own) if own else Path(folder or "", f"job-{number}")
        _fetch(client, number, destination, include, ours=own is None)


def _fetch(
    client: Client, job: int, destination: Path, include: tuple[str, ...], ours: bool
) -> None:
    with progress(f"fetching job {job}") as meter:
        fetched, lacks = results.fetch(client, job, destination, include, meter)
    if fetched and ours:  # Or the next `run` from this folder would submit the results.
        ignore = destination / ".hybridrunignore"
        ignore.unlink(missing_ok=True)  # The job could have made it a link.
        ignore.write_text("*\n")
    for entry in fetched:
        click.echo(one_line(str(destination / entry.path)))
    if lacks:
        raise Error(f"{lacks}; only what it had saved before was fetched")
    if include and not fetched:
        raise Error(f"no file of job {job} matches {' or '.join(include)}")
    notice(
        f"fetched {counted(len(fetched), 'file')} of job {job}"
        if fetched
        else f"job {job} wrote no files"
    )

"""`hybridrun resume`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from hybridrun.cli.job_options import JobCommand, follow, job_options, read_request
from hybridrun.cli.output import JOB, notice, one_line
from hybridrun.cli.progress import progress
from hybridrun.client.api import Client
from hybridrun.client.files import Parcel, submission_of


@click.command(cls=JobCommand)
@click.argument("job", type=JOB)
@click.option("--from", "checkpoint", metavar="CHECKPOINT", help="One that `show` lists.")
@click.option(
    "--code",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Send this folder as its new code.",
)
@job_options
def resume(
    job: int, checkpoint: str | None, code: Path | None, detach: bool, **options: Any
) -> None:
    """Continue an ended job from its newest checkpoint, and stream its log.

    It keeps its number, and its code and settings, but for those that are given.
    """
    client = Client()
    before, ended = submission_of(client, job), client.job(job)
    request = read_request(options, replace(before.spec, rehearse=False))
    parcel = Parcel(client, request, code, before)
    for remark in parcel.remarks():
        notice(one_line(remark))
    with progress("sending") as meter:
        resumed = parcel.resume(job, checkpoint, meter)
    if not ended["checkpoints"]:
        notice(f"job {job} has no checkpoint, so it starts from the beginning")
    follow(client, resumed, detach, after_attempt=len(ended["attempts"]))

"""`hybridrun logs`."""

import contextlib

import click

from hybridrun.cli.output import JOB, describe, notice
from hybridrun.client.api import Client
from hybridrun.wire import replies


@click.command()
@click.argument("job", type=JOB)
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
def logs(job: int, follow: bool) -> None:
    """Print a job's log, across its attempts."""
    with contextlib.suppress(KeyboardInterrupt):
        stream_log(Client(), job, follow)


def stream_log(client: Client, job: int, follow: bool) -> None:
    """The job's own lines go to stdout, and what happens to it to stderr."""
    attempt, told = 1, None
    for reply in client.log(job, follow):
        for piece in reply["pieces"]:
            if piece["attempt"] != attempt:
                attempt = piece["attempt"]
                notice(f"--- attempt {attempt} ---")
            click.echo(piece["text"], nl=False)
        summary = reply["job"]
        behind = reply["pieces"] and summary["state"] in replies.ENDED
        if follow and not behind and replies.gist(summary) != told:
            told = replies.gist(summary)
            if summary["reason"] or summary["state"] != "starting":
                notice(describe(summary))

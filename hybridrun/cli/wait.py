"""`hybridrun wait`."""

import sys

import click

from hybridrun.cli.output import JOB, describe, json_option, notice, print_json
from hybridrun.client.api import Client


@click.command()
@click.argument("jobs", nargs=-1, required=True, type=JOB)
@json_option
def wait(jobs: tuple[int, ...], as_json: bool) -> None:
    """Wait for jobs to end. Exits 0 only if all succeeded."""
    client = Client()
    for job in jobs:  # A mistyped number is refused now, not after the wait for the others.
        client.job(job)
    ended = []
    for job in jobs:
        ended.append(client.wait(job))
        notice(describe(ended[-1]))
    if as_json:
        print_json(ended)
    sys.exit(0 if all(job["state"] == "succeeded" for job in ended) else 1)

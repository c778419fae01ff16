"""What commands share in how they print. Data goes to stdout, and notices to stderr."""

import json
import time
from collections.abc import Sequence
from datetime import datetime

import click

from hybridrun.model.units import parse_time, printable
from hybridrun.wire.replies import JobSummary

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_COLOURS = {
    **dict.fromkeys(("running", "succeeded", "up"), "green"),
    **dict.fromkeys(("queued", "starting", "stopping", "booting", "preempted"), "yellow"),
    **dict.fromkeys(("failed", "lost", "unreachable"), "red"),
}


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def notice(text: str) -> None:
    click.secho(text, err=True, dim=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """One line to a row, never wrapped, so that it can be piped."""
    columns: list[list[str]] = []
    for name, *values in zip(header, *rows, strict=True):
        cells = list(map(str, values))
        if not "".join(cells).isprintable():
            cells = list(map(one_line, cells))
        width = 0 if len(columns) == len(header) - 1 else max(map(len, (name, *cells)))
        colours = _COLOURS if name in ("STATE", "OUTCOME") else {}
        styled = {
            cell: click.style(cell, colour) + " " * (width - len(cell))
            for cell, colour in colours.items()
        }
        columns.append([name.ljust(width), *(styled.get(c) or c.ljust(width) for c in cells)])
    first, *rest = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    click.echo("\n".join([click.style(first, bold=True), *rest]))


def as_cell(value: object) -> object:
    """For CSV."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"  # Or a spreadsheet would run it as a formula.
    return f"{value:.6f}" if isinstance(value, float) else value


def one_line(text: str) -> str:
    return printable(click.unstyle(text.partition("\n")[0]))


def describe(job: JobSummary) -> str:
    where = f" in {job['site']}" if job["site"] not in (None, "local") else ""
    reason = f": {job['reason']}" if job["reason"] not in ("", job["state"]) else ""
    return f"job {job['id']} {job['state']}{where}{reason}"


def verdict(job: JobSummary) -> str:
    if not (rehearsal := job["rehearsal"]):
        return ""
    findings = "".join(f"\n  {one_line(finding)}" for finding in rehearsal["findings"])
    return f"{'fit' if rehearsal['fit'] else 'NOT fit'} for spot{findings}"


def moment(iso: str) -> datetime:
    return datetime.fromtimestamp(parse_time(iso))


def seconds_since(iso: str) -> float:
    return time.time() - parse_time(iso)
